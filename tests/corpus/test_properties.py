"""Seeded round trips of awkward texts, and seeded damage. FUZZ_ROUNDS=5000 makes a wide run."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
import sys
from itertools import accumulate, compress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastppl.corpus.checksums import ChecksumTotals
from fastppl.corpus.copying import copy_records, require_room_for_scores
from fastppl.corpus.copying.copies import AddedScores, Copies
from fastppl.corpus.documents import document_schema
from fastppl.corpus.formats.json import JSONL
from fastppl.corpus.inputs.input import Input
from fastppl.corpus.io.errors import CorruptDataError, UnreadableError
from fastppl.corpus.reader import read_chunks
from fastppl.errors import InputError
from fastppl.options import ReadingOptions

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 60))
AWKWARD = [*"ab \t\n\r,;|\"'\\{}[]:é東😀\0\f\x1c\x85\u2028\ufeff\uffff", "\r\n", "text", "id", "WARC/1.0\r\n"]
INSERTED = [b'"', b"\n", b"\r", b"\0", b"\xef\xbb\xbf", b"\xff\xfe", b"\\", b",", b"\t", b"]", b"{"]
# A reader's own slip would be wrapped like damage, with words that tell the user nothing.
SLIPS = (AssertionError, AttributeError, LookupError, RuntimeError, StopIteration, TypeError, csv.Error)


def awkward_texts(choice):
    return ["".join(choice.choices(AWKWARD, k=choice.randrange(7))) for _ in range(choice.randrange(1, 9))]


def as_jsonl(texts, choice):
    ending, escapes = choice.choice(["\n", "\r\n"]), choice.random() < 0.5
    return ["", *(json.dumps({"text": text}, ensure_ascii=escapes) + ending for text in texts)]


def as_array(texts, choice):
    indent = choice.choice([None, 1])
    elements = [json.dumps({"text": text}, ensure_ascii=False, indent=indent) for text in texts]
    return ["[", *(element + "," for element in elements[:-1]), elements[-1] + "]"]


def as_objects(texts, _):
    return ["", *(json.dumps({"text": text}, indent=2) + "\n" for text in texts)]


def as_table(texts, choice, delimiters=",;|"):
    names = choice.choice([["text"], ["id", "text"], ["text", "id"], ["n", "text", "id"]])
    delimiter, quoting = choice.choice(delimiters), choice.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    rows = [[text if name == "text" else number for name in names] for number, text in enumerate(texts)]
    parts = []
    for row in [names, *rows]:
        csv.writer(out := io.StringIO(), delimiter=delimiter, quoting=quoting).writerow(row)
        parts.append(out.getvalue())
    return parts


def as_wet(texts, _):
    head = "WARC/1.0\r\nWARC-Type: {}\r\nContent-Length: {}\r\n\r\n{}\r\n\r\n"
    pages = [head.format("conversion", len(text.encode()), text) for text in texts]
    return [head.format("warcinfo", 2, "hi"), *pages]


def as_lines(texts, choice):
    ending = choice.choice(["\n", "\r\n", "\r"])
    return ["", *(text + ending for text in texts)]


# Each gives what comes before the records, and then each record.
WRITERS = {
    "jsonl": ("jsonl", as_jsonl),
    "json-lines": ("json", as_jsonl),
    "json-array": ("json", as_array),
    "json-objects": ("json", as_objects),
    "csv": ("csv", as_table),
    "tsv": ("tsv", lambda texts, choice: as_table(texts, choice, "\t")),
    "wet": ("wet", as_wet),
    "text": ("text", as_lines),
}


PACKERS = {
    "gz": lambda data: gzip.compress(data, mtime=0),
    "bz2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1}),
}


def source(format, data):
    return Input("x", "x", format, len(data), lambda _: io.BytesIO(data))


def outcome(format, data, **options):
    """The texts, with None for a failed row, and what ended the file early."""
    texts = []
    try:
        for chunk in read_chunks(
            source(format, data), ReadingOptions(split="line", **options), document_schema({})
        ):
            if chunk.rows:
                texts += chunk.documents(np.array(chunk.rows))["text"].to_pylist()
    except UnreadableError as damage:
        assert not isinstance(damage.__context__, SLIPS), data
        assert str(damage).isprintable(), data
        return texts, damage
    return texts, None


def damaged(data, choice):
    """The data with one fault, and where that is."""
    offset = choice.randrange(len(data))
    flipped = bytes([data[offset] ^ 1 << choice.randrange(8)])
    ends = [b"", flipped + data[offset + 1 :], data[offset + 1 :], choice.choice(INSERTED) + data[offset:]]
    return data[:offset] + choice.choice(ends), offset


def checksums(format, data, reading):
    totals = ChecksumTotals()
    for chunk in read_chunks(source(format, data), reading, document_schema({})):
        if chunk.rows:
            totals.add(chunk.documents(np.array(chunk.rows)))
    return totals


def rounds():
    return map(random.Random, range(ROUNDS))


@pytest.mark.parametrize("kind", WRITERS)
def test_awkward_texts_are_read_back_and_copied_exactly(kind):
    format, write = WRITERS[kind]
    for choice in rounds():
        texts, encoding = awkward_texts(choice), choice.choice(["utf-8", "utf-8-sig", "utf-16"])
        if format == "text":
            texts = ["x" + text.translate(dict.fromkeys(b"\0\r\n")) for text in texts]
        if format in ("csv", "tsv"):  # Alone in its row, white space is a blank line, and "text" a header.
            texts = [
                text + "x" * (text.isspace() or text in ("\ufeff", "text", "\ufefftext")) for text in texts
            ]
        data = "".join(write(texts, choice)).encode("utf-8" if format == "wet" else encoding)
        options = {}
        if "--quoting" in str(outcome(format, data)[1]):
            options = {"quoting": "csv"}
        assert outcome(format, data, **options) == (texts, None), data
        targets = np.array([choice.randrange(-1, 2) for _ in texts])
        outs = io.BytesIO(), io.BytesIO()
        reading = ReadingOptions(split="line", **options)
        schema = choice.choice([None, document_schema({})])
        found = copy_records(source(format, data), reading, Copies(outs, targets), schema)
        assert found == (checksums(format, data, reading) if schema else ChecksumTotals(len(texts))), data
        for number, out in enumerate(outs):
            kept = [text for text, target in zip(texts, targets, strict=True) if target == number]
            assert outcome(format, out.getvalue(), quoting="csv") == (kept, None), data


def test_lines_are_copied_alike_in_bulk_and_one_by_one(monkeypatch):
    monkeypatch.setattr("fastppl.corpus.formats.records.MAX_RECORD_BYTES", 40)
    pieces = [
        b'{"text": "a"}',
        b"\n",
        b"\n",
        b"\n{",
        b"\r",
        b"\r\n",
        b" ",
        b"\xef\xbb\xbf",
        b"\xc3\xa9",
        b"x" * 30,
    ]
    for choice in rounds():
        monkeypatch.setattr("fastppl.corpus.io.text_stream._LARGE_READ_BYTES", choice.randrange(1, 40))
        monkeypatch.setattr("fastppl.corpus.copying.json._THREADED_BYTES", choice.randrange(1000))
        data = b'{"text": ""}' + b"".join(choice.choices(pieces, k=40))
        raws = list(JSONL.raw_records(io.BytesIO(data), ReadingOptions()))
        targets = np.array([choice.randrange(-1, 1) if isinstance(raw, bytes) else -1 for raw in raws])
        out = io.BytesIO()
        assert copy_records(source("jsonl", data), ReadingOptions(), Copies([out], targets)).rows == len(raws)
        assert out.getvalue() == b"".join(compress(raws, targets == 0)), data


@pytest.mark.parametrize("kind", [kind for kind in WRITERS if kind not in ("wet", "text")])
def test_awkward_records_gain_their_scores_once(kind):
    format, write = WRITERS[kind]
    names = ["fastppl_tokens", "fastppl_x"]
    for choice in rounds():
        texts = [text + "x" for text in awkward_texts(choice)]
        data = "".join(write(texts, choice)).encode(choice.choice(["utf-8", "utf-16"]))
        reading = ReadingOptions(quoting="csv")
        try:
            require_room_for_scores(source(format, data), reading, names)
        except InputError as error:
            assert "one column" in str(error)
            continue
        for first in (7, 1):
            scores = pa.record_batch([first + np.arange(len(texts)), [0.5] * len(texts)], names)
            added = AddedScores(scores.schema, lambda start, stop, scores=scores: scores[start:stop])
            out = io.BytesIO()
            copy_records(source(format, data), reading, Copies([out], np.zeros(len(texts), int), added))
            data = out.getvalue()
        assert outcome(format, data, quoting="csv") == (texts, None), data
        numbers = [str(1 + row) for row in range(len(texts))]
        assert data.decode("utf-16" if data[:1] == b"\xff" else "utf-8").count("0.5") == len(texts)
        reading = ReadingOptions(quoting="csv", keep_columns=names)
        chunks = read_chunks(
            source(format, data), reading, document_schema(dict.fromkeys(names, pa.string()))
        )
        assert next(chunks).documents(np.arange(len(texts)))["input.fastppl_tokens"].to_pylist() == numbers


@pytest.mark.parametrize("kind", WRITERS)
def test_damage_spares_the_records_before_it_and_hides_no_other(kind, capfd):
    format, write = WRITERS[kind]
    for choice in rounds():
        fillers = ["", " é", ', "so"', "\n]"][: 3 if format == "text" else 4]
        texts = [f"record {row}{choice.choice(fillers)}" for row in range(8)]
        parts = [part.encode() for part in write(texts, choice)]
        data, offset = damaged(whole := b"".join(parts), choice)
        found, damage = outcome(format, data)
        if "--quoting" in str(damage):
            found, damage = outcome(format, data, quoting="csv")
        if format == "text" and b"\0" in data:
            assert "NUL" in str(damage), data
            continue
        before = max(sum(end <= offset for end in accumulate(map(len, parts))) - 1, 0)
        assert found[:before] == texts[:before], data
        if damage is None and None not in found and not whole.startswith(data):
            # A fault may change its record or join it to the next, and leave a valid file.
            joined = format in ("csv", "tsv", "text")
            assert len(found) >= len(texts) - joined, data
            assert len(set(texts) - set(found)) <= 1 + joined or offset < len(parts[0]), data
            assert format != "wet" or sum(map(len, found)) >= sum(map(len, texts)) - 1, data
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", PACKERS)
def test_damaged_compression_never_passes_in_silence(kind):
    texts = [f"record {row}" for row in range(20)]
    lines = [line.encode() for line in as_jsonl(texts, random.Random(0))]
    first, second = PACKERS[kind](b"".join(lines[:11])), PACKERS[kind](b"".join(lines[11:]))
    for choice in rounds():
        data, offset = damaged(first + second, choice)
        found, damage = outcome("jsonl", data)
        if data != first and data:
            assert damage or found == texts, data
        if offset >= len(first):
            assert found[:10] == texts[:10], data
        if not isinstance(damage, CorruptDataError):
            assert found == texts[: len(found)], data


def test_damaged_parquet_keeps_each_row_in_its_place():
    texts = [f"record {row}" for row in range(30)]
    table = pa.table({"text": texts})
    pq.write_table(table, out := io.BytesIO(), row_group_size=10, write_page_checksum=True)
    for choice in rounds():
        data, _ = damaged(out.getvalue(), choice)
        found, damage = outcome("parquet", data)
        assert damage or len(found) == len(texts), data
        assert all(got in (text, None) for got, text in zip(found, texts, strict=False)), data
