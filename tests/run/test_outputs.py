import csv
import datetime
import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastppl import Totals, score_corpus
from fastppl.analysis.run import Run
from fastppl.errors import InputError, OutputError, UsageError
from helpers import fastppl, random_texts, rows, write_jsonl

COLUMNS = "file row id status error tokens bytes chars words nll cross_entropy perplexity bits_per_byte"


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
    assert (manifest["format_version"], manifest["settings"]) == (1, summary.settings)

    before = {path: path.read_bytes() for path in run.iterdir()}
    again = score_corpus(scorer, [dump], run)  # The run lies among the inputs, and is not taken for one.
    assert again.to_dict() == summary.to_dict() | {"tokens_per_second": None}
    assert {path: path.read_bytes() for path in run.iterdir()} == before


def test_two_runs_pool_to_the_totals_of_the_whole(scorer, tmp_path):
    files = [write_jsonl(tmp_path / f"{i}.jsonl", [text]) for i, text in enumerate(["\x7f~", "a" * 1000])]
    first, second = (score_corpus(scorer, file) for file in files)
    whole = score_corpus(scorer, files)
    assert whole.cross_entropy == pytest.approx((first.nll + second.nll) / 1002)
    assert (first + second).bits_per_byte == pytest.approx(whole.bits_per_byte)


@pytest.mark.parametrize(("limit", "complete"), [(2, False), (3, False), (4, True), (5, True)])
def test_the_limit_counts_over_all_files(limit, complete, scorer, tmp_path):
    files = write_jsonl(tmp_path / "1.jsonl", ["a", "bb"]), write_jsonl(tmp_path / "2.jsonl", ["ccc", "dddd"])
    summary = score_corpus(scorer, files, limit=limit)
    assert (summary.tokens, summary.complete) == (sum([1, 2, 3, 4][:limit]), complete)


def test_every_input_is_checked_for_its_column_before_a_row_is_scored(scorer, dump, tmp_path):
    write_jsonl(dump / "z.jsonl", [{"content": "a"}])
    with pytest.raises(InputError, match=r"z\.jsonl has no column 'text'; it has content"):
        score_corpus(scorer, dump, tmp_path / "run")
    assert not list(tmp_path.glob("run/*.parquet"))
    with pytest.raises(InputError, match="no column 'body'"):
        score_corpus("no model is looked for", dump, text_column="body")


def test_what_is_not_ours_is_left_alone(scorer, dump):
    for taken in (dump, dump / "a.jsonl"):
        with pytest.raises(OutputError, match="exists"):
            score_corpus(scorer, dump, taken)
    assert len(list(dump.iterdir())) == 2
    with pytest.raises(UsageError, match="not a URL"):
        score_corpus(scorer, dump, "s3://bucket/run")


def test_empty_files_give_a_table_and_no_nan(scorer, tmp_path):
    for name, statuses in (("x.jsonl", []), ("x.csv", []), ("x.txt", ["empty"])):
        (tmp_path / name).touch()
        summary = score_corpus(scorer, tmp_path / name, run := tmp_path / f"{name}.run")
        assert (rows(run)["status"].to_pylist(), summary.complete) == (statuses, True)
        assert json.loads(json.dumps(summary.to_dict(), allow_nan=False))["perplexity"] is None


def test_kept_columns_have_their_names_unless_those_are_ours(scorer, tmp_path):
    record = {"id": 7, "text": "abc", "Status": "new", "entropy": 1, "meta": {"tld": "org"}}
    source = write_jsonl(tmp_path / "in.jsonl", [record])
    score_corpus(
        scorer, source, tmp_path / "run", keep_columns="id,meta.tld,Status,entropy,text", max_bytes=2
    )
    assert rows(tmp_path / "run").select(range(2, 10)).to_pylist() == [
        {"id": "7", "meta.tld": "org", "input.Status": "new", "input.entropy": "1", "text": "abc"}
        | {"status": "ok", "error": None, "tokens": 2}
    ]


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


def test_kept_columns_of_any_type_reach_a_file_of_text(scorer, tmp_path):
    kept = {"t": pa.array([1], pa.timestamp("ns")), "f": [math.nan], "l": [[datetime.date(2024, 5, 3)]]}
    pq.write_table(pa.table({"text": ["a"], **kept}), source := tmp_path / "in.parquet")
    for name in ("out.jsonl", "out.csv"):
        score_corpus(scorer, source, tmp_path / name, keep_columns=list(kept))
    row = json.loads((tmp_path / "out.jsonl").read_text())
    assert [row[name] for name in kept] == ["1970-01-01 00:00:00.000000001", None, ["2024-05-03"]]
    assert '.000000001,,"[""2024-05-03""]"' in (tmp_path / "out.csv").read_text()


def test_kept_columns_of_any_type_reach_a_run_folder_exactly(scorer, tmp_path):
    views = pa.array([["x"], ["y", "z"]], pa.large_list(pa.string_view()))
    spans = pa.array([(1, 2, 3)] * 2, pa.month_day_nano_interval())
    for name, number in (("a", 2**60 + 1), ("b", 0.5)):
        table = pa.table({"tags": views, "span": spans, "n": [number] * 2})
        with pa.ipc.new_file(tmp_path / f"{name}.arrow", table.schema) as writer:
            writer.write_table(table)
    for shard in ("0/2", "1/2"):
        score_corpus(
            scorer, tmp_path, tmp_path / "run", text_column="tags.0", keep_columns="tags,span,n", shard=shard
        )
    assert rows(tmp_path / "run")["tags"].to_pylist() == views.to_pylist() * 2
    assert rows(tmp_path / "run")["n"].to_pylist() == [str(2**60 + 1)] * 2 + ["0.5"] * 2


@pytest.mark.parametrize(("limit", "complete"), [(40, False), (50, True)])
def test_a_limit_on_joined_records_leaves_the_run_incomplete(limit, complete, model, tmp_path):
    job = model, write_jsonl(tmp_path / "in.jsonl", random_texts(50, 30)), tmp_path / "run"
    for _ in range(2):
        summary = score_corpus(*job, protocol="gptq", window=16, limit=limit)
        assert (summary.documents, summary.complete, summary.settings["limit"]) == (1, complete, limit)
    assert ("--limit" in (Run(job[2]).why_incomplete or "")) != complete
    with pytest.raises(OutputError, match=f"run: --limit was {limit} and is now 45. Give"):
        score_corpus(*job, protocol="gptq", window=16, limit=45)


def test_a_selection_is_passed_over_unless_it_is_named(scorer, tmp_path):
    write_jsonl(tmp_path / "dump" / "deep" / "a.jsonl", ["a", "bb", "ccc"])
    score_corpus(scorer, tmp_path / "dump", tmp_path / "run")
    fastppl("select", "run", "-o", "dump/kept", "--metric", "tokens", "--range", "2:", cwd=tmp_path)
    documents = {"dump": 3, "dump/**/*.jsonl": 3, "dump/*": 3, "dump/kept": 2, "dump/kept/*/*.jsonl": 2}
    assert {pattern: score_corpus(scorer, tmp_path / pattern).documents for pattern in documents} == documents
    with pytest.raises(InputError, match="No file matches"):
        score_corpus(scorer, tmp_path / "dump/*/*/*.jsonl")
    with pytest.raises(InputError, match="scored twice"):
        score_corpus(scorer, list((tmp_path / "dump").iterdir()))
