import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xopen import xopen

from fastppl.corpus import Corpus, Reading, find_inputs
from fastppl.errors import InputError
from fastppl.store import is_run_folder
from helpers import DATA, random_texts, write_jsonl


def corpus(*patterns, format=None, limit=None, **options):
    return Corpus(find_inputs(patterns, format, is_run_folder), Reading(**options), limit)


def read(*patterns, column="text", **options):
    return [value for batch in corpus(*patterns, **options).batches() for value in batch[column].to_pylist()]


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"text": "cut', "not valid JSON"),
        (b'{"body": "x"}', "no field 'text'"),
        (b'{"text": 5}', "a number"),
        (b'{"text": ["x"]}', "an array"),
        (b'{"text": "\\ud83d"}', "surrogate U+D83D"),
        (b'{"text": "\xff"}', "0xFF"),
        (b'"text"', "not a JSON object"),
        (b"[" * 200_000, "nested"),
    ],
    ids=range(8),
)
@pytest.mark.parametrize("place", [0, 1])
def test_a_bad_line_is_an_error_row_among_good_ones(line, words, place, tmp_path):
    lines = [b'{"text": "a"}', b'{"text": "b"}']
    lines.insert(place, line)
    path = written(tmp_path / "x.jsonl", b"\n".join(lines))
    assert [text for text in read(path) if text] == ["a", "b"]
    assert read(path, column="row") == [0, 1, 2]
    assert words in read(path, column="error")[place]


def test_fields_that_are_not_used_do_no_harm(tmp_path):
    metas = ["NaN", '"\\ud83d"', "null", "{}", "9" * 5000]
    path = written(tmp_path / "x.jsonl", "\n".join(f'{{"text": "a", "meta": {each}}}' for each in metas))
    assert read(path) == ["a"] * 5


def test_ids_survive_as_strings(tmp_path):
    ids = ["7", '"007"', '"NA"', "1" * 30, "1.50", "null", '{"a": [1, "b"]}', '"\\ud83d"']
    path = written(tmp_path / "x.jsonl", "\n".join(f'{{"text": "a", "id": {each}}}' for each in ids))
    assert read(path, column="id") == ["7", "007", "NA", "1" * 30, "1.50", None, '{"a": [1, "b"]}', "\\ud83d"]


def test_only_a_line_feed_ends_a_line_and_blank_lines_are_no_rows(tmp_path):
    texts = ["a\u2028b\x85c\fd", "e\r\nf"]
    lines = [json.dumps({"Text": text}, ensure_ascii=False) for text in texts]
    assert read(written(tmp_path / "x.JSONL", f"\ufeff{lines[0]}\r\n \r\n\n{lines[1]}")) == texts


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2", "xz"])
def test_compressed_files_joined_by_cat_give_every_row(suffix, tmp_path):
    with xopen(path := tmp_path / f"x.json.{suffix}", "w", threads=0) as file:
        file.write('{"text": "a"}\n')
    assert read(written(path, path.read_bytes() * 2)) == ["a", "a"]


def test_a_cut_file_is_named_and_the_others_are_read(tmp_path):
    texts = random_texts(3000, 200)
    packed = gzip.compress("".join(json.dumps({"text": text}) + "\n" for text in texts).encode())
    written(tmp_path / "a.jsonl.gz", packed[: len(packed) * 6 // 10])
    pq.write_table(pa.table({"text": texts}), cut := tmp_path / "b.parquet")
    written(cut, cut.read_bytes()[:-100])
    write_jsonl(tmp_path / "c.jsonl", ["last"])
    found = corpus(tmp_path)
    got = [text for batch in found.batches() for text in batch["text"].to_pylist()]
    assert got == [*texts[: len(got) - 1], "last"]
    failures = {each.file: each.last_good_row for each in found.failures}
    assert failures == {"a.jsonl.gz": len(got) - 2, "b.parquet": None}
    assert not found.complete


@pytest.mark.parametrize(
    "kind",
    [pa.string(), pa.large_string(), pa.binary(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())],
)
def test_parquet_text_of_any_type_is_read(kind, tmp_path):
    pq.write_table(
        pa.table({"TEXT": pa.array(["é", None], kind), "id": [1, 2]}), path := tmp_path / "x.parquet"
    )
    assert (read(path), read(path, column="id")) == (["é", None], ["1", "2"])


def test_an_invalid_parquet_value_fails_its_row_alone(tmp_path):
    pq.write_table(
        pa.table({"text": pa.array([b"a", b"\xff"]).view(pa.string())}), path := tmp_path / "x.parquet"
    )
    assert read(path) == ["a", None]
    assert "0xFF" in read(path, column="error")[1]


@pytest.mark.skipif(not DATA.exists(), reason="needs the public data")
def test_wikitext_reads_as_pyarrow_reads_it():
    path = DATA / "wikitext2" / "test.parquet"
    assert read(path) == pq.read_table(path)["text"].to_pylist()


def test_a_wrong_column_fails_at_once_and_lists_the_columns(tmp_path):
    good = write_jsonl(tmp_path / "a.jsonl", ["a"])
    pq.write_table(pa.table({"id": [1], "content": ["a"]}), tmp_path / "b.parquet")
    for wrong in (tmp_path / "b.parquet", write_jsonl(tmp_path / "b.jsonl", [{"id": 1, "content": "a"}])):
        with pytest.raises(InputError, match="no column 'text'; it has id, content"):
            corpus(good, wrong)
        assert read(wrong, text_column="content") == ["a"]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("split", "texts"),
    [("file", ["a\n b\n \n\nc\n"]), ("line", ["a", " b", "c"]), ("paragraph", ["a\n b", "c"])],
)
def test_plain_text_reads_the_same_with_either_line_ending(ending, split, texts, tmp_path):
    assert (
        read(written(tmp_path / "x.txt", "\ufeffa\n b\n \n\nc\n".replace("\n", ending)), split=split) == texts
    )


def test_another_encoding_is_named_and_never_garbled(tmp_path):
    legacy = written(tmp_path / "a.txt", "café".encode("cp1252"))
    assert "--encoding" in read(legacy, column="error")[0]
    assert read(legacy, encoding="cp1252") == ["café"]
    for name, content in (("b.txt", "café"), ("b.jsonl", '{"text": "café"}\n')):
        with pytest.raises(InputError, match="--encoding utf-16"):
            read(wide := written(tmp_path / name, content.encode("utf-16")))
        assert read(wide, encoding="utf-16") == ["café"]


def test_a_record_over_the_limit_is_an_error_row(tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.corpus.records.MAX_DOCUMENT", 30)
    path = write_jsonl(tmp_path / "x.jsonl", ["a", "x" * 100, "b"])
    assert read(path) == ["a", None, "b"]
    for split in ("file", "line", "paragraph"):
        assert any(
            "limit" in (error or "") for error in read(path, format="text", split=split, column="error")
        )


def test_folders_and_globs_give_sorted_names_below_their_root(tmp_path):
    for name in ("b.jsonl", "a/z.jsonl", ".hidden/x.jsonl", "run/_run.json", "README.md", "picture.png"):
        write_jsonl(tmp_path / "d[1]" / name, ["x"])
    folder = tmp_path / "d[1]"
    for patterns in (
        [folder],
        [folder / "**" / "*.json*"],
        [folder / "b.jsonl", folder / "a", folder / "b.jsonl"],
    ):
        assert read(*patterns, column="file") == ["a/z.jsonl", "b.jsonl"]
    with pytest.raises(InputError, match="No file matches"):
        read(folder / "*.parquet")
    with pytest.raises(InputError, match="--format"):
        read(folder / "picture.png")


@pytest.mark.parametrize(
    ("limit", "texts", "complete"), [(2, "ab", False), (3, "abc", False), (4, "abcd", True)]
)
def test_the_limit_counts_over_all_files(limit, texts, complete, tmp_path):
    found = corpus(
        write_jsonl(tmp_path / "1.jsonl", "ab"), write_jsonl(tmp_path / "2.jsonl", "cd"), limit=limit
    )
    assert "".join(text for batch in found.batches() for text in batch["text"].to_pylist()) == texts
    assert found.complete == complete


def test_links_and_leftovers_neither_double_nor_lose_a_file(tmp_path):
    for name in ("v1/a.jsonl", "_temporary/a.jsonl", "LICENSE.txt"):
        write_jsonl(tmp_path / name, ["x"])
    (tmp_path / "v2").symlink_to("v1")
    assert read(tmp_path, column="file") == ["v1/a.jsonl"]
    (tmp_path / "v1" / "b.jsonl").symlink_to("gone")
    for pattern in (tmp_path, tmp_path / "v1" / "*.jsonl"):
        with pytest.raises(InputError, match="broken link"):
            read(pattern)
