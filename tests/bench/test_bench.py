import json

import numpy as np
import pytest

from fastppl.bench.timing import Bench, Timing
from fastppl.bench.workload import Workload
from fastppl.cli.bench import _table
from fastppl.drift import Drift
from fastppl.engine.windows import Windowing
from forked import Forked
from helpers import random_texts, write_jsonl

# No test looks at a speed, so each is measured only briefly.
BRIEF = """
from functools import partial
from fastppl.bench import timing
timing._SECONDS = 0.2
timing.tokens_ceiling = partial(timing.tokens_ceiling, seconds=0.05)
"""


def bench(*arguments, setup=""):
    process = Forked("bench", *arguments, setup=BRIEF + setup)
    stdout, stderr = process.communicate()
    assert (process.returncode, b"Traceback" in stderr) == (0, False), stderr
    return stdout.decode()


def test_each_precision_and_thread_count_gets_a_row(model, tmp_path):
    texts = random_texts(300, 20)
    report = json.loads(bench(model, write_jsonl(tmp_path / "in.jsonl", texts), "--threads", "1,2", "--json"))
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
        assert (row["int8_graph"] in ("fused", "stock")) == (row["precision"] == "int8")
        assert (row["drift"] is None) == (row["precision"] == "fp32")


def test_without_input_it_times_built_in_text(model):
    in_one_process = "timing._in_fresh_process = lambda function, *arguments: function(*arguments)"
    lines = bench(model, "--precision", "int8", "--threads", 1, setup=in_one_process).splitlines()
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


def test_the_advice_is_the_fastest_setting_that_the_guard_would_pass():
    def advice(drift):
        others = [0] * 6
        rows = [("fp32", 1, 0, 5, *others, None), ("fp32", 2, 0, 9, *others, None)]
        rows.append(("int8", 2, 0, 20, *others, Drift(drift, drift, 1, 1)))
        return _table(
            Bench(dict.fromkeys(("model", "window", "device"), 1), None, [Timing(*row) for row in rows]), ""
        )

    assert advice(0.005).endswith("--precision int8 --threads 2")
    assert advice(0.02).endswith("--precision fp32 --threads 2")
