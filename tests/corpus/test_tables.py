import datetime
import gzip
import io
import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from fastppl import score_corpus
from fastppl.corpus.checksums import ChecksumTotals
from fastppl.corpus.copying import copy_records
from fastppl.corpus.copying.copies import Copies
from fastppl.corpus.documents import document_schema
from fastppl.corpus.inputs.discovery import find_inputs
from fastppl.corpus.inputs.input import Input
from fastppl.corpus.io.errors import UnreadableError
from fastppl.corpus.reader import read_chunks
from fastppl.errors import InputError
from fastppl.options import ReadingOptions
from helpers import DATA, documents, read, write_jsonl, written


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 2)


@pytest.fixture(params=["parquet", "arrow", "feather"])
def save(request, tmp_path):
    write = {"parquet": pq.write_table, "arrow": write_stream, "feather": pyarrow.feather.write_feather}

    def save(columns, name="x"):
        write[request.param](pa.table(columns), str(path := tmp_path / f"{name}.{request.param}"))
        return path

    return save


@pytest.mark.parametrize(
    "kind",
    [pa.string(), pa.large_string(), pa.binary(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())],
    ids=str,
)
def test_text_of_any_type_is_read_as_it_is(kind, save):
    path = save({"TEXT": pa.array(["é\r\n", None, ""], kind), "id": [1, 2, None]})
    assert (read(path), read(path, column="id")) == (["é\r\n", None, ""], ["1", "2", None])


def test_an_invalid_value_fails_its_row_alone(save):
    column = pa.array([b"a", b"\xff"]).view(pa.string())
    found = documents(save({"text": column, "id": column, "note": column}), keep_columns="note")
    assert found.select(["text", "id", "input.note"]).to_pylist()[1] == {
        "text": None,
        "id": "\\xff",
        "input.note": "\\xff",
    }
    assert (found["text"][0].as_py(), "0xFF" in found["error"][1].as_py()) == ("a", True)


def test_dotted_paths_reach_into_structs_lists_and_maps(save):
    tags = pa.array([[("lang", "en")], [], None], pa.map_(pa.string(), pa.string()))
    path = save({"doc": [{"turns": [{"say": "a"}], "n": 1}, {"turns": [], "n": 2}, None], "tags": tags})
    found = documents(path, text_column="doc.turns.0.say", keep_columns="doc.n,tags.lang")
    assert found.select(["text", "input.doc.n", "input.tags.lang"]).to_pydict() == {
        "text": ["a", None, None],
        "input.doc.n": [1, 2, None],
        "input.tags.lang": ["en", None, None],
    }
    with pytest.raises(InputError, match=r"it has doc\.turns, doc\.n, tags"):
        read(path)
    with pytest.raises(InputError, match=r"int64 in column 'doc\.n'"):
        read(path, text_column="doc.n")


def test_kept_columns_keep_their_type_or_are_strings_where_files_disagree(save, tmp_path):
    day = datetime.date(2024, 5, 3)
    save({"text": ["a"], "n": pa.array([1], pa.int8()), "day": [day], "list": [[1, 2]]}, "a")
    save({"text": ["b"], "n": [300], "day": [None]}, "b")
    kept = ["input.n", "input.day", "input.list"]
    found = documents(tmp_path, keep_columns="n,day,list").select(kept)
    assert list(found.to_pydict().values()) == [[1, 300], [day, None], [[1, 2], None]]
    write_jsonl(tmp_path / "c.jsonl", [{"text": "c", "n": 2.5, "day": "never", "list": [3]}])
    found = documents(tmp_path, keep_columns="n,day,list").select(kept)
    assert list(found.to_pydict().values()) == [
        ["1", "300", "2.5"],
        ["2024-05-03", None, "never"],
        ["[1, 2]", None, "[3]"],
    ]


def test_a_cut_file_is_damage(save):
    path = save({"text": [str(row) * 50 for row in range(100)]})
    with pytest.raises(UnreadableError):
        read(written(path, path.read_bytes()[:-30]))


@pytest.fixture
def damaged_group(tmp_path):
    """Three groups of 3,000 rows, with zeros over the last page of the second."""
    texts, path = [f"{row:05}" for row in range(9000)], tmp_path / "x.parquet"
    layout = {"row_group_size": 3000, "data_page_size": 1, "use_dictionary": False}
    pq.write_table(pa.table({"text": texts}), path, write_page_checksum=True, **layout)
    data, end = path.read_bytes(), pq.read_metadata(path).row_group(2).column(0).data_page_offset
    return written(path, data[: end - 100] + bytes(100) + data[end:]), texts


def test_a_damaged_row_group_fails_its_remaining_rows_and_no_others(damaged_group, scorer):
    path, texts = damaged_group
    assert read(path) == [*texts[:5048], *[None] * 952, *texts[6000:]]
    summary = score_corpus(scorer, path, max_bytes=1)
    assert (summary.documents, summary.failed, summary.complete) == (9000, 952, True)
    assert "row group 1 is damaged" in read(path, column="error")[5999]


def test_the_rows_around_a_damaged_group_can_be_copied(damaged_group):
    path, texts = damaged_group
    (source,) = find_inputs([path], None, lambda _: False)
    targets = np.array([-1 if text is None else 0 for text in read(path)])
    out = io.BytesIO()
    found = copy_records(source, ReadingOptions(), Copies([out], targets), document_schema({}))
    expected = ChecksumTotals()
    for batch in documents(path).to_batches():
        expected.add(batch)
    assert found == expected
    assert pq.read_table(out)["text"].to_pylist() == [*texts[:5048], *texts[6000:]]


def test_a_read_that_fails_is_not_taken_for_a_damaged_group(damaged_group):
    class Dropped(io.BytesIO):
        def read(self, size):
            if self.tell() == 4:  # The first page.
                raise OSError("the connection dropped")
            return super().read(size)

    data = damaged_group[0].read_bytes()
    source = Input("x", "x", "parquet", len(data), lambda _: Dropped(data))
    with pytest.raises(UnreadableError, match=r"^the connection dropped"):
        next(read_chunks(source, ReadingOptions(), document_schema({})))


@pytest.mark.parametrize("column", [["abc", "de"], [[1, 1, 1], [1, 1]], [{"a": "abc"}, {"a": "de"}]], ids=str)
def test_damaged_offsets_in_an_arrow_column_are_not_followed(column, tmp_path):
    write_stream(pa.table({"text": ["a", "b"], "id": column}), str(path := tmp_path / "x.arrow"))
    good, bad = (np.array([0, middle, 5], np.int32).tobytes() for middle in (3, 1 << 30))
    with pytest.raises(UnreadableError, match=r"(?i)offset"):
        read(written(path, path.read_bytes().replace(good, bad)))


def test_a_compressed_arrow_stream_is_read(tmp_path):
    write_stream(pa.table({"text": list("abc")}), str(plain := tmp_path / "x"))
    assert read(written(tmp_path / "x.arrow.gz", gzip.compress(plain.read_bytes()))) == list("abc")


def test_a_saved_data_set_gives_its_listed_files_and_not_their_caches(tmp_path):
    for split in ("test", "train"):
        state = {"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}
        written(tmp_path / split / "state.json", json.dumps(state, indent=2))
        written(tmp_path / split / "dataset_info.json", "{}")
        for name in ("data-00000-of-00001.arrow", "cache-1f.arrow"):
            write_stream(pa.table({"text": [split]}), str(tmp_path / split / name))
    written(tmp_path / "dataset_dict.json", '{"splits": ["train", "test"]}')
    assert read(tmp_path) == read(tmp_path / "*" / "*") == ["test", "train"]
    (tmp_path / "test" / "data-00000-of-00001.arrow").unlink()
    with pytest.raises(InputError, match="missing"):
        read(tmp_path)


@pytest.mark.skipif(not DATA.exists(), reason="needs the public data")
@pytest.mark.parametrize("path", sorted(DATA.glob("**/*.parquet")), ids=lambda path: path.stem)
def test_public_files_read_as_pyarrow_reads_them(path):
    table = pq.read_table(path)
    names = [field.name for field in table.schema if field.type in (pa.string(), pa.binary())]
    assert names
    for name in names:
        found = documents(path, text_column=name, keep_columns=table.column_names)
        assert found["text"].to_pylist() == table[name].cast(pa.string()).to_pylist()
        assert all(found[f"input.{name}"] == table[name] for name in table.column_names if name != "id")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_arrow_stream_cut_between_batches_is_a_cut_file(pack, scorer, tmp_path):
    batch = pa.record_batch({"text": ["a", "b"]})
    with pa.ipc.new_stream(out := pa.BufferOutputStream(), batch.schema) as writer:
        writer.write_batch(batch)
        cut = out.tell()
        writer.write_batch(batch)
    summary = score_corpus(scorer, written(tmp_path / "x.arrow", pack(out.getvalue().to_pybytes()[:cut])))
    assert (summary.documents, summary.complete) == (2, False)
    assert "cut short" in str(summary.failed_files[0])


@pytest.mark.parametrize("new_writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("large_batch", [1000, 1 << 30])
def test_an_arrow_file_cut_while_it_is_read_gives_its_rows_so_far(
    new_writer, large_batch, tmp_path, monkeypatch
):
    monkeypatch.setattr("fastppl.corpus.formats.arrow._LARGE_BATCH_BYTES", large_batch)
    batch = pa.record_batch({"text": [f"{row:100}" for row in range(3000)]})
    path = tmp_path / "x.arrow"
    with new_writer(str(path), batch.schema) as writer:
        writer.write_table(pa.Table.from_batches([batch] * 2))
    (source,) = find_inputs([path], None, lambda _: False)
    texts = []
    with pytest.raises(UnreadableError):
        for chunk in read_chunks(source, ReadingOptions(), document_schema({})):
            os.truncate(path, 100)
            texts += chunk.documents(np.array(chunk.rows))["text"].to_pylist()
    assert texts == batch["text"].to_pylist()
