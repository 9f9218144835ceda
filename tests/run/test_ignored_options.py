"""An option that an input would ignore is an error."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastppl import score_corpus
from fastppl.errors import UsageError
from helpers import fastppl, write_jsonl, written


@pytest.fixture
def mixed(tmp_path):
    folder = tmp_path / "data"
    write_jsonl(folder / "a.jsonl", ["one"])
    written(folder / "b.csv", "id:text\n1:two\n")
    written(folder / "c.txt", "three\nfour\n")
    pq.write_table(pa.table({"text": ["five"]}), folder / "d.parquet")
    return folder


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("c.txt", "text_column", "text"),
        ("c.txt", "keep_columns", ["id"]),
        ("c.txt", "context", "{question}"),
        ("c.txt", "delimiter", ","),
        ("c.txt", "column_names", ["text"]),
        ("a.jsonl", "quoting", "none"),
        ("a.jsonl", "split", "file"),
        ("d.parquet", "split", "line"),
        ("d.parquet", "encoding", "cp1252"),
    ],
)
def test_an_option_that_does_not_apply_is_named_with_format(name, option, value, mixed, scorer):
    with pytest.raises(
        UsageError, match=f"--{option.replace('_', '-')} does not apply to .*{name}.*--format"
    ):
        score_corpus(scorer, mixed / name, **{option: value})


def test_a_value_that_every_format_satisfies_applies(mixed, scorer):
    assert score_corpus(scorer, mixed / "d.parquet", encoding="UTF8", quoting="auto").bytes == 4
    assert score_corpus(scorer, mixed / "c.txt", context="Count: ", max_bytes=99).documents == 1


def test_in_mixed_formats_an_option_goes_to_the_files_that_take_it(mixed, scorer):
    summary = score_corpus(scorer, mixed, delimiter=":", split="line", encoding="cp1252")
    assert (summary.documents, summary.bytes) == (5, len("onetwothreefourfive"))


def test_a_named_text_column_must_be_in_every_input(mixed, scorer):
    with pytest.raises(UsageError, match=r"c\.txt.* has no columns.*glob"):
        score_corpus(scorer, mixed, delimiter=":", text_column="text")


def test_the_command_tells_a_typed_column_from_the_default(model, tmp_path):
    table = written(tmp_path / "excel.txt", "id\ttext\r\n1\tone\r\n".encode("utf-16"))
    refused = fastppl("score", model, table, "--text-column", "text")
    assert (refused.returncode, "--format" in refused.stderr) == (2, True)


def test_a_run_that_has_begun_goes_on_with_an_option_that_did_not_apply(scorer, tmp_path, monkeypatch):
    path = write_jsonl(tmp_path / "a.jsonl", ["one", "two"])
    with monkeypatch.context() as patch:
        patch.setattr("fastppl.run.inputs._refuse_ignored_options", lambda *_: None)
        score_corpus(scorer, path, tmp_path / "run", split="line", limit=1)
    assert score_corpus(scorer, path, tmp_path / "run", split="line").documents == 2
