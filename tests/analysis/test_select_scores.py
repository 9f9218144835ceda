"""--with-scores. The standard library and pyarrow read the copies."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastppl import score_corpus, select
from fastppl.errors import InputError
from helpers import rows, written

COLUMNS = ["tokens", "cross_entropy", "perplexity", "bits_per_byte"]
FIELDS = [f"fastppl_{name}" for name in COLUMNS]


def with_scores(scorer, source, reading=(), **options):
    """Returns the copy, and the fields that each record should have gained."""
    score_corpus(scorer, source, source.parent / "run", **dict(reading))
    select(source.parent / "run", source.parent / "out", with_scores=True, **options)
    scores = rows(source.parent / "run").select(COLUMNS).rename_columns(FIELDS)
    return source.parent / "out" / source.name, scores.to_pylist()


def unique_members(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_json_records_keep_their_bytes_and_what_is_no_object_stays_as_it_is(encoding, scorer, tmp_path):
    objects = [
        '{ "text":"é\\u00e9 }", "n": 1.50 }',
        "{ }",
        '{"text": ""}',
        '{"text": 5}',
        '{"fastppl_tokens": [1, 2], "text": "fastppl_tokens", "in": {"fastppl_tokens": 3}, "fastppl_ifd": 4}',
        '{"fastppl_perplexity": 1}',
    ]
    others = ['{"text": "cut", "in": {"a": 1}', "[1]", "null"]
    source = written(tmp_path / "x.jsonl", "\r\n".join(objects + others).encode(encoding))
    copy, scores = with_scores(scorer, source, {"encoding": encoding})
    lines = copy.read_bytes().decode(encoding).split("\r\n")
    assert lines[len(objects) :] == others
    for line, original, gained in zip(lines, objects, scores, strict=False):
        assert json.loads(line, object_pairs_hook=unique_members) == json.loads(original) | gained
    assert lines[0].startswith(objects[0].removesuffix(" }") + ', "fastppl_tokens": 6, ')


def test_an_indented_array_gains_the_metrics_that_it_was_chosen_by(scorer, tmp_path):
    records = [
        {"text": text, "q": q} for text, q in [("one", 0.5), ("two", 2), ("three", "x"), ("four", "1e1")]
    ]
    source = written(tmp_path / "x.json", json.dumps(records, indent=2))
    metric = {"q": {"range": "1:"}, "bytes": {"range": ":"}}
    copy, scores = with_scores(scorer, source, {"keep_columns": "q"}, metric=metric)
    assert json.loads(copy.read_text()) == [
        records[1] | scores[1] | {"fastppl_q": 2, "fastppl_bytes": 3},
        records[3] | scores[3] | {"fastppl_q": 10, "fastppl_bytes": 4},
    ]
    assert '"fastppl_q": 10.0, "fastppl_bytes": 4\n' in copy.read_text()


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_a_table_gains_columns_that_its_metadata_names_too(suffix, scorer, tmp_path):
    features = {"text": {"dtype": "string", "_type": "Value"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}, "fingerprint": "f"})}
    metadata["org.apache.spark.sql.parquet.row.metadata"] = "{}"
    table = pa.table({"fastppl_tokens": list("abc"), "text": ["one", None, "three"]}, metadata=metadata)
    source = tmp_path / f"x.{suffix}"
    if suffix == "parquet":
        pq.write_table(table, source, row_group_size=2)
    else:
        with pa.ipc.new_stream(source, table.schema) as writer:
            writer.write_table(table, 2)
    copy, scores = with_scores(scorer, source)
    found = pq.read_table(copy) if suffix == "parquet" else pa.ipc.open_stream(copy).read_all()
    assert found.to_pylist() == [row | gained for row, gained in zip(table.to_pylist(), scores, strict=True)]
    assert found.schema.types[1:] == [pa.int64(), *[pa.float64()] * 3]
    features |= {name: {"dtype": "float64", "_type": "Value"} for name in FIELDS}
    features["fastppl_tokens"]["dtype"] = "int64"
    assert list(found.schema.metadata) == [b"huggingface"]
    assert json.loads(found.schema.metadata[b"huggingface"]) == {"info": {"features": features}}


def test_csv_rows_gain_cells_under_the_header_whatever_their_width(scorer, tmp_path):
    content = 'A title\r\nn;text;\r\n1;"a;\n""b""";\r\n2;short\r\n3;wide;;"";\r\n4;\r\n5;too;many;cells'
    copy, scores = with_scores(scorer, written(tmp_path / "x.csv", content))
    title, header, *found, bad = csv.reader(io.StringIO(copy.read_text(), newline=""), delimiter=";")
    assert (title, header, bad) == (["A title"], ["n", "text", "", *FIELDS], ["5", "too", "many", "cells"])
    assert [row[1] for row in found] == ['a;\n"b"', "short", "wide", ""]
    for row, gained in zip(found, scores, strict=False):
        assert [float(cell) if cell else None for cell in row[3:]] == list(gained.values())


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("z.txt", "a text", "only JSON"),
        ("z.json", '["a text"]', "not JSON objects"),
        ("z.csv", "text\none, two\n", "one column"),
        ("z.csv", "fastppl_tokens,text\n1,a\n", "has a column fastppl_tokens"),
    ],
)
def test_a_file_without_room_for_scores_is_refused_before_any_is_written(
    name, content, words, scorer, tmp_path
):
    written(tmp_path / "in" / "a.jsonl", '{"text": "a"}')
    written(tmp_path / "in" / name, content)
    with pytest.raises(InputError, match=f"cannot hold scores: .*{words}"):
        with_scores(scorer, tmp_path / "in")
    assert not (tmp_path / "out").exists()


def test_lines_gain_the_same_bytes_in_bulk_as_one_by_one(scorer, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.corpus.io.text_stream._LARGE_READ_BYTES", 64)
    usual = ['{"text": "usual"}\n'] * 8
    others = ['{"text": "a" }\n', '{"text": "b"}\r\n', '{"text": "c", "fastppl_tokens": 0}\n', '{"a": {}\n']
    source = written(tmp_path / "x.jsonl", "".join(line for other in others for line in [*usual, other]))
    copy, scores = with_scores(scorer, source)
    source.chmod(0o600)
    select(tmp_path / "run", tmp_path / "checked", with_scores=True)
    assert copy.read_bytes() == (tmp_path / "checked" / "x.jsonl").read_bytes()
    assert json.loads(copy.read_bytes().splitlines()[5]) == {"text": "usual"} | scores[5]


def test_a_damaged_row_group_is_refused_only_if_every_record_is_wanted(scorer, tmp_path):
    source = tmp_path / "x.parquet"
    table = pa.table({"text": ["good", "lost"]})
    pq.write_table(table, source, row_group_size=1, compression="none", write_page_checksum=True)
    source.write_bytes(source.read_bytes().replace(b"lost", b"LOST", 1))
    with pytest.raises(InputError, match="row 1 cannot be copied: row group 1 is damaged"):
        with_scores(scorer, source)
    select(tmp_path / "run", tmp_path / "out", metric="tokens", range="1:", with_scores=True)
    assert pq.read_table(tmp_path / "out" / "x.parquet")["text"].to_pylist() == ["good"]


def test_csv_keeps_the_earlier_scores_that_are_not_replaced(scorer, tmp_path):
    source = written(tmp_path / "x.csv", 'id,text,fastppl_tokens,fastppl_ifd\n1,"a,b",99,0.5\n')
    copy, (scores,) = with_scores(scorer, source)
    header, cells = csv.reader(io.StringIO(copy.read_text()))
    assert header == ["id", "text", "fastppl_ifd", *FIELDS]
    assert cells[:3] == ["1", "a,b", "0.5"]
    assert list(map(float, cells[3:])) == list(scores.values())
