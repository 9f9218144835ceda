"""Real processes, signals and pipes."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastppl import score_corpus, status
from forked import Forked
from helpers import assert_same_rows, fastppl, random_texts, rows, write_jsonl

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals")


# Saves come at once, and the model is slow, so that the command is still running after them.
SLOW = """
import os, signal, time
from fastppl.engine.backends.cpu import Session
from fastppl.store import part_writer
part_writer.SAVE_SECONDS, run = 0.05, Session.run
Session.run = lambda *a: time.sleep(0.02) or run(*a)
"""


def start(*arguments, setup=""):
    return Forked("score", *arguments, setup=SLOW + setup)


def wait_for_rows(process, run, more_than=0):
    while not (list(run.glob("*.parquet")) and len(rows(run)) > more_than):
        assert process.poll() is None, process.communicate()
        time.sleep(0.1)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("source") / "in.jsonl", random_texts(3000, 300))


@pytest.fixture(scope="module")
def plain(scorer, source):
    score_corpus(scorer, source, run := source.with_name("plain"))
    return run


@pytest.mark.parametrize(("number", "exit_status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_what_is_finished(number, exit_status, model, source, tmp_path):
    setup = f"""
part_writer.SAVE_SECONDS, add = 3600, part_writer.PartWriter.add
def add_and_stop(writer, item):
    add(writer, item)
    if hasattr(item, "num_rows"):
        print(len(item))
        os.kill(os.getpid(), {int(number)})
part_writer.PartWriter.add = add_and_stop
from fastppl import cli
cli.main()
"""
    job = "score", model, source, "-o", tmp_path / "run"
    process = subprocess.run([sys.executable, "-c", SLOW + setup, *job], capture_output=True, timeout=60)
    assert process.returncode == exit_status
    assert process.stderr.splitlines()[-1].startswith(b"Interrupted. The finished rows are in")
    assert len(rows(tmp_path / "run")) == int(process.stdout) > 0


def test_kill_9_mid_file_and_mid_write_loses_and_doubles_no_row(model, source, plain, tmp_path):
    job = model, source, "-o", (run := tmp_path / "run")
    with start(*job, "--threads", 2) as process:
        wait_for_rows(process, run)
        assert status(run).state == "running"
        process.kill()
    saved = len(rows(run))
    killed = status(run)
    assert (killed.state, killed.documents, killed.seconds_left) == ("stopped", saved, None)
    assert killed.share == pytest.approx(saved / 3000, abs=0.02)
    cut_and_die = "lambda file: os.ftruncate(file, 99) or os.kill(os.getpid(), signal.SIGKILL)"
    with start(*job, setup=f"os.fsync = {cut_and_die}") as process:
        assert process.wait(60) == -signal.SIGKILL
    assert len(rows(run)) == saved < 3000
    assert json.loads(fastppl("score", *job, "--threads", 1, "--json").stdout)["complete"]
    assert_same_rows(run, plain)


def test_three_shards_at_once_of_which_one_is_killed_are_finished_as_two(model, source, plain, tmp_path):
    job = model, source, "-o", (run := tmp_path / "run"), "--threads", 1
    die = """
save = part_writer.PartWriter._save
part_writer.PartWriter._save = lambda writer, held: save(writer, held) or held and os.kill(os.getpid(), 9)
"""
    three = [start(*job, "--shard", f"{at}/3", setup=die if at == 1 else "") for at in range(3)]
    assert [(shard.communicate(timeout=120), shard.returncode)[1] for shard in three] == [0, -9, 0]
    assert 2000 < len(rows(run)) < 3000
    two = [start(*job, "--shard", f"{at}/2", "--json") for at in range(2)]
    assert any([json.loads(shard.communicate(timeout=120)[0])["complete"] for shard in two])  # noqa: C419
    assert_same_rows(run, plain)


def test_the_same_command_twice_at_once_is_refused(model, source, tmp_path):
    job = model, source, "-o", tmp_path / "run"
    with start(*job) as first:
        wait_for_rows(first, tmp_path / "run")
        first.send_signal(signal.SIGSTOP)
        second = fastppl("score", *job)
        first.kill()
    assert (second.returncode, "Another fastppl is writing" in second.stderr) == (1, True)


def test_a_damaged_file_gives_status_3_and_its_last_good_row(model, source, tmp_path):
    packed = gzip.compress(source.read_bytes())
    (tmp_path / "cut.jsonl.gz").write_bytes(packed[: len(packed) * 6 // 10])
    result = fastppl("score", model, tmp_path, "--max-bytes", 3, "-o", tmp_path / "run")
    assert result.returncode == 3
    assert f"cut.jsonl.gz could not be read after row {len(rows(tmp_path / 'run')) - 1}" in result.stdout


def piped(data, *arguments):
    stdout, stderr = Forked("score", *arguments, "--json", input=data).communicate()
    assert b"Traceback" not in stderr, stderr
    return json.loads(stdout) if stdout else stderr.decode()


def test_stdin_is_read_in_any_format_that_streams(model, scorer):
    table, stream, parquet = (
        pa.table({"text": ["one", "two"]}),
        pa.BufferOutputStream(),
        pa.BufferOutputStream(),
    )
    with pa.ipc.new_file(stream, table.schema) as writer:
        writer.write_table(table)
    expected = pytest.approx(scorer.score(table["text"])["nll"].to_numpy().sum())
    assert piped(gzip.compress(json.dumps(table.to_pylist()).encode()), model, "-")["nll"] == expected
    assert piped(stream.getvalue().to_pybytes(), model, "-", "--format", "arrow")["nll"] == expected
    options = "--format", "text", "--split", "line", "--precision", "int8", "--max-drift", 1
    assert piped(b"one\ntwo\n", model, "-", *options)["drift"]["tokens"] == 6
    assert "--format" in piped(b"plain words", model, "-")
    pq.write_table(table, parquet)
    assert "Name the file" in piped(parquet.getvalue().to_pybytes(), model, "-", "--format", "parquet")


def test_a_piped_run_goes_on_only_with_the_same_data(model, source, tmp_path):
    data, job = source.read_bytes(), (model, "-", "-o", tmp_path / "run", "--max-bytes", 5)
    assert piped(data, *job, "--limit", 2500)["documents"] == 2500
    assert (status(job[3]).detail, status(job[3]).share) == ("at the limit", 1)
    lines = data.splitlines(keepends=True)
    for other in (lines[:2400], [*lines[:2400], *lines[2401:]]):
        assert "not the one that this run began with" in piped(b"".join(other), *job)
    summary = piped(data, *job)
    assert (summary["documents"], summary["complete"]) == (3000, True)
    assert "not the one" in piped(data + lines[0], *job)
    assert rows(tmp_path / "run")["row"].to_pylist() == list(range(3000))
