import json

import numpy as np
import pytest

from fastppl.engine import Windowing
from fastppl.run.workload import Workload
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


@pytest.mark.parametrize("stride", [160, 80, 16])
def test_the_corrected_sample_costs_as_much_per_token_as_the_input(stride):
    def positions_per_token(texts):
        windows = windowing.cut(np.array([len(text) for text in texts]))
        return (windows.end - windows.start).sum() / sum(map(len, texts))

    windowing, texts = Windowing(160, stride, 0), [*random_texts(30, 100), *random_texts(5, 9000)]
    sample, correction = Workload(texts, lambda text: np.zeros(len(text)), windowing).sample(2, 5000)
    assert positions_per_token(sample) / correction == pytest.approx(positions_per_token(texts))
