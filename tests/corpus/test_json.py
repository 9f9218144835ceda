import gzip
import json
import random
import tracemalloc

import pytest

from fastppl.corpus.io.errors import UnreadableError
from fastppl.errors import InputError
from helpers import documents, read, write_jsonl, written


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


@pytest.mark.parametrize("frame", ["{}", "[{}]"])
def test_fields_that_are_not_used_do_no_harm(frame, tmp_path):
    metas = ["NaN", '"\\ud83d"', "null", "{}", "9" * 5000]
    records = (",\n" if "[" in frame else "\n").join(f'{{"text": "a", "meta": {meta}}}' for meta in metas)
    path = written(tmp_path / "x.json", frame.format(records))
    assert read(path) == ["a"] * 5
    assert read(path, keep_columns="meta", column="input.meta") == ["NaN", "\\ud83d", None, "{}", "9" * 5000]


def test_ids_survive_as_strings(tmp_path):
    ids = ["7", '"007"', '"NA"', "1" * 30, "1.50", "null", '{"a": [1, "b"]}', '"\\ud83d"']
    path = written(tmp_path / "x.jsonl", "\n".join(f'{{"text": "a", "id": {value}}}' for value in ids))
    assert read(path, column="id") == ["7", "007", "NA", "1" * 30, "1.50", None, '{"a": [1, "b"]}', "\\ud83d"]


def test_only_a_line_feed_ends_a_line_and_blank_lines_are_no_rows(tmp_path):
    texts = ["a\u2028b\x85c\fd", "e\r\nf"]
    lines = [json.dumps({"Text": text}, ensure_ascii=False) for text in texts]
    assert read(written(tmp_path / "x.JSONL", f"\ufeff{lines[0]}\r\n \r\n\n\ufeff{lines[1]}")) == texts


def test_a_json_file_may_hold_lines_an_array_or_indented_objects(tmp_path):
    records = [{"text": "a", "n": [1, {}]}, {"text": "b"}]
    for content in (
        "\n".join(map(json.dumps, records)),
        json.dumps(records),
        "\n " + json.dumps(records, indent=2).replace("\n", "\r\n"),
        "".join(json.dumps([record]) for record in records),
        "\n".join(json.dumps(record, indent=2) for record in records),
    ):
        assert read(written(tmp_path / "x.json.gz", gzip.compress(content.encode()))) == ["a", "b"]
    assert read(written(tmp_path / "x.json", "[ ]")) == []


def test_a_jsonl_file_may_be_indented_but_its_lines_are_not_taken_for_arrays(tmp_path):
    records, path = [{"text": "a"}, {"text": "b"}], tmp_path / "x.jsonl"
    assert read(written(path, json.dumps(records, indent=2))) == ["a", "b"]
    assert read(written(path, "\n".join(json.dumps(record, indent=2) for record in records))) == ["a", "b"]
    assert read(written(path, '{\n{"text": "b"}')) == [None, "b"]
    with pytest.raises(UnreadableError, match="--format json"):
        read(written(path, json.dumps(records)))


@pytest.mark.parametrize("chunk", [1, 2, 3, 7, 1 << 16])
def test_an_array_reads_as_the_standard_library_reads_it_wherever_its_chunks_end(
    chunk, tmp_path, monkeypatch
):
    monkeypatch.setattr("fastppl.corpus.io.text_stream.READ_BYTES", chunk)
    choice = random.Random(chunk)
    texts = ["".join(choice.choices('"\\[]{},:\n é😀', k=choice.randrange(12))) for _ in range(200)]
    records = [{"meta": [{text: text}], "text": text} for text in texts]
    assert read(written(tmp_path / "x.json", json.dumps(records, ensure_ascii=chunk == 2))) == texts


def test_a_bad_element_fails_alone_and_a_cut_array_is_damage(tmp_path):
    path = written(tmp_path / "x.json", '[{"text": "a"}, 5, {"text": nope}, {"text": "b"}]')
    assert read(path) == ["a", None, None, "b"]
    for end in ("", ', {"text": "b', "] trailing"):
        with pytest.raises(UnreadableError, match=r"cut short or malformed"):
            read(written(path, '[{"text": "a"}' + (end or ",")))


def test_dotted_paths_reach_into_objects_and_arrays(tmp_path):
    records = [{"doc": {"Turns": [{"say": "a"}]}, "x.y": {"z": 1}}, {"doc": {"Turns": []}, "x.y": None}]
    found = documents(
        write_jsonl(tmp_path / "x.jsonl", records), text_column="doc.turns.0.say", keep_columns=["x.y.z"]
    )
    assert found.select(["text", "input.x.y.z"]).to_pydict() == {
        "text": ["a", None],
        "input.x.y.z": ["1", None],
    }
    assert "no field" in found["error"][1].as_py()


def test_a_wrong_column_is_named_with_those_there_are(tmp_path):
    path = write_jsonl(tmp_path / "x.jsonl", [{"id": 1, "doc": {"body": "a"}}])
    with pytest.raises(InputError, match=r"x\.jsonl has no column 'text'; it has id, doc\.body"):
        read(path)
    with pytest.raises(InputError, match="an object in column 'doc'"):
        read(path, text_column="doc")
    with pytest.raises(InputError, match=r"'url', but .* id, doc\.body"):
        read(path, text_column="doc.body", keep_columns="url")


@pytest.mark.parametrize("name", ["x.json", "x.jsonl"])
def test_bare_strings_are_texts(name, tmp_path):
    texts = [None, 'a "b"', "", "é"]
    content = json.dumps(texts) if name == "x.json" else "\n".join(map(json.dumps, texts))
    path = written(tmp_path / name, content)
    assert read(path) == texts
    assert read(path, column="error") == [None] * 4
    with pytest.raises(InputError, match="no column 'body'"):
        read(path, text_column="body")


@pytest.mark.parametrize(
    "table",
    [
        {"id": {"0": 1}, "text": {"0": "a"}},
        {"0": {"id": 1, "text": "a"}},
        {"columns": ["text"], "index": [0], "data": [["a"]]},
        {"text": ["a"]},
    ],
)
def test_a_table_in_one_object_names_the_form_that_is_read(table, tmp_path):
    with pytest.raises(InputError, match='orient="records"'):
        read(written(tmp_path / "x.json", json.dumps(table)))


@pytest.mark.parametrize("name", ["x.json", "x.jsonl"])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("chunk", [1, 1 << 16])
def test_carriage_returns_alone_may_end_the_lines(name, indent, chunk, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.corpus.io.text_stream.READ_BYTES", chunk)
    texts = ["a", "b\r{", "c"]
    content = "".join(json.dumps({"text": text}, indent=indent) + "\n" for text in texts)
    assert read(written(tmp_path / name, content.replace("\n", "\r"))) == texts


@pytest.mark.parametrize("unused", [[1] * 50_000, [[], "xy"] * 15_000])
def test_an_unused_value_takes_no_more_memory_than_its_json(unused, tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.corpus.formats.json_records._LARGE_RECORD_BYTES", 1000)
    monkeypatch.setattr("fastppl.corpus.io.text_stream.READ_BYTES", 1000)
    path = write_jsonl(tmp_path / "x.jsonl", [{"doc": {"vector": unused, "body": "a"}}])
    tracemalloc.start()
    try:
        assert read(path, text_column="doc.body") == ["a"]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * path.stat().st_size


def test_a_large_record_keeps_all_that_the_options_name(tmp_path, monkeypatch):
    monkeypatch.setattr("fastppl.corpus.formats.json_records._LARGE_RECORD_BYTES", 0)
    turns = [{"n": ["]"], "say": "no"}, {"n": [{"}": '"['}], "say": "yes"}]
    record = {"say": [1], "Tür.ns": turns, "id": [1, {"a": [2]}], "meta": {"x": {}, "tags": [["t"]]}}
    path = written(tmp_path / "x.jsonl", json.dumps(record) + '\n{"other": [1, 2')
    good, cut = documents(path, text_column="tür.ns.1.say", keep_columns="meta.tags").to_pylist()
    assert (good["text"], good["id"], good["input.meta.tags"]) == ("yes", '[1, {"a": [2]}]', '[["t"]]')
    assert "not valid JSON" in cut["error"]
