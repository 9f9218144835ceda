import csv
import io
import json
import random

import numpy as np
import pytest

from fastppl.corpus.copying import copy_records
from fastppl.corpus.copying.copies import Copies
from fastppl.corpus.inputs.discovery import find_inputs
from fastppl.corpus.io.errors import UnreadableError
from fastppl.errors import InputError
from fastppl.options import ReadingOptions
from helpers import DATA, documents, read, written

TEXTS = ["one, two; three", 'he said "no"', "two\r\nlines\n", "NA", "", " é\t😀 ", "a\u2028b\x85c\fd"]


def table(rows, **dialect):
    csv.writer(out := io.StringIO(), **dialect).writerows(rows)
    return out.getvalue()


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("above", ["", "Export of 3 May, all text\n\n", "Text\n", "sep=;\n"])
@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_a_file_as_people_save_it_reads_as_the_clean_one(delimiter, above, encoding, ending, tmp_path):
    rows = [
        ["ID", " Text", "n"],
        *([f"00{row}", text, 1] for row, text in enumerate(TEXTS)),
        [],
        ["", "", ""],
    ]
    content = above + table(rows, delimiter=delimiter, lineterminator=ending, quoting=csv.QUOTE_NONNUMERIC)
    found = documents(written(tmp_path / "x.csv", content.encode(encoding)))
    assert found.select(["id", "text"]).to_pydict() == {"id": [f"00{row}" for row in range(7)], "text": TEXTS}


@pytest.mark.parametrize("seed", range(40))
def test_what_the_csv_module_writes_is_read_back(seed, tmp_path):
    choice = random.Random(seed)
    names = choice.sample(["text", "a", "b"][: 1 + seed % 3], 1 + seed % 3)
    rows = [
        ["x" + "".join(choice.choices('ab ,;\t"\n', k=choice.randrange(6))) for _ in names] for _ in range(30)
    ]
    path = written(tmp_path / "x.csv", table([names, *rows], delimiter=choice.choice(",;\t")))
    assert read(path) == [row[names.index("text")] for row in rows]


@pytest.mark.skipif(not DATA.exists(), reason="needs the public data")
@pytest.mark.parametrize("path", sorted((DATA / "formats" / "csv").glob("*.csv")), ids=lambda path: path.stem)
def test_public_cases_give_their_answers(path, tmp_path):
    expected = json.loads(path.with_suffix(".expected.json").read_bytes())
    if path.stem.endswith("_crlf"):  # A checkout may have turned its line ends to LF.
        path = written(tmp_path / path.name, path.read_text(encoding="utf-8").replace("\n", "\r\n"))
    for name in expected[0]:
        assert read(path, text_column=name) == [row[name] for row in expected]


@pytest.mark.parametrize("plain_rows", [0, 2000])
def test_an_open_quote_in_a_tsv_swallows_no_row(plain_rows, tmp_path):
    texts = [
        *["plain"] * plain_rows,
        '"open',
        "between",
        'a 5" nail',
        '"Well," she said',
        '"never closed',
        "last",
    ]
    content = "id\ttext\n" + "".join(f"{row}\t{text}\n" for row, text in enumerate(texts))
    assert read(written(tmp_path / "x.tsv", content)) == texts


def test_a_tsv_without_quoting_keeps_its_quotes(tmp_path):
    assert read(written(tmp_path / "x.tsv", 'id\ttext\n1\t"Hi"\n2\ta 5" nail\n')) == ['"Hi"', 'a 5" nail']


def test_a_malformed_row_fails_alone(tmp_path):
    path = written(tmp_path / "x.csv", 'id,text\n1,a\n2,"open\n3,b\n4,not, quoted\n5\n6,"c"\n7,d,\n')
    assert read(path) == ["a", None, "b", None, None, "c", "d"]
    assert [error for error in read(path, column="error") if error] == [
        "the row has an unbalanced quote",
        "the row has 3 cell(s), and the header 2",
        "the row has 1 cell(s), and the header 2",
    ]


def test_quotes_that_never_balance_end_the_file_instead_of_taking_quadratic_time(tmp_path):
    with pytest.raises(UnreadableError, match="unbalanced"):
        read(written(tmp_path / "x.csv", "id,text\n" + 'x","y\n' * 50_000))


def test_one_column_keeps_its_commas_and_its_empty_cells(tmp_path):
    assert read(written(tmp_path / "x.csv", 'text\na, text, b\n\n""\n"c\nd"\n')) == ["a, text, b", "", "c\nd"]


def test_files_joined_by_cat_have_one_header(tmp_path):
    assert read(written(tmp_path / "x.csv", "\ufeffid,text\n1,a\n" * 2)) == ["a", "a"]


def test_a_later_header_of_one_column_may_be_a_text_so_its_row_says_so(tmp_path):
    path = written(tmp_path / "x.csv", "\ufefftext\na\n" * 2)
    assert read(path) == ["a", None, "a"]
    assert "repeats the header" in read(path, column="error")[1]
    assert read(path, column_names=["text"]) == ["text", "a", "text", "a"]


def test_a_file_without_a_header_names_the_option_and_loses_no_row(tmp_path):
    path = written(tmp_path / "x.csv", "1;first, of two\n2;text\n")
    with pytest.raises(InputError, match="--column-names"):
        read(path)
    assert read(path, column_names="id,text") == ["first, of two", "text"]
    assert read(written(path, "1:a\n"), column_names=["id", "text"], delimiter=":") == ["a"]


def test_a_cell_that_spells_the_column_is_no_header(tmp_path):
    with pytest.raises(InputError, match="it has id, kind, content"):
        read(written(tmp_path / "x.csv", "id,kind,content\n1,text,hello\n2,image,cat\n"))


def test_a_header_with_an_unnamed_index_is_no_title(tmp_path):
    with pytest.raises(InputError, match="no column 'text'"):
        read(written(tmp_path / "x.csv", ",body,type\n0,one,text\n1,two,text\n2,three,image\n"))


def test_a_tsv_that_reads_both_ways_asks_which(tmp_path):
    path = written(tmp_path / "x.tsv", 'id\ttext\n1\t"first\nsecond\tthird"\n')
    with pytest.raises(UnreadableError, match="--quoting"):
        read(path)
    assert read(path, quoting="csv") == ["first\nsecond\tthird"]
    assert read(path, quoting="none") == ['"first', 'third"']


def test_a_joined_file_may_have_a_bom_but_not_another_order(tmp_path):
    one = '\ufeff"id","text"\n1,a\n'
    assert read(written(tmp_path / "x.csv", one * 2)) == ["a", "a"]
    with pytest.raises(UnreadableError, match="another order"):
        read(written(tmp_path / "x.csv", one + "text,id\nb,2\n"))


def test_a_space_after_each_delimiter_of_the_header_is_layout(tmp_path):
    for header in ("id, text", '"id", "text"'):
        assert read(written(tmp_path / "x.csv", f'{header}\n1, a\n2, "b, c"\n' * 2)) == ["a", "b, c"] * 2
    assert read(written(tmp_path / "x.csv", "id,text\n1, a\n")) == [" a"]


def test_one_stray_quote_does_not_unquote_a_tsv(tmp_path):
    assert read(written(tmp_path / "x.tsv", '"id"\t"text"\n1\t"a"\n2\t5" nail\n')) == ["a", '5" nail']
    assert read(written(tmp_path / "x.tsv", 'id\ttext\n1\t"""a"""\n2\t5" nail\n')) == ['"a"', '5" nail']


QUOTING = ['She said "stop", and left.', "plain", 'It was "fine"', r"C:\temp", 'two\n"lines"']


def with_backslashes(text):
    return '"' + text.replace('"', '\\"') + '"'


@pytest.mark.parametrize(("name", "delimiter"), [("x.csv", ","), ("x.tsv", "\t")])
@pytest.mark.parametrize("header", ["id,text", '"id","text"', "text"])
@pytest.mark.parametrize("plain_rows", [0, 1500])
def test_quotes_escaped_by_a_backslash_ask_for_the_option(name, delimiter, header, plain_rows, tmp_path):
    texts = ["plain"] * plain_rows + QUOTING
    cells = [text if text == "plain" else with_backslashes(text) for text in texts]
    lines = [f"{row}{delimiter}{cell}" if "id" in header else cell for row, cell in enumerate(cells)]
    path = written(tmp_path / name, "\n".join([header.replace(",", delimiter), *lines]))
    with pytest.raises(UnreadableError if plain_rows else InputError, match="--quoting backslash"):
        read(path)
    assert read(path, quoting="backslash") == read(path, quoting="r") == texts


def test_only_r_leaves_its_backslashes_single(tmp_path):
    texts = [r'a \\ "b"', "ends in \\"]
    escaping = table([["id", "text"], *enumerate(texts)], escapechar="\\", doublequote=False)
    path = written(tmp_path / "x.csv", escaping)
    with pytest.raises(InputError, match="--quoting backslash"):
        read(path)
    assert read(path, quoting="backslash") == texts
    assert read(written(path, f'"text"\n{with_backslashes(texts[0])}\n'), quoting="r") == texts[:1]


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_backslash_before_a_quote_in_standard_csv_is_text(delimiter, tmp_path):
    texts = [json.dumps({"say": 'a "b"'}), "a,\tb\\", '\\"']
    path = written(tmp_path / "x.csv", table([["id", "text"], *enumerate(texts)], delimiter=delimiter))
    assert read(path) == texts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.tsv", '"text"\n"1"\t"a, b"\n"2"\t"c"\n'),
        ("x.csv", '"text"\n"Mazda" "a, b"\n"Fiat" "c"\n'),
        ("x.csv", '"text","n"\n"1","a, b",5\n"2","c",6\n'),
        ("x.tsv", "n\ttext\n3\t5\ta, b\n7\t6\tc\n"),
        ("x.tsv", "text\n1\ta, b\n2\tc\n"),
    ],
)
def test_the_row_names_that_r_writes_are_not_text(name, content, tmp_path):
    assert read(written(tmp_path / name, content)) == ["a, b", "c"]


def test_a_table_as_r_writes_it_has_both_row_names_and_backslashes(tmp_path):
    path = written(tmp_path / "x.tsv", '"text"\t"n"\n"1"\t"say \\"a\\""\t5\n"2"\t"b"\t6\n')
    with pytest.raises(InputError, match="--quoting r"):
        read(path)
    assert read(path, quoting="r") == ['say "a"', "b"]


@pytest.mark.parametrize(("name", "body"), [("x.csv", "1,a\n2,b\n"), ("x.tsv", "Mazda\ta\nFiat\tb\n")])
def test_what_may_be_row_names_asks_for_the_columns(name, body, tmp_path):
    path = written(tmp_path / name, "text\n" + body)
    with pytest.raises(InputError, match="--column-names row,text"):
        read(path)
    assert read(path, column_names="row,text") == ["a", "b"]


def test_a_delimiter_within_the_texts_makes_no_row_names(tmp_path):
    assert read(written(tmp_path / "x.tsv", "id\ttext\n1\tone\ttab\n")) == [None]
    assert read(written(tmp_path / "x.csv", "id,text\n1,Hello, you\n2,Well, then\n")) == [None, None]
    assert read(written(tmp_path / "x.csv", "text\nHello, you\nWell, then\n")) == ["Hello, you", "Well, then"]


@pytest.mark.parametrize("plain_rows", [0, 1500])
def test_a_lone_column_is_not_read_both_with_quoting_and_without(plain_rows, tmp_path):
    texts = ["plain"] * plain_rows + ['second "row"', '"third" row', '"fourth row"']
    assert read(written(tmp_path / "x.tsv", "\n".join(["text", *texts]))) == texts
    path = written(tmp_path / "x.csv", "\n".join(["text", *texts]))
    with pytest.raises(UnreadableError, match="--quoting"):
        read(path)
    assert read(path, quoting="none") == texts


def test_a_tsv_whose_only_quotes_enclose_a_plain_cell_asks_before_scoring(tmp_path):
    path = written(tmp_path / "x.tsv", 'id\ttext\n1\tfirst\n2\t"second"\n')
    with pytest.raises(InputError, match=r"x\.tsv reads two ways.*--quoting csv or --quoting none"):
        read(path)


@pytest.mark.parametrize("quoting", ["csv", "backslash", "none"])
@pytest.mark.parametrize("seed", range(15))
def test_long_rows_are_read_back_wherever_their_parts_end(quoting, seed, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.corpus.formats.csv_lines.LONG_ROW_CHARS", 12 + seed)
    monkeypatch.setattr("fastppl.corpus.formats.csv_lines._PEEK_LINES", 1 + seed % 4)
    choice = random.Random(seed)
    characters = 'a "\\é' if quoting == "none" else 'ax ,""\\\r\né'
    rows = [["".join(choice.choices(characters, k=choice.randrange(60))) for _ in "ab"] for _ in range(40)]
    rows = [["a", "text", "n"], *([*row, "1"] for row in rows)]
    content = {
        "csv": table(rows),
        "backslash": table(rows[:1]) + table(rows[1:], escapechar="\\", doublequote=False, quoting=1),
        "none": "\r\n".join(map(",".join, rows)),
    }[quoting]
    found = documents(written(tmp_path / "x.csv", content), quoting=quoting, keep_columns="a")
    assert found["text"].to_pylist() == [row[1] for row in rows[1:]]
    assert found["input.a"].to_pylist() == [row[0] for row in rows[1:]]


@pytest.mark.parametrize("cell", ["x" * 900, 'a line, "quoted"\n' * 60, '"' * 200])
@pytest.mark.parametrize("delimiter", ",\t")
def test_a_row_over_the_limit_fails_alone(cell, delimiter, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.corpus.formats.csv_lines.LONG_ROW_CHARS", 50)
    monkeypatch.setattr("fastppl.corpus.formats.records.MAX_RECORD_BYTES", 400)
    rows = [["id", "text"], *enumerate(["a", cell, "b"])]
    path = written(tmp_path / "x.csv", table(rows, delimiter=delimiter))
    assert read(path) == ["a", None, "b"]
    assert "limit of 768 MiB" in read(path, column="error")[1]


def test_long_rows_are_copied_as_they_are(tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.corpus.formats.csv_lines.LONG_ROW_CHARS", 20)
    rows = [["id", "text"], *enumerate(["a" * 50, 'b "c"\n' * 20, "d\n" * 30, "e"])]
    (source,) = find_inputs([written(tmp_path / "x.csv", table(rows))], None, lambda _: False)
    out = io.BytesIO()
    copy_records(source, ReadingOptions(), Copies([out], np.array([0, 0, -1, 0])))
    assert out.getvalue().decode() == table([*rows[:3], rows[4]])


def test_a_stray_quote_swallows_no_row_however_far_the_next_is(tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.corpus.formats.csv_lines.LONG_ROW_CHARS", 50)
    for last in ("3,c", '3,"c"'):
        path = written(tmp_path / "x.csv", 'id,text\n1,"open\n' + "2,b\n" * 100 + last)
        assert read(path) == [None, *"b" * 100, "c"]
