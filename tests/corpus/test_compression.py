import bz2
import gzip
import lzma
import zlib

import pytest

from fastppl import score_corpus
from fastppl.corpus.io.errors import CorruptDataError, UnreadableError
from helpers import random_texts, read, written

LINES = [f'{{"text": "{text}"}}\n'.encode() for text in random_texts(3000, 200)]
PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


@pytest.mark.parametrize("offset", [0, 60])
@pytest.mark.parametrize("suffix", PACKERS)
def test_a_damaged_later_stream_is_not_taken_for_the_end(suffix, offset, tmp_path):
    stream = PACKERS[suffix](b"".join(LINES[:50]))
    with pytest.raises(CorruptDataError):
        read(written(tmp_path / f"x.jsonl.{suffix}", stream + flipped(stream, offset) + stream))


def test_padding_between_xz_streams_is_passed_over(tmp_path):
    stream = lzma.compress(LINES[0])
    assert len(read(written(tmp_path / "x.jsonl.xz", stream + bytes(4) + stream + bytes(8)))) == 2


def test_every_whole_line_before_a_cut_is_scored(scorer, tmp_path):
    cut = gzip.compress(b"".join(LINES[:300]))[:5000]
    summary = score_corpus(scorer, written(tmp_path / "x.jsonl.gz", cut), max_bytes=2)
    assert (summary.documents, summary.complete) == (
        zlib.decompressobj(31).decompress(cut).count(b"\n"),
        False,
    )


def test_an_empty_compressed_file_is_damage_and_text_may_begin_like_bzip2(tmp_path):
    with pytest.raises(UnreadableError, match="empty"):
        read(written(tmp_path / "x.jsonl.gz", b""))
    assert read(written(tmp_path / "x.txt", "BZh, he said")) == ["BZh, he said"]


def test_rows_from_corrupt_data_never_make_a_complete_run(scorer, tmp_path):
    good = gzip.compress(b"".join(LINES), 0)
    job = scorer, written(tmp_path / "x.jsonl.gz", flipped(good, 17_500)), tmp_path / "run"
    for _ in range(2):
        summary = score_corpus(*job, max_bytes=2)
        assert (summary.complete, "may be wrong" in summary.failed_files[0].error) == (False, True)
        written(job[1], good)
