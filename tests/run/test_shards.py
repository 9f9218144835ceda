import random
from contextlib import closing

import numpy as np
import pytest

from fastppl import score_corpus
from fastppl.corpus.inputs.input import Input
from fastppl.errors import OutputError, UsageError
from fastppl.run.row_selection import assign_spans
from fastppl.store.folder import RunFolder
from fastppl.store.shards import Shard
from helpers import assert_same_rows, rows, write_jsonl


def portions(sizes, count):
    inputs = [Input(name, name, "jsonl", size, None) for name, size in sizes.items()]
    spans = assign_spans(inputs)
    return [
        {name: Shard(index, count).portion(name, spans[name]) for name in sizes} for index in range(count)
    ]


@pytest.mark.parametrize("seed", range(20))
def test_every_row_belongs_to_one_shard(seed):
    choice, numbers = random.Random(seed), np.r_[0:500, 2**32 - 5 : 2**32 + 5]
    names = [f"{at}.jsonl{choice.choice(['', '.gz'])}" for at in range(choice.randint(1, 12))]
    shards = portions({name: choice.choice([0, 1, 99, 10**12]) for name in names}, choice.randint(1, 9))
    for name in names:
        assert (sum(shard[name].takes(numbers) for shard in shards if shard[name].share) == 1).all()


def test_one_file_is_split_evenly_and_of_many_each_shard_opens_few():
    for step in (1, 2, 7):  # Whatever pattern the rows' lengths have.
        counts = [shard["x"].takes(np.arange(0, 7000 * step, step)).sum() for shard in portions({"x": 1}, 7)]
        assert max(counts) - min(counts) <= 10
    sizes = {f"{at}.jsonl": 1000 + at for at in range(100)}
    for shard in portions(sizes, 10):
        assert sum(part.share > 0 for part in shard.values()) <= 12
        assert sum(part.share * sizes[name] for name, part in shard.items()) == pytest.approx(10495, rel=1e-3)


@pytest.mark.parametrize("limit", [None, 600])
def test_shards_of_changing_counts_give_the_rows_of_one_run(limit, scorer, dump, stop_at, tmp_path):
    job = scorer, dump, tmp_path / "run"
    first = score_corpus(*job, shard="0/3", limit=limit)
    assert (first.documents, first.complete) == (pytest.approx((limit or 1002) / 3, rel=0.05), False)
    with pytest.raises(KeyboardInterrupt):
        score_corpus(*job, shard="1/3", limit=limit, **stop_at(0.5))
    assert not score_corpus(*job, shard=(0, 2), limit=limit).complete
    last = score_corpus(*job, shard="1/2", limit=limit)
    plain = score_corpus(scorer, dump, tmp_path / "plain", limit=limit)
    assert_same_rows(tmp_path / "run", tmp_path / "plain")
    assert (last.complete, last.nll) == (plain.complete, pytest.approx(plain.nll, rel=1e-7))


def test_files_that_arrive_while_a_shard_runs_move_none_of_its_rows(scorer, dump, tmp_path):
    def start_the_other_shard(progress):
        if not (dump / "0.jsonl").exists():
            write_jsonl(dump / "0.jsonl", ["late"] * 3000)
            score_corpus(scorer.bundle.folder, dump, tmp_path / "run", shard="1/2")

    assert not score_corpus(
        scorer, dump, tmp_path / "run", shard="0/2", on_progress=start_the_other_shard
    ).complete
    assert score_corpus(scorer, dump, tmp_path / "run", shard="0/2").complete
    score_corpus(scorer, dump, tmp_path / "plain")
    assert_same_rows(tmp_path / "run", tmp_path / "plain")


def test_a_running_shard_keeps_out_all_that_could_take_its_rows(scorer, dump, tmp_path):
    with closing(RunFolder(run := tmp_path / "run")) as running:
        running.claim(0, 3, None)
        for options in ({"shard": "0/3"}, {"shard": "1/2"}, {}, {"shard": "1/3", "limit": 5}):
            with pytest.raises(OutputError, match=r"Another fastppl .* as shard 0/3"):
                score_corpus(scorer, dump, run, **options)
        assert score_corpus(scorer, dump, run, shard="1/3").documents == len(rows(run)) > 0
    assert score_corpus(scorer, dump, run).documents == 1002


def test_a_shard_with_no_rows_is_no_failure(scorer, tmp_path):
    job = scorer, write_jsonl(tmp_path / "in.jsonl", ["only"]), tmp_path / "run"
    last = [score_corpus(*job, shard=(index, 4)) for index in range(4)][-1]
    assert (last.documents, last.complete) == (1, True)


@pytest.mark.parametrize("shard", ["2/2", "1", "-1/2", "0/0", "a/b"])
def test_a_wrong_shard_is_a_usage_error(shard):
    with pytest.raises(UsageError, match="I/N"):
        score_corpus("model", "input", shard=shard)
