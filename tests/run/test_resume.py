import json
import shutil
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xopen import xopen

from fastppl import Scorer, score_corpus
from fastppl.corpus.formats import json_records
from fastppl.corpus.inputs.input import Input
from fastppl.engine.backends.cpu import Session
from fastppl.errors import InputError, OutputError
from helpers import assert_same_rows, make_checkpoint, random_texts, rows, write_jsonl, written


def snapshot(run):
    return {path: path.read_bytes() for path in run.iterdir()}


def save(path, texts):
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"text": texts}), path, row_group_size=100)
    else:
        with xopen(path, "w", threads=0) as file:
            file.writelines(json.dumps({"text": text}) + "\n" for text in texts)
    return path


def test_an_interrupted_run_goes_on_from_copied_inputs_with_no_row_lost_or_doubled(
    model, scorer, dump, stop_at, tmp_path
):
    with pytest.raises(KeyboardInterrupt):
        score_corpus(scorer, dump, run := tmp_path / "run", **stop_at(0.6))
    assert 0 < len(rows(run)) < 1002
    sorted(run.glob("*.parquet"))[2].unlink()
    resumed = score_corpus(model, shutil.copytree(dump, tmp_path / "copy"), run, threads=1)
    unbroken = score_corpus(scorer, dump, tmp_path / "unbroken")
    assert_same_rows(run, tmp_path / "unbroken")
    assert (resumed.documents, resumed.complete) == (1002, True)
    assert resumed.nll == pytest.approx(unbroken.nll, rel=1e-7)


@pytest.mark.parametrize("name", ["x.jsonl.zst", "x.parquet"])
def test_a_resume_in_the_middle_of_a_file_scores_only_the_rest(name, scorer, dump, stop_at, tmp_path):
    source, seen = save(tmp_path / name, random_texts(1500, 40)), []
    with pytest.raises(KeyboardInterrupt):
        score_corpus(scorer, source, run := tmp_path / "run", **stop_at(0.5))
    saved = rows(run)["tokens"].to_numpy().sum()
    summary = score_corpus(scorer, source, run, on_progress=seen.append)
    assert 0 < seen[-1].tokens == summary.tokens - saved < summary.tokens
    assert seen[-1].share == pytest.approx(1)
    score_corpus(scorer, source, tmp_path / "unbroken")
    assert_same_rows(run, tmp_path / "unbroken")


def test_a_resume_reads_no_finished_file_no_saved_record_and_no_score(
    scorer, dump, stop_at, tmp_path, monkeypatch
):
    with pytest.raises(KeyboardInterrupt):
        score_corpus(scorer, dump, run := tmp_path / "run", **stop_at(0.8))
    left, calls = 1002 - len(rows(run)), {"open": [], "iter_batches": [], "parse_record": []}

    def watch(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: calls[name].append((*a, k)) or original(*a, **k))

    watch(Input, "open")
    watch(pq.ParquetFile, "iter_batches")
    watch(json_records, "parse_record")
    assert score_corpus(scorer, dump, run).complete
    assert [call[0].name for call in calls["open"] if call[-1].get("whole")] == ["b.jsonl"]
    assert {tuple(call[3]) for call in calls["iter_batches"]} == {("file", "row")}
    assert len(calls["parse_record"]) == left


def test_finished_rows_are_saved_while_a_long_document_is_still_scored(model, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.store.part_writer.SAVE_SECONDS", 0.01)
    source, run = write_jsonl(tmp_path / "in.jsonl", ["short", "x" * 200_000]), tmp_path / "run"

    def stop_once_saved(progress):
        while progress.tokens > 1000 and not (list(run.glob("*.parquet")) and len(rows(run))):
            assert not threading.Event().wait(0.01)
        if progress.tokens > 1000:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        score_corpus(model, source, run, threads=1, on_progress=stop_once_saved)
    assert rows(run)["row"].to_pylist() == [0]


def test_an_interruption_saves_the_finished_rows_of_an_unfinished_pool(
    scorer, stop_at, tmp_path, monkeypatch
):
    monkeypatch.setattr("fastppl.engine.scorer._EARLY_ROWS_SECONDS", 0)
    source = write_jsonl(tmp_path / "in.jsonl", random_texts(100, 400))
    with pytest.raises(KeyboardInterrupt):
        score_corpus(scorer, source, run := tmp_path / "run", **stop_at(0.9))
    assert 20 < len(rows(run)) < 100
    score_corpus(scorer, source, run)
    score_corpus(scorer, source, tmp_path / "unbroken.parquet")
    assert_same_rows(run, tmp_path / "unbroken.parquet")


def test_a_finished_run_loads_no_model(model, dump, tmp_path, monkeypatch):
    score_corpus(model, dump, tmp_path / "run")
    monkeypatch.delattr(Session, "__init__")
    assert score_corpus(model, dump, tmp_path / "run").complete


def test_the_limit_may_be_raised_but_not_lowered(scorer, dump, tmp_path):
    run = tmp_path / "run"
    assert score_corpus(scorer, dump, run, limit=np.int64(10)).documents == 10
    assert score_corpus(scorer, dump, run, limit=510).documents == 510
    with pytest.raises(OutputError, match="limit was 510"):
        score_corpus(scorer, dump, run, limit=10)
    assert score_corpus(scorer, dump, run, limit=520).documents == 520
    assert rows(run)["row"].to_pylist() == [*range(502), *range(18)]
    write_jsonl(dump / "0.jsonl", ["first"])
    with pytest.raises(OutputError, match=r"0\.jsonl would change which records"):
        score_corpus(scorer, dump, run, limit=520)
    assert score_corpus(scorer, dump, run).documents == 1003


def test_another_job_is_refused_by_what_differs_and_nothing_is_touched(model, dump, tmp_path):
    score_corpus(model, dump, run := tmp_path / "run", limit=5)
    before = snapshot(run)
    for options, words in (
        ({"window": 32}, "window was 160 and is now 32"),
        ({"max_bytes": 9}, "max_bytes was None and is now 9"),
        ({"keep_columns": "text"}, "keep_columns"),
        ({"precision": "int8"}, "precision was fp32"),
    ):
        with pytest.raises(OutputError, match=words):
            score_corpus(model, dump, run, **options)
    with pytest.raises(OutputError, match="the model is another"):
        score_corpus(make_checkpoint(tmp_path / "other", "llama"), dump, run)
    with pytest.raises(OutputError, match=r"b\.jsonl is gone"):
        score_corpus(model, dump / "a.jsonl", run)
    original = (dump / "b.jsonl").read_text()
    for changed in (original.replace("a", "b"), original * 2):
        written(dump / "b.jsonl", changed)
        with pytest.raises(OutputError, match=r"b\.jsonl has changed"):
            score_corpus(model, dump, run)
    assert snapshot(run) == before


def test_new_files_extend_a_finished_run_and_only_they_are_scored(scorer, dump, tmp_path):
    score_corpus(scorer, dump / "*.jsonl", run := tmp_path / "run")
    parts, seen = {path: content for path, content in snapshot(run).items() if path.suffix == ".parquet"}, []
    write_jsonl(dump / "0.jsonl", ["new"])
    summary = score_corpus(scorer, dump / "*.jsonl", run, on_progress=seen.append)
    assert (summary.documents, summary.complete, seen[-1].tokens) == (1003, True, 3)
    assert parts.items() <= snapshot(run).items()

    later = write_jsonl(tmp_path / "later" / "a.jsonl", ["beside the root"])
    for _ in range(2):
        assert score_corpus(scorer, [dump, later], run).documents == 1004
    assert set(rows(run)["file"].to_pylist()) == {"../later/a.jsonl", "0.jsonl", "a.jsonl", "b.jsonl"}


def test_a_new_file_must_fit_the_kept_columns(scorer, tmp_path):
    pq.write_table(pa.table({"text": ["a"], "n": [1]}), tmp_path / "a.parquet")
    score_corpus(scorer, tmp_path, run := tmp_path / "run", keep_columns="n")
    pq.write_table(pa.table({"text": ["a"], "n": pa.array([2], pa.int8())}), tmp_path / "b.parquet")
    score_corpus(scorer, tmp_path, run, keep_columns="n")
    assert rows(run)["n"].to_pylist() == [1, 2]
    pq.write_table(pa.table({"text": ["a"], "n": ["many"]}), tmp_path / "c.parquet")
    with pytest.raises(InputError, match="keeps 'n' as int64"):
        score_corpus(scorer, tmp_path, run, keep_columns="n")


@pytest.mark.parametrize("suffix", ["jsonl.gz", "jsonl.zst", "jsonl.xz", "parquet"])
def test_a_cut_file_is_named_the_others_are_scored_and_its_repair_completes_the_run(suffix, model, tmp_path):
    scorer, texts = Scorer(model), random_texts(4000, 200)
    files = [save(tmp_path / f"{name}.{suffix}", texts[: 4000 if name == "b" else 5]) for name in "abc"]
    whole = files[1].read_bytes()
    written(files[1], whole[: len(whole) * 6 // 10])
    for _ in range(2):
        summary = score_corpus(scorer, files, run := tmp_path / "run", max_bytes=4)
        (failure,) = summary.failed_files
        assert (failure.file, summary.complete, summary.failed) == (files[1].name, False, 0)
        assert summary.documents == 10 + (0 if suffix == "parquet" else failure.last_good_row + 1)
    written(files[1], whole)
    summary = score_corpus(scorer, files, run, max_bytes=4)
    assert (summary.documents, summary.complete, summary.failed_files) == (4010, True, [])
    score_corpus(scorer, files, tmp_path / "unbroken", max_bytes=4)
    assert_same_rows(run, tmp_path / "unbroken")


def test_a_file_that_gave_no_row_may_be_left_out(scorer, dump, tmp_path):
    written(dump / "c.parquet", "not Parquet")
    assert not score_corpus(scorer, dump, tmp_path / "run").complete
    assert score_corpus(scorer, dump / "*.jsonl", tmp_path / "run").complete


def test_a_copied_or_damaged_part_is_named(scorer, dump, tmp_path):
    score_corpus(scorer, dump, run := tmp_path / "run")
    part = sorted(run.glob("*.parquet"))[3]
    copy = shutil.copy(part, part.with_name(part.name.replace("part-0", "part-9")))
    with pytest.raises(OutputError, match="same rows"):
        score_corpus(scorer, dump, run)
    written(copy, "cut")
    with pytest.raises(OutputError, match=f"{copy.name} is damaged"):
        score_corpus(scorer, dump, run)


def test_a_full_disk_is_a_clear_error_and_the_run_goes_on_later(scorer, dump, tmp_path, monkeypatch):
    def fill_up(_):
        if len(list(tmp_path.glob("run/*.parquet"))) > 2:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OutputError, match=r"No space.*same command"):
        patch.setattr("os.fsync", fill_up)
        score_corpus(scorer, dump, tmp_path / "run")
    assert score_corpus(scorer, dump, tmp_path / "run").documents == len(rows(tmp_path / "run")) == 1002


def test_a_file_that_shrinks_during_the_run_is_not_taken_for_finished(scorer, dump, tmp_path):
    write_jsonl(dump / "a.jsonl", random_texts(2000, 80))
    whole = (dump / "b.jsonl").read_bytes()
    job = scorer, dump, tmp_path / "run"
    first = score_corpus(*job, on_progress=lambda _: written(dump / "b.jsonl", whole.partition(b"\n")[0]))
    assert (first.complete, first.documents) == (False, 2000)
    written(dump / "b.jsonl", whole)
    assert score_corpus(*job).documents == 2500


def test_the_same_files_may_be_named_from_another_root(scorer, tmp_path):
    write_jsonl(tmp_path / "n" / "a" / "x.jsonl", ["one"])
    for first, second in (("n/*/*.jsonl", "n/a"), ("n/a", "n")):
        score_corpus(scorer, tmp_path / first, run := tmp_path / f"run{len(first)}")
        write_jsonl(tmp_path / "n" / "x.jsonl", ["another"])
        assert score_corpus(scorer, tmp_path / second, run).documents == 1 + (second == "n")


@pytest.mark.parametrize(
    ("first", "then", "share"), [("0/2", None, 0.5), ("0/2", "1/2", 0), ("0/4", "0/2", 0.5)]
)
def test_progress_goes_on_from_the_share_that_is_saved(first, then, share, scorer, tmp_path):
    job, seen = (scorer, write_jsonl(tmp_path / "in.jsonl", ["ten bytes."] * 1000), tmp_path / "run"), []
    score_corpus(*job, shard=first)
    score_corpus(*job, shard=then, on_progress=lambda progress: seen.append(progress.share))
    assert (seen[0], seen[-1]) == (pytest.approx(share, abs=0.02), pytest.approx(1))


@pytest.mark.parametrize(
    ("first", "then"), [({"shard": "0/2"}, {}), ({"limit": 1500}, {"limit": 4500})], ids=["shard", "limit"]
)
def test_the_work_left_on_a_resume_excludes_the_saved_rows(first, then, scorer, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.engine.backends.devices._POOL_BYTES", {"cpu": 1})
    for number in range(6):
        write_jsonl(tmp_path / "in" / f"{number}.jsonl", [{"text": "a", "file": number}] * 1000)
    job = scorer, tmp_path / "in", tmp_path / "run"
    score_corpus(*job, **first)
    totals = []
    score_corpus(*job, **then, on_progress=lambda progress: totals.append(progress.bytes_total))
    assert totals == [pytest.approx(3000, rel=0.02)] * len(totals)


def test_a_run_with_a_setting_from_a_later_version_is_refused_and_keeps_it(scorer, dump, tmp_path):
    score_corpus(scorer, dump, tmp_path / "run", shard="0/2")
    path = tmp_path / "run" / "_run.json"
    manifest = json.loads(path.read_bytes())
    manifest["settings"]["skip_prefix"] = "#"
    path.write_text(json.dumps(manifest))
    with pytest.raises(OutputError, match="a later fastppl has set skip_prefix"):
        score_corpus(scorer, dump, tmp_path / "run", shard="1/2")
    assert json.loads(path.read_bytes()) == manifest
