"""A quick look across inputs of any size: some of their texts, and how much text they hold in all."""

import io
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import BinaryIO

import numpy as np

from . import parquet, text
from .formats import FORMATS, is_compressed
from .inputs import Input
from .records import MAX_DOCUMENT, Reading, Record

PLACES, PLACE_BYTES = 32, 1 << 20

_TEXTS_PER_PLACE, _TEXT_CHARS = 32, 50_000
_MIN_RECORDS = 16
_WIDE = ("utf-16", "utf-32")
_MAX_EXPANSION = 32  # A place gives at most this many times its bytes in text.


@dataclass(frozen=True)
class Survey:
    texts: list[str]  # in input order, the longest cut short
    text_bytes: float  # an estimate, unless the inputs are small


def survey(inputs: Sequence[Input], reading: Reading, limit: int | None = None) -> Survey:
    """Reads at PLACES evenly spaced places. A compressed file can only be read from its start."""
    if limit is None and (spread := _spread(inputs, reading)).texts:
        return spread
    # From the start, until there is text: so a sample is empty only if the run has nothing to score.
    records = chain.from_iterable(_whole(each, reading) for each in inputs)
    texts, _, size = _thinned(islice(records, limit), PLACES, 2 * PLACES * PLACE_BYTES)
    return Survey(texts, size)


def _spread(inputs: Sequence[Input], reading: Reading) -> Survey:
    ends = np.cumsum([each.size for each in inputs])
    places = Counter(np.searchsorted(ends, (np.arange(PLACES) + 0.5) * ends[-1] / PLACES).tolist())
    # How many bytes of the inputs each file that is opened stands for.
    stands_for = {index: count * ends[-1] / PLACES for index, count in places.items()}
    if len(inputs) <= PLACES:
        stands_for = {index: each.size for index, each in enumerate(inputs)}
    found, total = [], 0.0
    for index, weight in stands_for.items():
        with inputs[index].path.open("rb") as file:
            look = _in_parquet if inputs[index].format == "parquet" else _in_lines
            texts, expansion = look(file, inputs[index], reading, max(places[index], 1))
        found += texts
        total += weight * expansion
    return Survey(found, float(total))


def _in_lines(file: BinaryIO, source: Input, reading: Reading, places: int) -> tuple[list[str], float]:
    """Texts, and the bytes of text for each byte of the file."""
    budget = places * PLACE_BYTES
    if source.size > budget and not is_compressed(source.path) and not reading.encoding.startswith(_WIDE):
        pieces = (_lines_at(file, source.size * number // places) for number in range(places))
        found, _, text_bytes, file_bytes = zip(
            *(_in_piece(each, source, reading, 1) for each in pieces), strict=True
        )
        return list(chain.from_iterable(found)), sum(text_bytes) / max(sum(file_bytes), 1)
    piece = file.read(budget)
    while True:
        texts, count, size, used = _in_piece(piece, source, reading, places)
        # The record that the piece cuts is lost, which must be a small part of it.
        if count >= _MIN_RECORDS or used < len(piece) or len(piece) >= min(source.size, MAX_DOCUMENT):
            return texts, size / max(used, 1)
        piece += file.read(len(piece))


def _in_piece(piece: bytes, source: Input, reading: Reading, places: int) -> tuple[list[str], int, int, int]:
    """As `_thinned`, and then the bytes of the piece that were used."""
    stream, most = io.BytesIO(piece), _MAX_EXPANSION * max(len(piece), PLACE_BYTES)
    stream.name = source.path.name  # It tells the compression.
    if source.format == "text" and reading.split == "file":
        records = text.stretches(stream, reading, _TEXT_CHARS)
    else:
        records = FORMATS[source.format].read(stream, reading)
    texts, count, size = _thinned(records, places, most)
    return texts, count, size, len(piece) if size < most or stream.closed else stream.tell()


def _lines_at(file: BinaryIO, offset: int) -> bytes:
    file.seek(offset)
    if offset:
        file.readline(MAX_DOCUMENT)
    return file.read(PLACE_BYTES) + file.readline(MAX_DOCUMENT)


def _in_parquet(file: BinaryIO, source: Input, reading: Reading, places: int) -> tuple[list[str], float]:
    groups = parquet.group_rows(file)
    chosen = sorted({len(groups) * number // places for number in range(places)}) if groups else []
    found: list[str] = []
    text_bytes = rows = 0
    for group in chosen:
        share = places // len(chosen)
        texts, count, size = _thinned(parquet.read(file, reading, [group]), share, 2 * share * PLACE_BYTES)
        found, text_bytes, rows = found + texts, text_bytes + size, rows + count
    return found, text_bytes / max(rows, 1) * sum(groups) / source.size


def _whole(source: Input, reading: Reading) -> Iterator[Record]:
    with suppress(Exception), source.path.open("rb") as file:
        yield from FORMATS[source.format].read(file, reading)


def _thinned(records: Iterable[Record], places: int, most_bytes: int) -> tuple[list[str], int, int]:
    """A uniform sample of the texts, with the number of records and the bytes of text that were seen."""
    kept: list[tuple[int, str]] = []
    choice, texts, count, size = random.Random(0), 0, 0, 0
    with suppress(
        Exception
    ):  # A piece of a compressed file ends in an error. Real damage is the run's to report.
        for record in records:
            count += 1
            if record.text:
                texts, size = texts + 1, size + len(record.text.encode())
                if len(kept) < places * _TEXTS_PER_PLACE:
                    kept.append((count, record.text[:_TEXT_CHARS]))
                elif (slot := choice.randrange(texts)) < len(kept):
                    kept[slot] = count, record.text[:_TEXT_CHARS]
            if size >= most_bytes:
                break
    return [each for _, each in sorted(kept)], count, size
