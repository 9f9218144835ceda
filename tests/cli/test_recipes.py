"""Runs the commands of docs/recipes.md, in order, with tiny models under the real ones' names."""

import csv
import re
import shlex
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from click.testing import CliRunner

from fastppl.cli import fastppl
from helpers import ADDS_BOS, make_checkpoint, random_texts, read, write_jsonl, written


def test_every_command_succeeds(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    make_checkpoint(Path("openai-community/gpt2"))
    make_checkpoint(Path("HuggingFaceTB/SmolLM2-135M"), "llama", tokenizer=ADDS_BOS)
    texts = random_texts(200, 200)
    write_jsonl(Path("prose/news.jsonl"), texts[:20])
    written(Path("code/module.py"), "import this\n")
    write_jsonl(Path("dump/0.jsonl"), [{"text": each, "meta": {"tld": each[0]}} for each in texts])
    write_jsonl(Path("pairs.jsonl"), [{"question": "Why?", "answer": "So."}])
    pq.write_table(pa.table({"text": texts[:5]}), "wikitext2.parquet")

    shown = {}
    for line in re.findall(r"^fastppl (.*)", page, re.MULTILINE):
        result = CliRunner().invoke(fastppl, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == 0, (line, result.output)
        shown[line] = result.stdout
    assert len(shown) >= 16
    assert re.search(r"code .*\nprose ", shown["report gpt2 --by folder"])
    assert re.search(r"\d\.\d\d  'T'\n", list(shown.values())[-1])
    assert len(read("suspects")) == 2
    with Path("answers.csv").open(encoding="utf-8-sig") as file:
        assert [row["tokens"] for row in csv.DictReader(file)] == ["3"]
