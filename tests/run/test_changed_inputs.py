import gzip
import json
import os
import random
import shutil
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastppl import score_corpus
from fastppl.corpus.inputs.input import Input
from fastppl.errors import InputError, OutputError, UsageError
from fastppl.store.folder import RunFolder
from helpers import assert_same_rows, rows, write_jsonl

COUNT = 600


def records(count=COUNT):
    """All have one length, and the padding makes the file far larger than the places that are hashed."""
    return [
        {"id": f"{row:04}", "text": f"text {row:04}", "prompt": "ask", "kind": "web", "padding": "x" * 3000}
        for row in range(count)
    ]


def edited(**values):
    changed = records()
    changed[20] |= values  # It lies between the first two places.
    return changed


def swapped():
    changed = records()
    changed[20], changed[21] = changed[21], changed[20]
    return changed


@pytest.fixture
def folder(tmp_path):
    write_jsonl(tmp_path / "dump" / "a.jsonl", records(5))
    write_jsonl(tmp_path / "dump" / "b.jsonl", records())
    write_jsonl(tmp_path / "dump" / "c.jsonl", records(7))
    return tmp_path / "dump"


def assert_as_if_fresh(scorer, folder, summary, **options):
    fresh = score_corpus(scorer, folder, folder.parent / "fresh", **options)
    assert_same_rows(folder.parent / "run", folder.parent / "fresh")
    assert (summary.complete, summary.documents, summary.failed_files) == (True, fresh.documents, [])
    assert summary.nll == pytest.approx(fresh.nll, rel=1e-7)


@pytest.mark.parametrize(
    "content",
    [edited(text="TEXT 0020"), edited(id="9999"), edited(prompt="ASK"), edited(kind="www"), swapped()],
)
def test_an_edit_at_the_same_size_is_refused_until_its_rows_are_dropped(content, scorer, folder, tmp_path):
    job = scorer, folder, tmp_path / "run"
    options = {"context": "{prompt}", "keep_columns": "kind"}
    score_corpus(*job, limit=300, **options)
    before = (folder / "b.jsonl").stat()
    write_jsonl(folder / "b.jsonl", content)
    os.utime(folder / "b.jsonl", ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(OutputError, match=r"b\.jsonl has changed.*--drop-rows b\.jsonl to discard 295 saved"):
        score_corpus(*job, **options)
    assert_as_if_fresh(scorer, folder, score_corpus(*job, drop_rows="b.jsonl", **options), **options)


def test_a_new_time_stamp_alone_is_checked_once_and_no_refusal(scorer, folder, tmp_path, monkeypatch):
    job = scorer, folder, tmp_path / "run"
    score_corpus(*job)
    (folder / "b.jsonl").touch()
    opened = []
    original = Input.open

    def watched(source, whole=False):
        opened.extend([source.name] * whole)
        return original(source, whole)

    monkeypatch.setattr(Input, "open", watched)
    assert score_corpus(*job).complete
    assert score_corpus(*job).complete
    assert opened == ["b.jsonl"]


def test_a_run_without_stamps_is_checked_by_its_texts(scorer, folder, tmp_path):
    job = scorer, folder, tmp_path / "run"
    score_corpus(*job)
    manifest = json.loads((job[2] / "_run.json").read_text())
    del manifest["stamps"]
    (job[2] / "_run.json").write_text(json.dumps(manifest))
    write_jsonl(folder / "b.jsonl", edited(text="TEXT 0020"))
    with pytest.raises(OutputError, match=r"another run: the input b\.jsonl has changed\. "):
        score_corpus(*job)


@pytest.mark.parametrize("output", ["run", "scores.parquet", None])
@pytest.mark.parametrize("content", [edited(text="TEXT 0020"), records()])
def test_an_edit_during_the_run_fails_that_file(content, output, scorer, folder, tmp_path):
    def edit(progress):
        if progress.tokens and content:
            write_jsonl(folder / "b.jsonl", content)

    summary = score_corpus(scorer, folder, output and tmp_path / output, on_progress=edit, sample=0.99)
    expected = [] if content == records() else ["b.jsonl"]
    assert ([failure.file for failure in summary.failed_files], summary.complete) == (expected, not expected)


@pytest.mark.parametrize("name", ["b.jsonl", "*", "dump/b.jsonl"])
def test_dropping_an_input_that_is_gone_keeps_the_other_rows(name, scorer, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(folder / "b.jsonl", [{"text": 5}, "fine"])
    job = scorer, folder, tmp_path / "run"
    score_corpus(*job)
    (folder / "b.jsonl").unlink()
    with pytest.raises(OutputError, match=r"b\.jsonl is gone"):
        score_corpus(*job, drop_rows="a.jsonl")
    for _ in range(2):  # A scheduler may run the same command again.
        seen = []
        summary = score_corpus(*job, drop_rows=name, on_progress=seen.append)
        assert (seen, summary.first_error) == ([], None)
    assert_as_if_fresh(scorer, folder, summary)


def test_the_first_input_may_be_dropped_although_that_moves_the_root(scorer, tmp_path):
    first = write_jsonl(tmp_path / "a" / "x.jsonl", ["one"])
    second = write_jsonl(tmp_path / "b" / "y.jsonl", ["two"])
    score_corpus(scorer, [first, second], tmp_path / "run")
    score_corpus(scorer, second, tmp_path / "run", drop_rows="*", on_progress=pytest.fail)
    assert rows(tmp_path / "run")["file"].to_pylist() == ["b/y.jsonl"]


def test_a_corrupt_file_is_scored_anew_from_a_good_copy(scorer, folder, tmp_path):
    choice = random.Random(0)
    lines = "".join(json.dumps({"text": "a", "x": choice.randbytes(200).hex()}) + "\n" for _ in range(3000))
    good = gzip.compress(lines.encode())
    (folder / "d.jsonl.gz").write_bytes(good[:-8] + bytes(4) + good[-4:])
    job = scorer, folder, tmp_path / "run"
    score_corpus(*job)
    seen = []
    score_corpus(*job, drop_rows="d.jsonl.gz", on_progress=seen.append)
    assert not seen  # The same corrupt file is not scored again.
    (folder / "d.jsonl.gz").write_bytes(good)
    (failure,) = score_corpus(*job).failed_files
    assert "--drop-rows d.jsonl.gz" in failure.error
    assert_as_if_fresh(scorer, folder, score_corpus(*job, drop_rows="d.jsonl.gz"))


def test_rows_from_a_damaged_zip_are_found_once_it_is_replaced(scorer, folder, tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("a.jsonl", (folder / "b.jsonl").read_bytes() * 4)
    good = (tmp_path / "x.zip").read_bytes()
    (tmp_path / "x.zip").write_bytes(good.replace(b"text 0003", b"TEXT 0003", 1))
    job = scorer, tmp_path / "x.zip", tmp_path / "run"
    score_corpus(*job, limit=10)
    (tmp_path / "x.zip").write_bytes(good)
    with pytest.raises(OutputError, match=r"a\.jsonl has changed"):
        score_corpus(*job)


def test_quoting_may_be_given_once_a_file_has_asked_for_it(scorer, tmp_path):
    lines = ["id,text", *(f"{row},plain" for row in range(3000)), r'3000,"say \"hi\" now"']
    (tmp_path / "in.csv").write_text("\n".join(lines))
    job = scorer, tmp_path / "in.csv", tmp_path / "run"
    assert "--quoting backslash" in score_corpus(*job).failed_files[0].error
    summary = score_corpus(*job, quoting="backslash")
    assert (summary.complete, summary.bytes) == (True, 3000 * len("plain") + len('say "hi" now'))


def test_quoting_that_reads_the_saved_rows_otherwise_is_refused(scorer, tmp_path):
    (tmp_path / "in.csv").write_text('id,text\n1,"quoted"\n')
    job = scorer, tmp_path / "in.csv", tmp_path / "run"
    score_corpus(*job)
    with pytest.raises(OutputError, match=r"--drop-rows in\.csv"):
        score_corpus(*job, quoting="none")


def test_a_twin_is_named_although_it_takes_the_place_of_another_file(scorer, folder, tmp_path):
    score_corpus(scorer, folder, tmp_path / "run")
    (folder / "c.jsonl").unlink()
    (folder / "a.jsonl.gz").write_bytes(gzip.compress((folder / "a.jsonl").read_bytes()))
    with pytest.raises(InputError, match="is a copy of"):
        score_corpus(scorer, folder, tmp_path / "run", drop_rows="c.jsonl")


def test_kept_columns_that_arrow_cannot_spell_are_scored_and_resumed(scorer, tmp_path):
    def save(time):
        times = pa.array([time], pa.timestamp("ms", "UTC+01:00"))
        pq.write_table(pa.table({"text": ["a"], "time": times}), tmp_path / "in.parquet")

    job = scorer, tmp_path / "in.parquet", tmp_path / "run"
    save(1)
    score_corpus(*job, keep_columns="time")
    save(1)
    assert score_corpus(*job, keep_columns="time").complete


def test_a_drop_that_is_cut_short_is_finished_by_the_same_command(scorer, folder, tmp_path, monkeypatch):
    job = scorer, folder, tmp_path / "run"
    for limit in (100, 200, None):
        score_corpus(*job, limit=limit)
    write_jsonl(folder / "b.jsonl", edited(text="TEXT 0020"))
    write = RunFolder._write

    def write_and_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "_write", write_and_stop)
        score_corpus(*job, drop_rows="b.jsonl")
    assert_as_if_fresh(scorer, folder, score_corpus(*job, drop_rows="b.jsonl"))


def test_no_row_is_dropped_under_a_running_shard(scorer, folder, tmp_path):
    job = scorer, folder, tmp_path / "run"
    score_corpus(*job)
    shutil.copy(folder / "a.jsonl", folder / "b.jsonl")
    running = RunFolder(job[2])
    running.claim(1, 2, None)
    with pytest.raises(OutputError, match="as shard 1/2"):
        score_corpus(*job, shard="0/2", drop_rows="b.jsonl")
    running.close()
    assert len(rows(job[2])) == COUNT + 12


def test_a_failing_disk_is_not_taken_for_an_edit(scorer, folder, tmp_path, monkeypatch):
    job = scorer, folder, tmp_path / "run"
    score_corpus(*job)
    (folder / "b.jsonl").touch()
    original = Input.open

    def failing(source, whole=False):
        if whole:
            raise OSError(5, "Input/output error")
        return original(source)

    monkeypatch.setattr(Input, "open", failing)
    with pytest.raises(InputError, match=r"b\.jsonl could not be read"):
        score_corpus(*job, drop_rows="*")
    assert len(rows(job[2])) == COUNT + 12


def test_dropping_needs_a_run_folder(scorer, folder):
    with pytest.raises(UsageError, match="--drop-rows is for a run folder"):
        score_corpus(scorer, folder, drop_rows="b.jsonl")
