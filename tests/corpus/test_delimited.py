import csv
import io
import json
import random

import pytest

from fastppl.corpus import Unreadable
from fastppl.errors import InputError
from helpers import DATA, documents, read, written

TEXTS = ["one, two; three", 'he said "no"', "two\r\nlines\n", "NA", "", " é\t😀 ", "a\u2028b\x85c\fd"]


def table(rows, **dialect):
    csv.writer(out := io.StringIO(), **dialect).writerows(rows)
    return out.getvalue()


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("above", ["", "Export of 3 May, all text\n\n", "Text\n", "sep=;\n"])
@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_a_file_as_people_save_it_reads_as_the_clean_one(delimiter, above, encoding, ending, tmp_path):
    rows = [["ID", " Text", "n"], *([f"00{at}", text, 1] for at, text in enumerate(TEXTS)), [], ["", "", ""]]
    content = above + table(rows, delimiter=delimiter, lineterminator=ending, quoting=csv.QUOTE_NONNUMERIC)
    found = documents(written(tmp_path / "x.csv", content.encode(encoding)))
    assert found.select(["id", "text"]).to_pydict() == {"id": [f"00{at}" for at in range(7)], "text": TEXTS}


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
    content = "id\ttext\n" + "".join(f"{at}\t{text}\n" for at, text in enumerate(texts))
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
    with pytest.raises(Unreadable, match="unbalanced"):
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
    with pytest.raises(Unreadable, match="--quoting"):
        read(path)
    assert read(path, quoting="csv") == ["first\nsecond\tthird"]
    assert read(path, quoting="none") == ['"first', 'third"']


def test_a_joined_file_may_have_a_bom_but_not_another_order(tmp_path):
    one = '\ufeff"id","text"\n1,a\n'
    assert read(written(tmp_path / "x.csv", one * 2)) == ["a", "a"]
    with pytest.raises(Unreadable, match="another order"):
        read(written(tmp_path / "x.csv", one + "text,id\nb,2\n"))


def test_a_space_after_each_delimiter_of_the_header_is_layout(tmp_path):
    for header in ("id, text", '"id", "text"'):
        assert read(written(tmp_path / "x.csv", f'{header}\n1, a\n2, "b, c"\n' * 2)) == ["a", "b, c"] * 2
    assert read(written(tmp_path / "x.csv", "id,text\n1, a\n")) == [" a"]


def test_one_stray_quote_does_not_unquote_a_tsv(tmp_path):
    assert read(written(tmp_path / "x.tsv", '"id"\t"text"\n1\t"a"\n2\t5" nail\n')) == ["a", '5" nail']
    assert read(written(tmp_path / "x.tsv", 'id\ttext\n1\t"""a"""\n2\t5" nail\n')) == ['"a"', '5" nail']
