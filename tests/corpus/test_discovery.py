import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastppl.errors import InputError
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
