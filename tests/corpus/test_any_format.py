"""What holds for every format: encodings, compression and limits."""

import csv
import io
import json
import sys
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xopen import xopen

from fastppl import score_corpus
from fastppl.corpus.io.errors import UnreadableError
from fastppl.errors import InputError
from helpers import read, rows, written

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def as_csv(texts):
    csv.writer(out := io.StringIO()).writerows([("id", "text"), *enumerate(texts)])
    return out.getvalue()


WRITERS = {
    "jsonl": lambda texts: "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts),
    "json": lambda texts: json.dumps([{"text": text} for text in texts], ensure_ascii=False),
    "csv": as_csv,
    "txt": lambda texts: "".join(text + "\n" for text in texts),
}


def save(folder, suffix, texts):
    if suffix == "wet":
        page = "WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: {}\r\n\r\n{}\r\n\r\n"
        return written(folder / "x.wet", "".join(page.format(len(text.encode()), text) for text in texts))
    if suffix != "parquet":
        return written(folder / f"x.{suffix}", WRITERS[suffix](texts))
    pq.write_table(pa.table({"text": texts}), folder / "x.parquet")
    return folder / "x.parquet"


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_bom_tells_the_encoding(suffix, encoding, tmp_path):
    content = "\ufeff" + WRITERS[suffix](["café 😀", "東京"])
    assert read(written(tmp_path / f"x.{suffix}", content.encode(encoding)), split="line") == [
        "café 😀",
        "東京",
    ]


@pytest.mark.parametrize("suffix", WRITERS)
def test_another_encoding_is_named_and_never_garbled(suffix, tmp_path):
    content = WRITERS[suffix](["café", "tea"])
    legacy = written(tmp_path / f"x.{suffix}", content.encode("cp1252"))
    assert read(legacy, split="line") == [None, "tea"]
    assert "--encoding" in read(legacy, split="line", column="error")[0]
    assert read(legacy, split="line", encoding="cp1252") == ["café", "tea"]
    wide = written(legacy, content.encode("utf-16-le"))
    with pytest.raises((UnreadableError, InputError), match="--encoding utf-16-le"):
        read(wide)
    assert read(wide, split="line", encoding="utf-16-le") == ["café", "tea"]


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("compression", ["gz", "zst", "bz2", "xz"])
def test_compressed_files_joined_by_cat_give_every_row(suffix, compression, tmp_path):
    with xopen(path := tmp_path / f"x.{suffix}.{compression}", "w", threads=0) as file:
        file.write(WRITERS[suffix](["a"]))
    assert read(written(path, path.read_bytes() * 2), split="line") == ["a", "a"]


def test_zstd_with_the_longest_window_is_read(tmp_path):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    packed = packer.compress(b'{"text": "a"}\n' * 3) + packer.flush()
    with pytest.raises(zstd.ZstdError):
        zstd.decompress(packed)
    assert read(written(tmp_path / "x.jsonl.zst", packed)) == ["a"] * 3


@pytest.mark.parametrize("suffix", [*WRITERS, "parquet"])
def test_a_document_of_20_mb_needs_no_tuning(suffix, tmp_path):
    texts = ["a", "é" * 10_000_000, "b"]
    assert read(save(tmp_path, suffix, texts), split="line") == texts


@pytest.mark.parametrize("suffix", [*WRITERS, "parquet", "wet"])
def test_a_document_over_the_limit_is_an_error_row(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.corpus.formats.records.MAX_DOCUMENT_BYTES", 30)
    path = save(tmp_path, suffix, ["a" * 30, "x" * 31, "b"])
    assert read(path, split="line") == ["a" * 30, None, "b"]
    assert "limit of 256 MiB" in read(path, split="line", column="error")[1]
    assert read(path, split="line", max_bytes=2) == ["aa", "xx", "b"]


@pytest.mark.parametrize("suffix", ["jsonl", "json", "wet"])
def test_a_record_over_the_limit_is_an_error_row(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.corpus.formats.records.MAX_RECORD_BYTES", 90)
    path = save(tmp_path, suffix, ["a", "x" * 200_000, "b"])
    assert read(path) == ["a", None, "b"]
    assert "limit of 768 MiB" in read(path, column="error")[1]


@pytest.mark.parametrize("suffix", [*WRITERS, "parquet"])
def test_max_bytes_cuts_at_a_character(suffix, tmp_path):
    path = save(tmp_path, suffix, ["abcdef", "ab😀", "aéé", "a"])
    assert read(path, split="line", max_bytes=5) == ["abcde", "ab", "aéé", "a"]


@pytest.mark.parametrize("split", ["file", "paragraph"])
def test_plain_text_over_the_limit_is_refused_unless_max_bytes_cuts_it(split, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.corpus.formats.records.MAX_DOCUMENT_BYTES", 30)
    path = written(tmp_path / "x.txt", "line\n" * 100_000)
    assert "limit" in read(path, split=split, column="error")[0]
    assert read(path, split=split, max_bytes=7) == ["line\nli"]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("split", "texts"),
    [
        ("file", ["a\n b\u2028\x85\fb\n \n\nc\n"]),
        ("line", ["a", " b\u2028\x85\fb", "c"]),
        ("paragraph", ["a\n b\u2028\x85\fb", "c"]),
    ],
)
def test_plain_text_reads_the_same_with_any_line_ending(ending, split, texts, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.corpus.io.text_stream.READ_BYTES", 1)
    content = "\ufeffa\n b\u2028\x85\fb\n \n\nc\n".replace("\n", ending)
    assert read(written(tmp_path / "x.py", content), split=split) == texts


def test_a_bad_unit_of_utf_16_fails_its_record_alone(tmp_path):
    path = written(tmp_path / "x.txt", "\ufeffa\nb\ud800b\nc".encode("utf-16-le", "surrogatepass"))
    assert read(path, split="line") == ["a", None, "c"]


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl", "in.parquet"])
def test_an_invalid_byte_fails_a_context_and_not_an_id(name, scorer, tmp_path):
    records = [(b"caf\xe9", b"plain"), (b"2", b"caf\xe9")]
    if name.endswith("parquet"):
        ids, questions = map(list, zip(*records, strict=True))
        pq.write_table(pa.table({"id": ids, "q": questions, "text": ["a", "a"]}), tmp_path / name)
    else:
        head, line = (
            (b"id,q,text\n", b"%s,%s,a\n") if "csv" in name else (b"", b'{"id":"%s","q":"%s","text":"a"}\n')
        )
        written(tmp_path / name, head + b"".join(line % record for record in records))
    score_corpus(scorer, tmp_path / name, tmp_path / "run", context="{q} ")
    good, bad = rows(tmp_path / "run").to_pylist()
    assert (good["status"], good["id"][:4], bad["status"], bad["tokens"]) == ("ok", "caf\\", "error", 0)
    assert bad["error"].startswith("the context holds the byte 0xE9")


def in_a(kind, values):
    """A row for each of the values."""
    offsets = range(len(values) + 1)
    return {
        "list": lambda: pa.ListArray.from_arrays(offsets, values),
        "struct": lambda: pa.StructArray.from_arrays([pa.ListArray.from_arrays(offsets, values)], ["turns"]),
        "map": lambda: pa.MapArray.from_arrays(offsets, ["key"] * len(values), values),
        "fixed size": lambda: values.cast(pa.binary()).cast(pa.binary(4)),
    }[kind]()


ONE_INVALID = pa.array([b"cats", b"caf\xe9", "né!".encode()])


@pytest.mark.parametrize("inner", [pa.binary(), pa.string()])
@pytest.mark.parametrize(
    ("kind", "spelled"),
    [("list", '["%s"]'), ("struct", '{"turns": ["%s"]}'), ("map", '[["key", "%s"]]'), ("fixed size", "%s")],
)
def test_an_invalid_byte_fails_a_context_of_any_type_in_its_row_alone(kind, spelled, inner, scorer, tmp_path):
    table = pa.table({"q": in_a(kind, ONE_INVALID.view(inner)), "text": ["a"] * 3})
    pq.write_table(table, tmp_path / "in.parquet")
    score_corpus(scorer, tmp_path / "in.parquet", tmp_path / "run", context="{q}")
    first, bad, last = rows(tmp_path / "run").to_pylist()
    assert bad["error"].startswith("the context holds the byte 0xE9")
    expected = scorer.score(["a", "a"], contexts=[spelled % "cats", spelled % "né!"])["nll"].to_pylist()
    assert [first["nll"], last["nll"]] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("list", ["caf\\xe9"]), ("struct", {"turns": ["caf\\xe9"]}), ("map", [["key", "caf\\xe9"]])],
)
def test_an_invalid_byte_in_a_nested_label_is_kept_as_an_escape(kind, expected, scorer, tmp_path):
    label = in_a(kind, ONE_INVALID.view(pa.string()))
    pq.write_table(pa.table({"id": label, "tags": label, "text": ["a"] * 3}), tmp_path / "in.parquet")
    score_corpus(scorer, tmp_path / "in.parquet", tmp_path / "out.jsonl", keep_columns=["tags"])
    _, row, _ = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert (row["status"], json.loads(row["id"]), row["tags"]) == ("ok", expected, expected)


def test_the_values_beside_an_invalid_byte_are_kept_exactly(scorer, tmp_path):
    beside = {
        "at": pa.array([123456789] * 3, pa.time64("ns")),
        "key": pa.array([bytes(16), None, b"\xff" * 16], pa.uuid()),
        "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int8(), 2)),
    }
    meta = pa.StructArray.from_arrays([ONE_INVALID.view(pa.string()), *beside.values()], ["title", *beside])
    pq.write_table(pa.table({"meta": meta, "text": ["a"] * 3}), tmp_path / "in.parquet")
    score_corpus(scorer, tmp_path / "in.parquet", tmp_path / "run", keep_columns=["meta"])
    kept = rows(tmp_path / "run")["meta"].combine_chunks()
    assert kept.field("title").to_pylist() == ["cats", "caf\\xe9", "né!"]
    assert {name: kept.field(name) for name in beside} == beside


def test_nested_times_keep_their_nanoseconds_as_text(scorer, tmp_path):
    meta = pa.array([{"seen": [1]}, None], pa.struct({"seen": pa.list_(pa.timestamp("ns"))}))
    pq.write_table(pa.table({"id": meta, "meta": meta, "text": ["a"] * 2}), tmp_path / "in.parquet")
    score_corpus(scorer, tmp_path / "in.parquet", tmp_path / "out.jsonl", keep_columns=["meta"])
    first, second = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert json.loads(first["id"]) == first["meta"] == {"seen": ["1970-01-01 00:00:00.000000001"]}
    assert (second["id"], second["meta"]) == (None, None)


@pytest.mark.parametrize(
    "name", ["x.txt", "x.csv", "x.json", "x.jsonl.gz", "x.parquet", "x.arrow", "x.warc.wet.gz", "x.zip"]
)
def test_a_git_lfs_pointer_is_named(name, tmp_path):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12345\n"
    with pytest.raises((UnreadableError, InputError), match="Git LFS"):
        read(written(tmp_path / name, pointer))


class SmallMemory(io.BytesIO):
    def write(self, data):
        if self.tell() + len(data) > 100_000:
            raise MemoryError
        return super().write(data)


@pytest.mark.parametrize("suffix", [*WRITERS, "wet"])
def test_a_record_that_does_not_fit_in_memory_fails_alone(suffix, tmp_path, monkeypatch):
    path = save(tmp_path, suffix, ["a", "x" * 1_200_000, "b"])
    monkeypatch.setattr(
        "fastppl.corpus.formats.records.io", SimpleNamespace(**vars(io) | {"BytesIO": SmallMemory})
    )
    assert read(path, split="line") == ["a", None, "b"]
    assert "does not fit in the memory" in read(path, split="line", column="error")[1]
