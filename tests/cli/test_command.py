import json
import os
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from fastppl import cli, score_corpus
from fastppl.cli.terminal import ProgressBar
from fastppl.run.progress import Progress
from helpers import fastppl, random_texts, write_jsonl

SUMMARY = """documents empty failed complete tokens bytes chars words nll cross_entropy bits_per_token
perplexity word_perplexity bits_per_byte bits_per_char interval settings tokens_per_second"""


def test_export_then_score_beside_a_users_own_scorer_py(model, scorer, tmp_path):
    (tmp_path / "scorer.py").write_text("raise SystemExit('not ours')")
    write_jsonl(tmp_path / "in.jsonl", texts := random_texts(30, 50))
    assert fastppl("export", model, "bundle", cwd=tmp_path, fresh=True).returncode == 0
    job = "score", "bundle", "in.jsonl", "--limit", 20, "-o", "run", "--json"
    result = fastppl(*job, cwd=tmp_path, fresh=True)
    summary = json.loads(result.stdout)
    assert result.returncode == 0
    assert set(SUMMARY.split()) <= set(summary)
    assert summary["nll"] == pytest.approx(sum(scorer.score(texts[:20])["nll"].to_pylist()))
    assert len(pq.read_table(tmp_path / "run")) == 20


def test_the_summary_says_how_the_text_was_windowed(model, tmp_path):
    result = fastppl("score", model, "--text", "hello there", "--window", 8, "--stride", 4, cwd=tmp_path)
    for words in (
        "cross-entropy",
        "perplexity",
        "bits per byte",
        "11 tokens",
        "8 tokens",
        "stride 4",
        "token 256",
    ):
        assert words in result.stdout
    assert not list(tmp_path.iterdir())


def test_a_failed_row_gives_status_3_and_its_name_stays_text(model, tmp_path):
    result = fastppl("score", model, write_jsonl(tmp_path / "\x1b[2Jx.jsonl", ["good", {"text": 1}]))
    assert result.returncode == 3
    assert "\\x1b[2Jx.jsonl row 1" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "INPUT files or --text"),
        (["--text", "a", "--stride", "0"], 2, "--stride"),
        (["--text", "a", "--start-token", "bos"], 2, "--start-token"),
        (["missing.jsonl"], 1, "No file matches missing.jsonl"),
    ],
)
def test_a_mistake_gets_a_message_and_its_status(model, arguments, status, words):
    result = fastppl("score", model, *arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert words in result.stderr


def test_progress_gives_the_rate_and_the_time_left(capsys):
    bar = ProgressBar()
    bar(Progress(seconds=60, tokens=90_000, bytes_scored=1, bytes_total=4))
    assert capsys.readouterr().err == "[01:00] 25%: 90,000 tokens, 1,500 tokens/s, about 03:00 left\n"
    bar(Progress(seconds=61, tokens=90_001, bytes_scored=1, bytes_total=4))
    bar(Progress(seconds=120, tokens=240_000, bytes_scored=2))
    assert capsys.readouterr().err == "[02:00] 240,000 tokens, 2,000 tokens/s\n"


def imported_by(code):
    environment = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key}
    report = "import os, sys; print(*sys.modules, *(f'{k}={v}' for k, v in os.environ.items()))"
    return set(
        subprocess.check_output(
            [sys.executable, "-c", f"{code}\n{report}"], env=environment, text=True
        ).split()
    )


def test_telemetry_is_off_before_anything_heavy_is_imported():
    found = imported_by("import fastppl.cli")
    assert {"ORT_DISABLE_TELEMETRY=1", "HF_HUB_DISABLE_TELEMETRY=1"} <= found
    assert not found & {"numpy", "pyarrow", "onnxruntime", "huggingface_hub"}


def test_each_text_is_a_document(model, scorer):
    summary = json.loads(fastppl("score", model, "--text", "one", "--text", "and two", "--json").stdout)
    expected = scorer.score(["one", "and two"])["nll"].to_pylist()
    assert (summary["documents"], summary["nll"]) == (2, pytest.approx(sum(expected)))
    assert [row["nll"] for row in summary["rows"]] == pytest.approx(expected)


@pytest.mark.parametrize(
    "command",
    ["score model in --window 8 --window=9", "score m in -o a --output b", "report run --by a --by b"],
)
def test_an_option_of_one_value_may_not_be_repeated(command):
    result = CliRunner().invoke(cli.fastppl, command)
    assert (result.exit_code, "is given 2 times" in result.output) == (2, True)


def test_names_outside_the_code_page_of_the_output_are_escaped(scorer, tmp_path, monkeypatch):
    score_corpus(scorer, write_jsonl(tmp_path / "日本.jsonl", [{"id": "語", "text": "a"}]), tmp_path / "run")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    result = fastppl("report", tmp_path / "run")
    assert (result.returncode, r"\u65e5\u672c.jsonl" in result.stdout) == (0, True)
