"""`status`, against the rows that pyarrow reads and those that each shard gives when it runs alone."""

import gzip
import json
import os
import shutil
import threading
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from fastppl import score_corpus, status
from fastppl.analysis.run import Run
from fastppl.cli import fastppl
from fastppl.errors import InputError
from fastppl.store.claims import Claim
from fastppl.store.folder import RunFolder
from helpers import random_texts, rows, write_jsonl, written


@pytest.fixture
def job(scorer, tmp_path, monkeypatch):
    """Three files of 100 records, which are scored in many small pools."""
    monkeypatch.setattr("fastppl.engine.backends.devices._POOL_BYTES", {"cpu": 1})
    monkeypatch.setattr("fastppl.run.progress._NOTE_SECONDS", 0)
    for seed in range(3):
        write_jsonl(tmp_path / "dump" / f"{seed}.jsonl", random_texts(100, 30, seed))
    return scorer, tmp_path / "dump", tmp_path / "run"


def interrupt(*job, share=0.5, look=lambda progress: None, **options):
    def listener(progress):
        if progress.share > share:
            look(progress)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        score_corpus(*job, on_progress=listener, **options)


def states(run):
    return [(shard.state, shard.detail) for shard in status(run).shards]


def keys(run):
    return {(row["file"], row["row"]) for row in rows(run).to_pylist()}


def test_a_run_is_running_then_stopped_then_complete(job):
    run = job[2]

    def look(progress):
        running = status(run)
        assert (running.state, running.seconds_left) == ("running", progress.seconds_left)
        assert running.share == pytest.approx(progress.share, abs=1e-6)
        assert Run(str(run)).why_incomplete.startswith("it is still going, with")

    interrupt(*job, look=look)
    stopped = status(run)
    assert (stopped.state, stopped.documents, stopped.seconds_left) == ("stopped", len(rows(run)), None)
    assert 0 < stopped.share == pytest.approx(len(rows(run)) / 300, abs=0.02)
    assert f"it stopped with {stopped.share:.0%} done. Run" in Run(str(run)).why_incomplete
    assert f"{stopped.share:.0%}" in stopped._repr_html_()
    assert "stopped" in CliRunner().invoke(fastppl, ["status", str(run)]).stdout
    assert json.loads(CliRunner().invoke(fastppl, ["status", str(run), "--json"]).stdout) == stopped.to_dict()
    score_corpus(*job)
    figures = {"state": "complete", "detail": None, "documents": 300, "share": 1, "seconds_left": 0}
    assert status(run).to_dict() == figures | {"shards": [{"shard": "0/1", **figures}], "failed_files": []}
    write_jsonl(job[1] / "more.jsonl", random_texts(300, 30, 3))
    interrupt(*job, share=0)
    assert status(run).share == pytest.approx(len(rows(run)) / 600, abs=0.02)


def test_a_run_is_running_while_its_model_loads_and_a_failed_start_leaves_nothing(job, tmp_path, monkeypatch):
    run = tmp_path / "deep" / "run"

    def load(*arguments):
        assert states(run) == [("stopped", "not begun"), ("running", "starting")]
        assert (status(run).state, status(run).detail) == ("running", "starting")
        raise KeyboardInterrupt

    monkeypatch.setattr("fastppl.run.score.Scorer.__init__", load)
    with pytest.raises(KeyboardInterrupt):
        score_corpus("model", job[1], run, shard="1/2")
    assert not run.parent.exists()
    with pytest.raises(InputError, match="not a run folder"):
        status(run)


@pytest.mark.parametrize("options", [{}, {"sample": 0.5}, {"limit": 150}, {"limit": 80, "sample": 0.5}])
def test_each_shard_has_its_own_rows_whatever_count_of_shards_scored_them(options, job, tmp_path):
    run = job[2]
    own = []
    for index in range(2):
        score_corpus(*job[:2], tmp_path / f"alone{index}", shard=(index, 2), **options)
        own.append(keys(tmp_path / f"alone{index}"))
    score_corpus(*job, shard="1/3", **options)
    assert states(run) == [("stopped", "not begun"), ("complete", None), ("stopped", "not begun")]
    assert "lacks 2 shards (0/3, 2/3)" in Run(str(run)).why_incomplete
    score_corpus(*job, shard="0/2", **options)
    assert states(run) == [("complete", None), ("stopped", "not begun")]
    for shard, wanted in zip(status(run).shards, own, strict=True):
        assert shard.documents == len(wanted & keys(run))
        assert shard.share == pytest.approx(shard.documents / len(wanted), abs=0.05)
    score_corpus(*job, shard="1/2", **options)
    last = status(run)
    expected = ("stopped", "at the limit") if "limit" in options else ("complete", None)
    assert (last.state, last.detail, last.share, states(run)) == (*expected, 1, [("complete", None)] * 2)


@pytest.mark.parametrize("name", ["big.jsonl", "big.jsonl.gz"])
def test_the_share_of_a_file_that_is_partly_read_comes_from_the_parts(name, scorer, tmp_path):
    lines = (json.dumps({"text": "a", "padding": os.urandom(2000).hex()}) + "\n" for _ in range(3000))
    content = "".join(lines).encode()
    source = written(tmp_path / name, gzip.compress(content, 1) if name.endswith(".gz") else content)
    score_corpus(scorer, source, tmp_path / "run", limit=600)
    interrupt(scorer, source, tmp_path / "run", limit=10**12, share=-1)
    for lock in (tmp_path / "run").glob("*lock"):
        lock.unlink()
    assert status(tmp_path / "run").share == pytest.approx(0.2, abs=0.02)


def test_a_damaged_input_is_named_once_all_else_is_scored(job):
    packed = gzip.compress((job[1] / "0.jsonl").read_bytes())
    written(job[1] / "<cut>.jsonl.gz", packed[: len(packed) // 2])
    score_corpus(*job, shard="0/2")
    assert (status(job[2]).state, status(job[2]).detail) == ("stopped", None)
    score_corpus(*job, shard="1/2")
    damaged = status(job[2])
    assert (damaged.state, damaged.detail, damaged.share) == ("stopped", "damaged input", 1)
    assert "such as &lt;cut&gt;.jsonl.gz" in damaged._repr_html_()


def test_a_run_of_the_first_release_has_a_status(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "format-1.zip", tmp_path)
    assert states(tmp_path / "run") == [("complete", None), ("stopped", "not begun")]
    assert [shard.documents for shard in status(tmp_path / "run").shards] == [len(rows(tmp_path / "run")), 0]


def test_a_shard_that_starts_during_a_probe_waits_for_it(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    with written(Claim(0, 1, None).lock_file(tmp_path), "").open("rb") as probe:
        fcntl.flock(probe, fcntl.LOCK_SH)
        assert status(tmp_path).state == "stopped"
        threading.Timer(0.1, probe.close).start()
        with closing(RunFolder(tmp_path)) as folder:
            folder.claim(0, 1, None)
            assert status(tmp_path).state == "running"


def test_a_run_goes_on_if_its_notes_cannot_be_written(job):
    def spoil(progress):
        lock = Claim(0, 1, None).lock_file(job[2])
        if lock.is_file():
            lock.unlink()
            lock.mkdir()

    Claim(0, 1, None).starting_file(job[2]).mkdir(parents=True)
    assert score_corpus(*job, on_progress=spoil).complete
