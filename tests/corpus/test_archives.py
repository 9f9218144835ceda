"""A zip archive is read as a folder is. A tar archive is named."""

import io
import json
import shutil
import tarfile
import zipfile

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from fastppl import score_corpus
from fastppl.cli import fastppl
from fastppl.corpus.inputs.discovery import find_inputs
from fastppl.corpus.inputs.duplicates import refuse_duplicate_files
from fastppl.corpus.io.errors import UnreadableError
from fastppl.errors import InputError, OutputError
from helpers import assert_same_rows, read, write_jsonl, written


def zipped(path, members, compression=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def parquet(texts):
    pq.write_table(pa.table({"text": texts}), out := io.BytesIO(), row_group_size=1)
    return out.getvalue()


MEMBERS = {
    "a [1].csv": "id,text\n1,one\n",
    "sub/": "",
    "./sub/b.parquet": parquet(["two", "three"]),
    "sub\\c.jsonl": '{"text": "four"}',
    "README.md": "Notes.",
    "__MACOSX/._a.csv": "\0",
    ".hidden.txt": "x",
}
TEXTS = ["one", "two", "three", "four"]


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_gives_the_files_that_its_folder_would(compression, tmp_path):
    path = zipped(tmp_path / "x.ZIP", MEMBERS, compression)
    assert read(path) == read(tmp_path) == read(tmp_path / "*") == TEXTS
    assert read(path, column="file")[:2] == ["x.ZIP/a [1].csv", "x.ZIP/sub/b.parquet"]


def test_a_path_leads_into_an_archive_here_or_at_a_url(tmp_path):
    path = zipped(tmp_path / "x.zip", MEMBERS)
    fsspec.filesystem("memory").pipe("/archives/x.zip", path.read_bytes())
    for archive in (path, "memory://archives/x.zip"):
        assert read(archive) == TEXTS
        assert read(f"{archive}/a [1].csv") == ["one"]
        assert read(f"{archive}/sub") == TEXTS[1:]
        assert read(f"{archive}/**/*.jsonl") == ["four"]
        with pytest.raises(InputError, match="No file matches"):
            read(f"{archive}/none.csv")


def test_a_run_over_an_archive_resumes_in_shards_and_answers_questions(scorer, tmp_path):
    records = [{"text": "x" * (row + 1), "kind": f"k{row % 2}"} for row in range(20)]
    members = {f"{name}.jsonl": "\n".join(map(json.dumps, records)) for name in "ab"}
    data, run = tmp_path / "data", tmp_path / "run"
    zipped(data / "x.zip", members)
    score_corpus(scorer, data, tmp_path / "whole")
    score_corpus(scorer, data, run, limit=5)
    assert not score_corpus(scorer, data, run, shard="0/2").complete
    assert score_corpus(scorer, data, run, shard="1/2").complete
    assert_same_rows(run, tmp_path / "whole")

    report = CliRunner().invoke(fastppl, ["report", str(run), "--by", "kind", "--json"])
    assert [group["documents"] for group in json.loads(report.stdout)["groups"].values()] == [20, 20]
    moved = shutil.move(data, tmp_path / "moved")
    choice = ["--metric", "bytes", "--range", ":2", "--inputs", str(moved), "-o", str(tmp_path / "kept")]
    CliRunner().invoke(fastppl, ["select", str(run), *choice], catch_exceptions=False)
    assert read(tmp_path / "kept") == ["x", "xx"] * 2


def test_a_member_edited_at_the_same_size_is_another_input(scorer, tmp_path):
    path = zipped(tmp_path / "x.zip", {"a.csv": "text\none\ntwo\n"})
    score_corpus(scorer, path, tmp_path / "run", limit=1)
    zipped(path, {"a.csv": "text\nuno\ntwo\n"})
    with pytest.raises(OutputError, match="changed"):
        score_corpus(scorer, path, tmp_path / "run")


@pytest.mark.parametrize("unpacked", ["a.jsonl", "x/a.jsonl"])
def test_an_archive_beside_its_unpacked_files_stops_the_run(unpacked, scorer, tmp_path):
    zipped(tmp_path / "x.zip", {"a.jsonl": write_jsonl(tmp_path / unpacked, ["a"]).read_bytes()})
    with pytest.raises(InputError, match="is a copy of"):
        score_corpus(scorer, tmp_path)


def test_damage_to_an_archive_does_not_pass(scorer, tmp_path):
    path = zipped(tmp_path / "x.zip", {"a.txt": "fine", "b.txt": "x" * 99_999 + "end"}, zipfile.ZIP_STORED)
    whole = path.read_bytes()
    summary = score_corpus(scorer, written(path, whole.replace(b"xend", b"xand")))
    assert (summary.documents, summary.complete, "CRC" in str(summary.failed_files)) == (1, False, True)
    with pytest.raises(InputError, match="cut short"):
        read(written(path, whole[:5000]))
    with pytest.raises(InputError, match="outside its own folder"):
        read(zipped(path, {"../a.txt": "x"}))


@pytest.mark.parametrize(("name", "mode"), [("x.jsonl.tar.gz", "w:gz"), ("x.tgz", "w:gz"), ("x.tar", "w")])
def test_a_tar_archive_is_told_how_to_unpack(name, mode, tmp_path):
    (tmp_path / "d").mkdir()
    with tarfile.open(tmp_path / "d" / name, mode) as archive:
        archive.add(write_jsonl(tmp_path / "a.jsonl", ["a", "b"]), "a.jsonl")
    for pattern in (tmp_path / "d", tmp_path / "d" / name):
        with pytest.raises(InputError, match=r"tar archive.*tar -xf"):
            read(pattern)
        with pytest.raises(UnreadableError, match=r"tar archive.*tar -xf"):
            read(pattern, format="jsonl")


def test_an_archive_that_was_unpacked_under_another_name_is_a_twin(tmp_path):
    with zipfile.ZipFile(tmp_path / "corpus-v1.zip", "w") as archive:
        archive.writestr("a.txt", "the first text")
        archive.writestr("more/b.txt", "second")
        archive.extractall(tmp_path / "extracted")
    with pytest.raises(InputError, match="is a copy of"):
        refuse_duplicate_files(find_inputs([tmp_path], None, lambda _: False))
    (tmp_path / "extracted" / "more" / "b.txt").unlink()  # Two corpora may share a file.
    refuse_duplicate_files(find_inputs([tmp_path], None, lambda _: False))
