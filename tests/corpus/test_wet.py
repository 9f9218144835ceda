import gzip

import pytest

from fastppl.corpus.io.errors import UnreadableError
from helpers import DATA, documents, read, written


def record(kind, text):
    body = text.encode()
    head = (
        f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Record-ID: <{len(body)}>\r\nWARC-Target-URI: http://a.test/"
    )
    return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body + b"\r\n\r\n"


RECORDS = [record("warcinfo", "about"), record("conversion", "é\r\nWARC/1.0\n"), record("conversion", "end")]


def test_each_conversion_record_is_a_document(tmp_path):
    path = written(tmp_path / "x.warc.wet.gz", b"".join(map(gzip.compress, RECORDS)))
    assert documents(path, keep_columns="url,warc-type").drop_columns(["file", "error"]).to_pydict() == {
        "row": [0, 1],
        "is_conversation": [False, False],
        "id": ["<13>", "<3>"],
        "input.url": ["http://a.test/"] * 2,
        "input.warc-type": ["conversion"] * 2,
        "text": ["é\r\nWARC/1.0\n", "end"],
    }


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_anywhere_in_a_record_is_damage(pack, tmp_path):
    last = pack(RECORDS[2])
    for end in range(2, len(last) - 4):
        with pytest.raises(UnreadableError):
            read(written(tmp_path / "x.wet", pack(RECORDS[0]) + pack(RECORDS[1]) + last[:end]))


def test_raw_pages_are_refused(tmp_path):
    with pytest.raises(UnreadableError, match="WET"):
        read(written(tmp_path / "x.wet", record("response", "HTTP/1.1 200 OK")))


@pytest.mark.skipif(not DATA.exists(), reason="needs the public data")
def test_a_file_from_common_crawl():
    path = DATA / "formats" / "whirlwind.warc.wet.gz"
    (page,) = documents(path, keep_columns="url,language").to_pylist()
    assert (page["input.url"], page["input.language"]) == ("https://an.wikipedia.org/wiki/Escopete", "spa")
    assert page["text"].encode() == gzip.decompress(path.read_bytes())[-4460:-4]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [(b"conversion", b"conversio", "WARC-Type"), (b"h: 3", b"h: 2", "Content-Length")],
)
def test_a_wrong_type_or_length_is_damage(old, new, words, tmp_path):
    with pytest.raises(UnreadableError, match=words):
        read(written(tmp_path / "x.wet", RECORDS[1] + RECORDS[2].replace(old, new) + RECORDS[1]))
