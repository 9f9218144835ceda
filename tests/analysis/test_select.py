import csv
import gzip
import io
import json
import os
import shutil
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from xopen import xopen

from fastppl import score_corpus, select
from fastppl.analysis.run import Run
from fastppl.analysis.selection import writer as select_writer
from fastppl.corpus.inputs.input import Input
from fastppl.errors import InputError, OutputError, UsageError
from fastppl.store.atomic import publish
from fastppl.store.folder import is_selection
from helpers import random_texts, read, rows, write_jsonl, written

TEXTS = ["é", 'a "long" one,\nof two lines', "ab", "another long one"]
LONG = {"metric": "bytes", "range": "10:"}


def test_each_group_keeps_its_own_band_byte_for_byte(runs, corpus, tmp_path):
    found = select(runs["base"], tmp_path, metric="perplexity", percentiles="10:50", by="folder").to_dict()
    for name in ("web/a.jsonl", "code/b.jsonl"):
        values = np.array(
            [row["perplexity"] for row in rows(runs["base"]).to_pylist() if row["file"] == name], float
        )
        low, high = np.nanpercentile(values, [10, 50])
        lines = np.array((corpus / name).read_bytes().splitlines(keepends=True))[
            (low <= values) & (values <= high)
        ]
        assert (tmp_path / name).read_bytes() == b"".join(lines)
        group = found["groups"][name.partition("/")[0]]
        assert (group["low"], group["high"], group["kept"]) == pytest.approx((low, high, len(lines)))
    assert (found["documents"], found["empty"], found["failed"]) == (found["kept"] + found["dropped"], 1, 1)


def as_csv(texts):
    csv.writer(out := io.StringIO(), delimiter=";").writerows(
        [["A title"], ["n", "Text"], *([len(text), text] for text in texts)]
    )
    return out.getvalue()


def as_lines(texts):
    return "".join(f'{{ "text":{json.dumps(text, ensure_ascii=False)}, "n": 1.50 }}\r\n' for text in texts)


def as_wet(texts):
    head = "WARC/1.0\r\nWARC-Type: {}\r\nContent-Length: {}\r\n\r\n{}\r\n\r\n"
    return "".join(
        head.format(kind, len(text.encode()), text)
        for kind, text in [("warcinfo", "i"), *(("conversion", text) for text in texts)]
    )


def selected(scorer, source, **options):
    """The copy is the same whether the input is trusted by its time stamp, or checked as it is read."""
    folder = source.parent
    score_corpus(scorer, source, folder / "run", **options)
    select(folder / "run", folder / "out", **LONG)
    os.utime(source, (0, 0))
    select(folder / "run", folder / "checked", **LONG)
    if source.is_file() and source.suffix != ".gz":  # A gzip file holds the time.
        assert (folder / "checked" / source.name).read_bytes() == (folder / "out" / source.name).read_bytes()
    return folder / "out" / source.name


@pytest.mark.parametrize("packing", ["", ".gz", ".zst", ".bz2", ".xz"])
@pytest.mark.parametrize(
    ("suffix", "content", "encoding"),
    [
        ("jsonl", as_lines, "utf-8"),
        ("jsonl", as_lines, "utf-16"),
        ("csv", as_csv, "utf-8-sig"),
        ("csv", as_csv, "cp1252"),
        ("wet", as_wet, "utf-8"),
    ],
)
def test_a_copy_is_the_file_less_the_dropped_records(suffix, content, encoding, packing, scorer, tmp_path):
    with xopen(source := tmp_path / f"x.{suffix}{packing}", "wb", threads=0) as file:
        file.write(content(TEXTS).encode(encoding))
    copy = selected(scorer, source, encoding="cp1252" if encoding == "cp1252" else "utf-8")
    assert copy.read_bytes()[:2] == source.read_bytes()[:2]
    with xopen(copy, "rb", threads=0) as file:
        assert file.read() == content(TEXTS[1::2]).encode(encoding)


def test_a_json_array_stays_one(scorer, tmp_path):
    records = [{"text": text, "n": [1]} for text in TEXTS]
    copy = selected(
        scorer, written(tmp_path / "x.json.gz", gzip.compress(json.dumps(records, indent=1).encode()))
    )
    assert json.loads(gzip.decompress(copy.read_bytes())) == records[1::2]


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
def test_a_table_keeps_all_its_columns_and_their_types(kind, scorer, tmp_path):
    table = pa.table(
        {"text": pa.array(TEXTS, pa.string_view()), "tags": [[1], [], None, [2, 3]]}, metadata={"a": "b"}
    )
    if kind == "parquet":
        pq.write_table(table, source := tmp_path / "x.parquet", compression="gzip", row_group_size=3)
        found = pq.read_table(copy := selected(scorer, source))
        assert pq.read_metadata(copy).row_group(0).column(0).compression == "GZIP"
    else:
        with getattr(pa.ipc, f"new_{kind}")(source := tmp_path / "x.arrow", table.schema) as writer:
            writer.write_table(table)
        found = getattr(pa.ipc, f"open_{kind}")(selected(scorer, source)).read_all()
    assert found.to_pylist() == table.to_pylist()[1::2]
    assert (found.schema, found.schema.metadata) == (table.schema, {b"a": b"b"})


@pytest.mark.parametrize("split", ["line", "paragraph"])
def test_plain_text_is_kept_whole_although_only_its_start_was_scored(split, scorer, tmp_path):
    source = written(tmp_path / "x.txt", "short\n\nthe first long line\nthe second long line\n\nend")
    assert (
        read(selected(scorer, source, split=split, max_bytes=12), split=split)
        == read(source, split=split)[1:-1]
    )


def test_a_dropped_file_is_absent_and_files_from_beside_the_root_stay_inside(scorer, tmp_path):
    first = [
        written(tmp_path / "in" / "a" / name, text)
        for name, text in (("x.py", "print(1)\r\n" * 2), ("y.py", "1"))
    ]
    score_corpus(scorer, first, tmp_path / "run")
    score_corpus(
        scorer, [*first, written(tmp_path / "in" / "b" / "x.py", "a later long file")], tmp_path / "run"
    )
    assert select(tmp_path / "run", tmp_path / "out", **LONG).files == 2
    for name in ("a/x.py", "b/x.py"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "in" / name).read_bytes()


def test_a_folder_whose_name_ends_in_dots_keeps_its_place(scorer, tmp_path):
    for name in ("etc../x.jsonl", "y.jsonl"):
        write_jsonl(tmp_path / "in" / name, TEXTS)
    selected(scorer, tmp_path / "in")
    assert read(tmp_path / "out" / "etc.." / "x.jsonl") == TEXTS[1::2]


def test_it_goes_on_after_a_kill_and_touches_nothing_else(runs, corpus, tmp_path):
    first = select(runs["base"], tmp_path, **LONG)
    whole = (tmp_path / "web" / "a.jsonl").read_bytes()
    (tmp_path / "web" / "a.jsonl").rename(tmp_path / ".fastppl-select.writing")
    assert select(runs["base"], tmp_path, **LONG) == first
    assert (tmp_path / "web" / "a.jsonl").read_bytes() == whole
    for other in ({"metric": "tokens"}, {"with_scores": True}):
        with pytest.raises(OutputError, match="another selection"):
            select(runs["base"], tmp_path, **LONG | other)
    with pytest.raises(OutputError, match="not empty"):
        select(runs["base"], corpus, **LONG)
    with pytest.raises(UsageError, match="has the numbers"):
        select(runs["base"], tmp_path, **LONG | {"metric": "id"})


def test_it_writes_into_a_run_folder_only_where_readers_of_parquet_do_not_look(runs, tmp_path):
    folder = shutil.copytree(runs["base"], tmp_path / "run")
    with pytest.raises(UsageError, match="inside a run folder"):
        select(folder, folder / "kept", **LONG)
    select(folder, folder / "_kept", **LONG)
    assert rows(folder) == rows(runs["base"])


def test_many_small_files_appear_whole_although_the_disk_fails_once(scorer, tmp_path, monkeypatch):
    texts = {f"{number:03}.txt": f"the text of file {number}" for number in range(150)}
    for name, text in texts.items():
        written(tmp_path / "in" / name, text)
    score_corpus(scorer, tmp_path / "in", tmp_path / "run")
    out = tmp_path / "out"

    def copies():
        return {path.name: path.read_text() for path in out.glob("*.txt")}

    def failing_publish(staging, path):
        if path.name == "149.txt":
            raise OSError("The disk is full.")
        publish(staging, path)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(select_writer, "publish", failing_publish)
        select(tmp_path / "run", out, **LONG)
    assert copies().items() < texts.items()
    assert is_selection(out)
    assert not is_selection(tmp_path / "in")
    written(out / ".fastppl-select.writing-7", "left by a kill")
    assert select(tmp_path / "run", out, **LONG).files == len(texts)
    assert copies() == texts
    assert not list(out.glob("*writing*"))


@pytest.mark.parametrize(
    ("options", "words"), [({"limit": 1}, "not complete"), ({"sample": 0.9}, "a sample"), ({}, "has changed")]
)
def test_a_run_that_does_not_cover_its_inputs_is_refused(options, words, scorer, tmp_path):
    score_corpus(scorer, write_jsonl(tmp_path / "in.jsonl", TEXTS), tmp_path / "run", **options)
    write_jsonl(tmp_path / "in.jsonl", TEXTS[::-1])
    with pytest.raises(InputError, match=words):
        select(tmp_path / "run", tmp_path / "out", **LONG)
    assert not (tmp_path / "out").exists()


def test_an_edit_that_keeps_a_large_files_size_is_found(scorer, tmp_path):
    texts = [f"{number:04}" * 200 for number in range(1000)]
    score_corpus(scorer, write_jsonl(tmp_path / "in.jsonl", texts), tmp_path / "run", max_bytes=4)
    texts[37], texts[38] = texts[38], texts[37]
    write_jsonl(tmp_path / "in.jsonl", texts)
    Run(tmp_path / "run").inputs.open("in.jsonl")  # Its sampled places are as they were.
    with pytest.raises(InputError, match="has changed"):
        select(tmp_path / "run", tmp_path / "out", **LONG)
    assert {path.name for path in (tmp_path / "out").iterdir()} <= {
        ".fastppl-select.json",
        ".fastppl-select.lock",
    }


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "arrow"])
@pytest.mark.parametrize("column", ["text", "q"])
def test_an_edit_of_a_text_or_a_kept_column_is_found_while_copying(
    suffix, column, scorer, tmp_path, monkeypatch
):
    source = tmp_path / f"x.{suffix}"
    writers = {"csv": pyarrow.csv.write_csv, "parquet": partial(pq.write_table, compression="none")}
    writers["arrow"] = partial(pyarrow.feather.write_feather, compression="uncompressed")
    writers["jsonl"] = lambda table, path: write_jsonl(path, table.to_pylist())
    columns = {"text": ["one", "two", "six"], "q": ["1", "2", "3"]}
    monkeypatch.setattr(Input, "fingerprint", lambda _: "as if the edit lay between the sampled places")
    writers[suffix](pa.table(columns), source)
    score_corpus(scorer, source, tmp_path / "run", keep_columns="q")
    size = source.stat().st_size
    writers[suffix](pa.table(columns | {column: columns[column][::-1]}), source)
    assert source.stat().st_size == size
    with pytest.raises(InputError, match="has changed"):
        select(tmp_path / "run", tmp_path / "out", metric="q", range="2:")
    assert not (tmp_path / "out" / source.name).exists()


def test_an_input_is_read_once_and_an_edit_during_that_is_found(scorer, tmp_path, monkeypatch):
    source = write_jsonl(tmp_path / "x.jsonl", TEXTS)
    score_corpus(scorer, source, tmp_path / "run")
    readings = []

    def open_and_touch(self, whole=False):
        if whole:
            readings.append(self.name)
            os.utime(source, (0, 0))
        return self.opener(whole)

    monkeypatch.setattr(Input, "open", open_and_touch)
    with pytest.raises(InputError, match="while it was copied"):
        select(tmp_path / "run", tmp_path / "out", **LONG)
    assert not (tmp_path / "out" / "x.jsonl").exists()
    assert select(tmp_path / "run", tmp_path / "out", metric="bytes", range="10:").overall.kept == 2
    assert readings == ["x.jsonl"] * 2


def test_sparks_timestamps_survive_and_a_kept_number_can_be_the_metric(scorer, tmp_path):
    table = pa.table({"text": ["a", "b"], "q": ["0.5", "12"], "until": [datetime(9999, 12, 31)] * 2})
    pq.write_table(table, tmp_path / "x.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    score_corpus(scorer, tmp_path / "x.parquet", tmp_path / "run", keep_columns="q,until")
    os.utime(tmp_path / "x.parquet", (0, 0))
    select(tmp_path / "run", tmp_path / "out", metric="q", range=(10, None))
    assert pq.read_table(tmp_path / "out" / "x.parquet", coerce_int96_timestamp_unit="us") == table[1:]


def test_a_damaged_file_with_no_whole_copy_can_be_left_out(scorer, tmp_path):
    texts = ["x" * length for length in range(1, 21)]
    for name in "ac":
        write_jsonl(tmp_path / f"in/{name}.jsonl", [{"kind": "k", "text": text} for text in texts])
    longer = write_jsonl(tmp_path / "whole.jsonl", ["y" * 30 + text for text in random_texts(90, 50)])
    written(tmp_path / "in/b.jsonl.gz", gzip.compress(longer.read_bytes())[:-200])
    job = partial(select, tmp_path / "run", tmp_path / "out", metric="bytes", percentiles="50:", by="kind")

    assert score_corpus(scorer, tmp_path / "in", tmp_path / "run", shard="0/2").documents
    score_corpus(scorer, tmp_path / "in", tmp_path / "run", shard="3/4")
    with pytest.raises(InputError, match="lacks a shard"):
        job(skip_damaged=True)
    assert score_corpus(scorer, tmp_path / "in", tmp_path / "run").documents > 40
    with pytest.raises(InputError, match=r"such as b\.jsonl\.gz.*--skip-damaged"):
        job()
    result = job(skip_damaged=True)
    assert (result.skipped_files, result.overall.documents, result.files) == (["b.jsonl.gz"], 40, 2)
    assert read(tmp_path / "out") == 2 * texts[10:]


def test_skipping_may_leave_no_row_to_group(scorer, tmp_path):
    whole = write_jsonl(
        tmp_path / "whole.jsonl", [{"kind": "k", "text": text} for text in random_texts(90, 50)]
    )
    written(tmp_path / "in/cut.jsonl.gz", gzip.compress(whole.read_bytes())[:-200])
    written(tmp_path / "in/empty.jsonl", "")
    assert score_corpus(scorer, tmp_path / "in", tmp_path / "run").documents
    result = select(tmp_path / "run", tmp_path / "out", **LONG, by="kind", skip_damaged=True)
    assert (result.skipped_files, result.overall.documents) == (["cut.jsonl.gz"], 0)


def test_a_file_whose_quoting_an_earlier_run_guessed_is_read_as_it_was_then(scorer, tmp_path):
    (tmp_path / "in.tsv").write_text('kind\ttext\na\t"Stop."\nb\tgo on and on\n')
    score_corpus(scorer, tmp_path / "in.tsv", tmp_path / "run", quoting="none")
    manifest = json.loads((tmp_path / "run" / "_run.json").read_text())
    manifest["settings"] |= {"quoting": "auto", "rules": 1}
    (tmp_path / "run" / "_run.json").write_text(json.dumps(manifest))
    select(tmp_path / "run", tmp_path / "kept", metric="tokens", percentiles="0:", by="kind")
    assert (tmp_path / "kept" / "in.tsv").read_text() == (tmp_path / "in.tsv").read_text()


@pytest.mark.parametrize("codec", ["gz", "zst", "xz", "bz2"])
def test_a_compressed_copy_without_records_is_a_valid_file(codec, scorer, tmp_path):
    with xopen(tmp_path / f"x.jsonl.{codec}", "wt") as file:
        file.write('{"text": "a"}\n')
    score_corpus(scorer, tmp_path / f"x.jsonl.{codec}", tmp_path / "run")
    select(tmp_path / "run", tmp_path / "out", metric="tokens", range="9:")
    copy = tmp_path / "out" / f"x.jsonl.{codec}"
    assert copy.stat().st_size
    with xopen(copy, threads=0) as file:
        assert file.read() == ""


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(("unit", "moment"), [("ns", 1_600_000_000_123_456_789), ("us", 250 * 10**15)])
def test_int96_timestamps_keep_their_nanoseconds_or_their_year(unit, moment, is_nested, scorer, tmp_path):
    times = pa.array([moment], pa.timestamp(unit))
    if is_nested:
        times = pa.ListArray.from_arrays([0, 1], pa.StructArray.from_arrays([times], ["at"]))
    table = pa.table({"text": ["a"], "times": times})
    pq.write_table(table, tmp_path / "x.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    score_corpus(scorer, tmp_path / "x.parquet", tmp_path / "run")
    select(tmp_path / "run", tmp_path / "out", metric="tokens", range="1:")
    assert pq.read_table(tmp_path / "out" / "x.parquet", coerce_int96_timestamp_unit=unit) == table


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metric": "bytes", "cutoffs_from": "cut"}, "another --max-bytes"),
        ({"metric": "quality"}, "--keep-columns quality"),
        ({"metric": "ifd"}, "again with --ifd"),
        ({"metric": "bytes", "by": ["a", "b"]}, "one column"),
    ],
)
def test_a_choice_that_the_runs_cannot_serve_is_refused_by_name(
    options, words, scorer, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    score_corpus(scorer, write_jsonl(tmp_path / "in.jsonl", TEXTS), "run")
    score_corpus(scorer, "in.jsonl", "cut", max_bytes=2)
    with pytest.raises((InputError, UsageError), match=words):
        select("run", "out", percentiles=":90", **options)
