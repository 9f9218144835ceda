import numpy as np
import pytest

from fastppl import score_corpus
from fastppl.errors import OutputError, UsageError
from fastppl.store.shards import random_sample
from helpers import assert_same_rows, rows


def test_a_sample_is_even_and_depends_on_its_seed_and_file():
    numbers = np.arange(200_000)
    first, other_seed, other_file = (
        random_sample(file, numbers, 0.1, seed) for seed, file in ((0, "a"), (1, "a"), (0, "b"))
    )
    assert np.bincount(first % 4) == pytest.approx([5000] * 4, rel=0.05)
    for other in (other_seed, other_file, first + 1):
        assert len(np.intersect1d(first, other)) == pytest.approx(2000, rel=0.1)
    assert set(random_sample("a", numbers, 0.01)) < set(first)
    assert first[:4].tolist() == [20, 21, 26, 44]  # A stored run can go on only while this holds.


@pytest.mark.parametrize("limit", [None, 200])
def test_the_sample_comes_before_the_limit_and_the_shard(limit, scorer, dump, stop_at, tmp_path):
    options = {"sample": 0.3, "seed": 7, "limit": limit}
    plain = score_corpus(scorer, dump, tmp_path / "plain", **options)
    expected = [
        *random_sample("a.jsonl", np.arange(502), 0.3, 7),
        *random_sample("b.jsonl", np.arange(500), 0.3, 7),
    ]
    assert (rows(tmp_path / "plain")["row"].to_pylist(), plain.complete) == (expected[:limit], not limit)
    job = scorer, dump, tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        score_corpus(*job, **options, **stop_at(0.5))
    summaries = [score_corpus(*job, **options, shard=shard) for shard in ("0/2", "0/2", "1/2")]
    assert summaries[-1].complete == plain.complete
    assert_same_rows(tmp_path / "run", tmp_path / "plain")
    with pytest.raises(OutputError, match="seed was 7"):
        score_corpus(*job, **options | {"seed": 8})


@pytest.mark.parametrize("fraction", [0, 5, float("nan")])
def test_a_sample_is_a_fraction(fraction):
    with pytest.raises(UsageError, match="--sample"):
        score_corpus("model", "input", sample=fraction)
