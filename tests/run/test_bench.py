import json

import pytest

from helpers import fastppl, random_texts, write_jsonl


def test_each_precision_and_thread_count_gets_a_row(model, tmp_path):
    texts = random_texts(300, 20)
    result = fastppl("bench", model, write_jsonl(tmp_path / "in.jsonl", texts), "--threads", "1,2", "--json")
    report = json.loads(result.stdout)
    assert report["input_bytes"] == pytest.approx(sum(map(len, texts)))
    rows = report["results"]
    assert [(row["precision"], row["threads"]) for row in rows] == [
        ("fp32", 1),
        ("fp32", 2),
        ("int8", 1),
        ("int8", 2),
    ]
    for row in rows:
        assert row["hours"] == pytest.approx(report["input_bytes"] / row["bytes_per_second"] / 3600)
        assert row["bytes_per_second"] == pytest.approx(row["tokens_per_second"])  # A token is a byte here.
        assert (row["drift"] is None) == (row["precision"] == "fp32")


def test_without_input_it_times_built_in_text(model):
    lines = fastppl("bench", model, "--precision", "int8", "--threads", 1).stdout.splitlines()
    assert "built-in text" in lines[0]
    row = dict(zip(lines[2].replace("peak MB", "peak").split(), lines[3].split(), strict=False))
    assert (row["precision"], row["hours"], row["drift"][-1]) == ("int8", "-", "%")
