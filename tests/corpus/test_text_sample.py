import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather
from xopen import xopen

from fastppl.corpus.inputs.discovery import find_inputs
from fastppl.corpus.text_sample import sample_corpus
from fastppl.options import ReadingOptions
from helpers import write_jsonl

RANDOM = np.random.default_rng(0)
TEXTS = [f"{index:05} {RANDOM.bytes(RANDOM.integers(20, 150)).hex()}" for index in range(40_000)]


@pytest.fixture(autouse=True)
def small_places(monkeypatch):
    monkeypatch.setattr(sys.modules[sample_corpus.__module__], "BYTES_PER_PLACE", 50_000)
    monkeypatch.setattr("fastppl.corpus.formats.records.CHUNK_ROWS", 256)


def sample_of(path, limit=None, **options):
    return sample_corpus(find_inputs([path], None, lambda _: False), ReadingOptions(**options), limit)


def tenths(found):
    return {int(text[:5]) * 10 // len(TEXTS) for text in found.texts}


def write(path, lines):
    with xopen(path, "w", threads=0) as file:
        file.writelines(line + "\n" for line in lines)
    return path


def test_a_large_file_is_sampled_from_end_to_end(tmp_path):
    pq.write_table(pa.table({"text": TEXTS}), tmp_path / "x.parquet", row_group_size=500)
    pq.write_table(pa.table({"text": TEXTS}), tmp_path / "one-group.parquet")
    feather.write_feather(pa.table({"text": TEXTS}), tmp_path / "x.arrow")
    for path in (
        write_jsonl(tmp_path / "x.jsonl", TEXTS),
        write(tmp_path / "x.jsonl.gz", [json.dumps({"text": text}) for text in TEXTS]),
        write(tmp_path / "x.json", [json.dumps([{"text": text} for text in TEXTS])]),
        write(tmp_path / "x.csv", ["text", *TEXTS]),
        tmp_path / "x.parquet",
        tmp_path / "one-group.parquet",
        tmp_path / "x.arrow",
        write(tmp_path / "x.txt", TEXTS),
    ):
        found = sample_of(path, split="line")
        assert tenths(found) == set(range(10))
        assert set(found.texts) <= set(TEXTS)
        assert found.text_bytes == pytest.approx(sum(map(len, TEXTS)), rel=0.03)


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.zst"])
def test_files_that_are_in_the_same_order_are_not_all_sampled_at_their_start(suffix, tmp_path):
    for number in range(40):
        write(tmp_path / f"{number:02}.{suffix}", [json.dumps({"text": text}) for text in TEXTS[number::40]])
    assert tenths(sample_of(tmp_path)) == set(range(10))


def test_many_files_are_sampled_from_first_to_last(tmp_path):
    for start in range(0, len(TEXTS), 400):
        write_jsonl(tmp_path / f"{start:05}.jsonl", TEXTS[start : start + 400])
    found = sample_of(tmp_path)
    assert tenths(found) == set(range(10))
    assert found.text_bytes == pytest.approx(sum(map(len, TEXTS)), rel=0.03)


@pytest.mark.parametrize("name", ["x.jsonl.gz", "x.jsonl.zst", "x.txt.gz"])
def test_the_text_in_a_large_compressed_file_is_estimated_from_its_start(name, tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules[sample_corpus.__module__], "SAMPLE_READ_BYTES", 2_000_000)
    lines = TEXTS if "txt" in name else [json.dumps({"text": text, "meta": "x" * 90}) for text in TEXTS]
    assert sample_of(write(tmp_path / name, lines)).text_bytes == pytest.approx(
        sum(map(len, TEXTS)), rel=0.08
    )


def test_only_the_rows_within_the_limit_are_sampled(tmp_path):
    assert tenths(sample_of(write_jsonl(tmp_path / "x.jsonl", TEXTS), limit=8000)) == {0, 1}


def test_records_larger_than_a_place_are_still_sampled(tmp_path):
    books = [" ".join(TEXTS[start : start + 1000]) for start in range(0, len(TEXTS), 1000)]
    for index, book in enumerate(books):
        write(tmp_path / f"{index:02}.jsonl.gz", [json.dumps({"text": book})])
    found = sample_of(tmp_path)
    assert tenths(found) == set(range(10))
    assert found.text_bytes == pytest.approx(sum(map(len, books)), rel=0.03)


def test_zstd_that_begins_with_a_skippable_frame_is_sampled(tmp_path):
    path = write(tmp_path / "x.jsonl.zst", [json.dumps({"text": text}) for text in TEXTS])
    path.write_bytes(bytes.fromhex("502a4d18 04000000 00000000") + path.read_bytes())
    assert sample_of(path).text_bytes == pytest.approx(sum(map(len, TEXTS)), rel=0.08)


def test_the_sample_is_empty_only_if_the_input_is(tmp_path):
    rows = [json.dumps({"text": "", "meta": text}) for text in TEXTS]
    assert sample_of(write(tmp_path / "x.jsonl.gz", [*rows, '{"text": "at last"}'])).texts == ["at last"]
