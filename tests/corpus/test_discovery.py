import gzip
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastppl import score_corpus
from fastppl.corpus.inputs.discovery import find_inputs
from fastppl.errors import InputError, UsageError
from helpers import read, write_jsonl, written


def test_folders_and_globs_give_sorted_names_below_their_root(tmp_path):
    for name in ("b.jsonl", "a/z.jsonl", ".hidden/x.jsonl", "run/_run.json", "README.md", "load.py", "a.png"):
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
        read(folder / "a.png")


def test_a_source_tree_gives_its_code(tmp_path):
    names = ["README.md", "pkg/__init__.py", "pkg/_vendor/a.c"]
    for name in (*names, "pkg/__pycache__/a.pyc"):
        written(tmp_path / name, "x")
    assert read(tmp_path, column="file") == read(tmp_path, format="text", column="file") == names


def test_links_and_leftovers_neither_double_nor_lose_a_file(tmp_path):
    for name in ("v1/a.jsonl", "_temporary/a.jsonl", "_SUCCESS", "LICENSE.txt"):
        write_jsonl(tmp_path / name, ["x"])
    (tmp_path / "v2").symlink_to("v1")
    assert read(tmp_path, column="file") == read(tmp_path, format="jsonl", column="file") == ["v1/a.jsonl"]
    (tmp_path / "v1" / "b.jsonl").symlink_to("gone")
    for pattern in (tmp_path, tmp_path / "v1" / "*.jsonl"):
        with pytest.raises(InputError, match="broken link"):
            read(pattern)


def test_a_url_names_a_file_a_folder_or_a_glob(tmp_path):
    memory = fsspec.filesystem("memory")
    memory.pipe({"/d/a/x.jsonl": b'{"text": "a"}', "/d/.b.jsonl": b"", "/d/README.md": b""})
    with memory.open("/d/b.parquet", "wb") as file:
        pq.write_table(pa.table({"text": ["b"]}), file)
    assert read("memory://d", column="file") == ["a/x.jsonl", "b.parquet"]
    assert read("memory://d/**/*.jsonl") == read("memory://d/a/x.jsonl") == ["a"]
    assert sorted(read("memory://d/b.parquet", write_jsonl(tmp_path / "c.jsonl", ["c"]))) == ["b", "c"]
    for missing in ("memory://d/none.jsonl", "memory://d/*.csv"):
        with pytest.raises(InputError, match="No file matches"):
            read(missing)
    with pytest.raises(InputError, match="could not be listed") as error:
        read("nosuch://me:secret@place/x.jsonl")
    assert "secret" not in str(error.value)


def test_a_wildcard_takes_no_leftovers_unless_it_spells_them(tmp_path):
    for name in ("a.jsonl", "b.jsonl", "_temporary/a.jsonl", "_temporary/b.jsonl", "_SUCCESS", "README.md"):
        written(tmp_path / name, '{"text": "a"}')
    for pattern in ("*", "**/*.jsonl"):
        assert read(tmp_path / pattern, column="file") == ["a.jsonl", "b.jsonl"]
    assert read(tmp_path / "_temp*" / "*", column="file") == ["_temporary/a.jsonl", "_temporary/b.jsonl"]


@contextmanager
def unprivileged():
    """root may read any folder."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("pattern", ["", "**/*.jsonl", "*/*.jsonl", "*/x.jsonl", "**"])
@pytest.mark.parametrize("mode", [0o000, 0o444])
def test_a_folder_that_may_not_be_read_is_an_error(pattern, mode):
    with tempfile.TemporaryDirectory() as name:  # Only its owner may enter pytest's own folder.
        folder = Path(name)
        folder.chmod(0o755)
        for below in ("open", "closed"):
            write_jsonl(folder / below / "x.jsonl", ["x"])
        (folder / "closed").chmod(mode)
        with pytest.raises(PermissionError, match="closed"), unprivileged():
            find_inputs([folder / pattern], None, lambda _: False)


@pytest.mark.parametrize("pattern", ["", "**/*.jsonl"])
def test_links_in_circles_give_each_file_once(pattern, tmp_path):
    names = [f"{letter}/x.jsonl" for letter in "abcdefghijkl"]
    for name in names:
        write_jsonl(tmp_path / name, [name])
    for name in names:
        (tmp_path / name).with_name("up").symlink_to("..")
        for other in names:
            (tmp_path / name).with_name(f"to-{other[0]}").symlink_to(f"../{other[0]}")
    (tmp_path / "_latest").symlink_to("l")
    assert sorted(read(tmp_path / pattern)) == names


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("da_sha256.txt", "00  a.jsonl\n"),
        ("MD5SUMS.txt", "anything"),
        ("manifest.txt", f"a.jsonl\t12\t{'ab' * 20}\n"),
        ("CHANGELOG.md", "v2"),
    ],
)
def test_checksums_and_notes_beside_records_are_no_documents(name, content, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", ["a"])
    written(tmp_path / name, content)
    assert read(tmp_path) == read(tmp_path / "*") == ["a"]
    assert read(tmp_path / name) == [content]


def test_among_plain_text_only_a_real_list_of_checksums_is_passed_over(tmp_path):
    written(tmp_path / "md5.txt", "MD5 is a hash function.")
    written(tmp_path / "SHA256SUMS.txt", f"{'ab' * 32}  md5.txt\n")
    assert read(tmp_path, column="file") == ["md5.txt"]


def test_files_without_an_extension_ask_for_the_format_even_beside_a_readme(tmp_path):
    write_jsonl(tmp_path / "AA" / "wiki_00", ["a"])
    for _ in range(2):
        with pytest.raises(InputError, match=r"wiki_00.*--format"):
            read(tmp_path)
        written(tmp_path / "README.md", "Articles.")
    assert read(tmp_path, format="jsonl") == ["a"]


def test_a_file_beside_its_compressed_copy_stops_the_run(scorer, tmp_path):
    plain = write_jsonl(tmp_path / "d" / "a.jsonl", ["a", "b"])
    packed = written(plain.with_suffix(".jsonl.gz"), gzip.compress(plain.read_bytes()))
    with pytest.raises(InputError, match=r"a\.jsonl\.gz is a copy of .*a\.jsonl,"):
        score_corpus(scorer, plain.parent, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    written(packed, gzip.compress(b'{"text": "other"}'))
    assert score_corpus(scorer, plain.parent).documents == 3


@pytest.mark.parametrize(
    "name",
    [
        "Salesforce/wikitext",
        "datasets/Salesforce/wikitext",
        "https://huggingface.co/datasets/Salesforce/wikitext/tree/main",
    ],
)
def test_the_name_of_a_hub_data_set_is_told_its_url(name):
    with pytest.raises(InputError, match="hf://datasets/Salesforce/wikitext,"):
        read(name)


@pytest.mark.parametrize("inputs", [pa.table({"text": ["a"]}), {"text": ["a"]}, [{"text": "a"}], None, b"a"])
def test_inputs_that_are_no_paths_are_told_how_to_score_texts(inputs, scorer):
    with pytest.raises(UsageError, match=r"paths, globs or URLs.*\.score\(texts\)"):
        score_corpus(scorer, inputs)


@pytest.mark.parametrize("text", ["The river rose after the storm.", "word " * 100])
def test_a_text_in_place_of_a_path_is_told_its_option(text):
    with pytest.raises(InputError, match="--text"):
        read(text)


def test_an_empty_name_is_not_the_working_folder():
    with pytest.raises(UsageError, match="empty"):
        read("")


@pytest.mark.parametrize("signature", ["SECRET", "SECRET" * 60])
def test_the_query_of_a_url_that_is_not_understood_is_not_shown(signature):
    with pytest.raises(InputError, match="No file matches") as refusal:
        find_inputs([f"cache::http://127.0.0.1/a.jsonl?s={signature}"], None, lambda _: False)
    assert "SECRET" not in str(refusal.value)
