import csv
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from filelock import FileLock

from fastppl import Scorer, Totals, score_corpus
from fastppl.errors import OutputError
from helpers import make_checkpoint, random_texts, write_jsonl

COLUMNS = "file row id status error tokens bytes chars words nll cross_entropy perplexity bits_per_byte"


def rows(run):
    return pq.read_table(run).sort_by([("file", "ascending"), ("row", "ascending")])


@pytest.fixture
def dump(tmp_path, monkeypatch):
    """Two files, which make many pools and a part for each."""
    monkeypatch.setattr("fastppl.engine.scorer._POOL_BYTES", 1)
    monkeypatch.setattr("fastppl.store.folder.PART_SECONDS", 0)
    write_jsonl(tmp_path / "dump" / "a.jsonl", [*random_texts(500, 80), "", {"text": 5}])
    write_jsonl(tmp_path / "dump" / "b.jsonl", random_texts(500, 80, seed=1))
    return tmp_path / "dump"


@pytest.fixture
def scorer(model):
    return Scorer(model, threads=2)


def test_a_run_folder_is_one_table_with_a_row_for_each_record(scorer, dump):
    summary = score_corpus(scorer, [dump], run := dump / "run")
    table = rows(run)
    assert table.column_names == COLUMNS.split()
    assert table["row"].to_pylist() == [*range(502), *range(500)]
    assert (summary.documents, summary.empty, summary.failed, summary.complete) == (1002, 1, 1, True)
    assert summary.first_error == "a.jsonl row 501: 'text' is a number, not a string"
    assert Totals.from_table(table).nll == pytest.approx(summary.nll, rel=1e-14)
    assert all(path.name.startswith("_") != (path.suffix == ".parquet") for path in run.iterdir())
    manifest = json.loads((run / "_run.json").read_bytes())
    assert (manifest["format_version"], manifest["complete"], manifest["settings"]) == (
        1,
        True,
        summary.settings,
    )

    again = score_corpus(scorer, [dump], run)  # The run lies among the inputs, and is not taken for one.
    assert (again.documents, again.nll, again.tokens_per_second) == (1002, pytest.approx(summary.nll), None)
    assert rows(run) == table


def test_two_shards_pool_to_the_totals_of_the_whole(scorer, tmp_path):
    files = [write_jsonl(tmp_path / f"{i}.jsonl", [text]) for i, text in enumerate(["\x7f~", "a" * 1000])]
    first, second = (score_corpus(scorer, file) for file in files)
    whole = score_corpus(scorer, files)
    assert whole.cross_entropy == pytest.approx((first.nll + second.nll) / 1002)
    assert (first + second).bits_per_byte == pytest.approx(whole.bits_per_byte)


def test_an_interrupted_run_goes_on_from_copied_inputs_with_no_row_lost_or_doubled(
    model, scorer, dump, tmp_path
):
    def interrupt(progress):
        if progress.share > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        score_corpus(scorer, dump, run := tmp_path / "run", on_progress=interrupt)
    assert 0 < len(rows(run)) < 1002
    assert not json.loads((run / "_run.json").read_bytes())["complete"]
    (run / "part-000001.parquet").unlink()
    resumed = score_corpus(model, shutil.copytree(dump, tmp_path / "copy"), run, threads=1)
    unbroken = score_corpus(scorer, dump, tmp_path / "unbroken")
    assert rows(run).select(range(9)) == rows(tmp_path / "unbroken").select(range(9))
    np.testing.assert_allclose(rows(run)["nll"], rows(tmp_path / "unbroken")["nll"], rtol=1e-6)
    assert (resumed.documents, resumed.nll) == (1002, pytest.approx(unbroken.nll, rel=1e-7))


def test_the_limit_may_be_raised_but_not_lowered(scorer, dump, tmp_path):
    assert score_corpus(scorer, dump, tmp_path / "run", limit=10).documents == 10
    assert score_corpus(scorer, dump, tmp_path / "run", limit=25).documents == 25
    with pytest.raises(OutputError, match="limit was 25"):
        score_corpus(scorer, dump, tmp_path / "run", limit=10)
    assert rows(tmp_path / "run")["row"].to_pylist() == list(range(25))


def test_another_job_is_refused_by_what_differs_and_nothing_is_touched(model, dump, tmp_path):
    score_corpus(model, dump, run := tmp_path / "run", limit=5)
    before = {path: path.read_bytes() for path in run.iterdir()}
    with pytest.raises(OutputError, match="window was 160 and is now 32"):
        score_corpus(model, dump, run, window=32)
    with pytest.raises(OutputError, match="the model is another"):
        score_corpus(make_checkpoint(tmp_path / "other", "llama"), dump, run)
    (dump / "b.jsonl").write_text((dump / "b.jsonl").read_text().replace("a", "b"))
    with pytest.raises(OutputError, match=r"b\.jsonl has changed"):
        score_corpus(model, dump, run)
    assert {path: path.read_bytes() for path in run.iterdir()} == before


def test_what_is_not_ours_or_is_in_use_is_left_alone(scorer, dump, tmp_path):
    for taken in (dump, dump / "a.jsonl"):
        with pytest.raises(OutputError, match="exists"):
            score_corpus(scorer, dump, taken)
    assert len(list(dump.iterdir())) == 2
    with FileLock(tmp_path / "run" / "_lock"), pytest.raises(OutputError, match="Another fastppl"):
        score_corpus(scorer, dump, tmp_path / "run")


def test_empty_files_give_a_table_and_no_nan(scorer, tmp_path):
    for name, statuses in (("x.jsonl", []), ("x.txt", ["empty"])):
        (tmp_path / name).touch()
        summary = score_corpus(scorer, tmp_path / name, run := tmp_path / f"{name}.run")
        assert rows(run)["status"].to_pylist() == statuses
        assert json.loads(json.dumps(summary.to_dict(), allow_nan=False))["perplexity"] is None


def test_one_file_holds_the_rows_in_order_and_no_formula(scorer, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [{"id": "=1+1", "text": "abc"}, {"id": "é", "text": ""}])
    for suffix in ("parquet", "jsonl", "csv"):
        score_corpus(scorer, source, tmp_path / "out" / f"scores.{suffix}")
    table = pq.read_table(tmp_path / "out" / "scores.parquet")
    assert table.drop_columns(["file", "row", "id"]) == scorer.score(["abc", ""])
    assert (
        list(map(json.loads, (tmp_path / "out" / "scores.jsonl").read_text().splitlines()))
        == table.to_pylist()
    )
    sheet = list(csv.DictReader((tmp_path / "out" / "scores.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["id"], float(row["nll"])) for row in sheet] == [("'=1+1", table["nll"][0].as_py()), ("é", 0)]
    assert len(list((tmp_path / "out").iterdir())) == 3


def test_a_copied_part_is_not_counted_twice(scorer, dump, tmp_path):
    score_corpus(scorer, dump, run := tmp_path / "run", limit=np.int64(5))
    shutil.copy(run / "part-000000.parquet", run / "part-000001.parquet")
    with pytest.raises(OutputError, match="same rows"):
        score_corpus(scorer, dump, run)


def test_a_full_disk_is_a_clear_error_and_the_run_goes_on_later(scorer, dump, tmp_path, monkeypatch):
    def fill_up(_):
        if (tmp_path / "run" / "part-000002.parquet").exists():
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OutputError, match=r"No space.*same command"):
        patch.setattr("os.fsync", fill_up)
        score_corpus(scorer, dump, tmp_path / "run")
    assert score_corpus(scorer, dump, tmp_path / "run").documents == len(rows(tmp_path / "run")) == 1002
