"""Run by a clean environment's Python: is fastppl whole there, and does each command work?"""

import json
import subprocess
import sys
import tempfile
from importlib.metadata import files
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))

from helpers import make_checkpoint, random_texts, write_jsonl  # noqa: E402

source = {
    (Path(package) / path.relative_to(ROOT / folder)).as_posix()
    for folder, package in (("scorer", "fastppl"), ("exporter", "fastppl/exporter"))
    for path in (ROOT / folder).rglob("*")
    if path.is_file() and path.suffix != ".pyc"
}
installed = {str(path) for path in files("fastppl") if path.suffix != ".pyc" and path.parts[0] != ".."}
installed = {path for path in installed if ".dist-info/" not in path}
assert installed == source, installed ^ source

COMMANDS = """
export model bundle --precision int8
score bundle in.jsonl -o int8
score model in.jsonl -o fp32
status fp32
report fp32 --html report.html
compare fp32 int8 --html compare.html
select fp32 -o kept --metric bits_per_byte --percentiles 10:90
"""

with tempfile.TemporaryDirectory() as name:
    home = Path(name)
    make_checkpoint(home / "model")
    write_jsonl(home / "in.jsonl", random_texts(40, 300))
    for own in ("scorer.py", "exporter.py"):
        (home / own).write_text("raise SystemExit('A file of the user was imported.')")
    for line in COMMANDS.strip().splitlines():
        command = ["env", "FASTPPL_CACHE=cache", Path(sys.executable).with_name("fastppl"), *line.split()]
        result = json.loads(subprocess.check_output([*command, "--json"], cwd=home))
        assert not line.startswith(("score", "report")) or (result["documents"], result["failed"]) == (40, 0)
    code = "from fastppl import Scorer; assert Scorer('bundle').score(['text'])['tokens'][0].as_py() == 4"
    subprocess.run([sys.executable, "-c", code], cwd=home, check=True)
print(f"{len(installed)} files are installed, and the commands work.")
