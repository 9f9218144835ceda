"""A quick look across inputs of any size: some of their texts, and how much text they hold in all."""

import io
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from . import parquet
from .decoding import utf8
from .documents import texts as checked_texts
from .formats import FORMATS
from .inputs import Input
from .json_files import Json
from .reading import Reading
from .records import MAX_DOCUMENT, Lot
from .streams import File, as_file

PLACES, PLACE_BYTES = 32, 1 << 20

_TEXTS_PER_PLACE, _TEXT_CHARS = 32, 50_000
_MIN_RECORDS = 16
_MAX_EXPANSION = 32  # A place gives at most this many times its bytes in text.


@dataclass(frozen=True)
class Survey:
    texts: list[str]  # in input order, the longest cut short
    text_bytes: float | None  # an estimate, unless the inputs are small; None for a pipe


def survey(inputs: Sequence[Input], reading: Reading, limit: int | None = None) -> Survey:
    """Reads at PLACES evenly spaced places. Some files, and all compressed ones, give only their start."""
    piped = any(each.pipe for each in inputs)
    if limit is None and not piped and (spread := _spread(inputs, reading)).texts:
        return spread
    # From the start, until there is text: so a sample is empty only if the run has nothing to score.
    found = chain.from_iterable(_whole(each, reading) for each in inputs)
    texts, _, size = _thinned(islice(found, limit), PLACES, (1 if piped else 2 * PLACES) * PLACE_BYTES)
    return Survey(texts, None if piped else size)


def _spread(inputs: Sequence[Input], reading: Reading) -> Survey:
    ends = np.cumsum([each.size for each in inputs])
    places = Counter(np.searchsorted(ends, (np.arange(PLACES) + 0.5) * ends[-1] / PLACES).tolist())
    # How many bytes of the inputs each file that is opened stands for.
    stands_for = {index: count * ends[-1] / PLACES for index, count in places.items()}
    if len(inputs) <= PLACES:
        stands_for = {index: each.size for index, each in enumerate(inputs)}
    found, total = [], 0.0
    for index, weight in stands_for.items():
        look = {"parquet": _in_parquet, "arrow": _in_arrow}.get(inputs[index].format, _in_bytes)
        with suppress(Exception), inputs[index].open() as file:  # Damage is the run's to report.
            texts, expansion = look(file, inputs[index], reading, max(places[index], 1))
            found += texts
            total += weight * expansion
    return Survey(found, float(total))


def _in_bytes(file: File, source: Input, reading: Reading, places: int) -> tuple[list[str], float]:
    """Texts, and the bytes of text for each byte of the file."""
    budget = places * PLACE_BYTES
    if source.size > budget and _is_plain_lines(file, source, reading):
        pieces = (_lines_at(file, source.size * number // places) for number in range(places))
        found, _, text_bytes, file_bytes = zip(
            *(_in_piece(each, source, reading, 1) for each in pieces), strict=True
        )
        return list(chain.from_iterable(found)), sum(text_bytes) / max(sum(file_bytes), 1)
    file.seek(0)
    piece = file.read(budget)
    while True:
        texts, count, size, used = _in_piece(piece, source, reading, places)
        # The record that the piece cuts is lost, which must be a small part of it.
        if count >= _MIN_RECORDS or used < len(piece) or len(piece) >= min(source.size, MAX_DOCUMENT):
            return texts, size / max(used, 1)
        piece += file.read(len(piece))


def _is_plain_lines(file: File, source: Input, reading: Reading) -> bool:
    """Whether reading can begin after any line feed: not so in compressed or UTF-16 files."""
    head = io.BytesIO(file.read(4096))
    if source.content(head) is not head or b"\0" in head.getvalue() or head.read(1) in b"\xfe\xff":
        return False
    if source.format == "text":
        return not (reading.split == "file" and reading.max_bytes)
    reader = FORMATS[source.format]
    return isinstance(reader, Json) and reader.holds_lines(head.getvalue())


def _in_piece(piece: bytes, source: Input, reading: Reading, places: int) -> tuple[list[str], int, int, int]:
    """As `_thinned`, and then the bytes of the piece that were used."""
    stream = io.BytesIO(piece)
    most = _MAX_EXPANSION * max(len(piece), PLACE_BYTES)
    is_one = source.format == "text" and reading.split == "file"
    found = _stretches(source.content(stream), reading) if is_one else _texts(stream, source, reading)
    texts, count, size = _thinned(found, places, most)
    if is_one and reading.max_bytes and size > reading.max_bytes - 4:  # That is all of it that is scored.
        return texts, _MIN_RECORDS, size, source.size
    return texts, count, size, len(piece) if size < most else stream.tell()


def _lines_at(file: File, offset: int) -> bytes:
    file.seek(offset)
    if offset:
        file.readline(MAX_DOCUMENT)
    return file.read(PLACE_BYTES) + file.readline(MAX_DOCUMENT)


def _stretches(content: File, reading: Reading) -> Iterator[str]:
    """A file that is a single document, in parts."""
    text = as_file(utf8(content, reading.encoding, line_feeds=True))
    left = reading.max_bytes or MAX_DOCUMENT
    while part := text.read(min(_TEXT_CHARS, left)):
        left -= len(part)
        yield part.decode(errors="ignore")


def _in_parquet(file: File, source: Input, reading: Reading, places: int) -> tuple[list[str], float]:
    groups = parquet.group_rows(file)
    chosen = sorted({len(groups) * number // places for number in range(places)}) if groups else []
    found: list[str] = []
    text_bytes = rows = 0
    for group in chosen:
        share = places // len(chosen)
        within = islice(_texts(file, source, reading, sum(groups[:group])), groups[group])
        texts, count, size = _thinned(within, share, 2 * share * PLACE_BYTES)
        found += texts
        text_bytes += size
        rows += count
    return found, text_bytes / max(rows, 1) * sum(groups) / source.size


def _in_arrow(file: File, source: Input, reading: Reading, places: int) -> tuple[list[str], float]:
    found: list[str | None] = []
    size, used = 0, 0.0
    for lot in FORMATS["arrow"].read(source.content(file), reading):
        found += (texts := _taken(lot, reading))
        size += sum(len(text.encode()) for text in texts if text)
        before = used
        used = file.tell() if lot.share is None else lot.share * source.size
        if size >= places * PLACE_BYTES and (lot.share is not None or used > before):
            break
    return _thinned(found, places, size)[0], size / max(used, 1)


def _whole(source: Input, reading: Reading) -> Iterator[str | None]:
    with suppress(Exception), source.open() as file:
        yield from _texts(file, source, reading)


def _texts(file: File, source: Input, reading: Reading, first: int = 0) -> Iterator[str | None]:
    row = 0
    for lot in FORMATS[source.format].read(source.content(file), reading, first):
        if lot.rows and row >= first:
            yield from _taken(lot, reading)
        row += lot.rows


def _taken(lot: Lot, reading: Reading) -> list[str | None]:
    return list(checked_texts(lot.take(np.arange(lot.rows)), reading.max_bytes)[0].to_pylist())


def _thinned(texts: Iterable[str | None], places: int, most_bytes: int) -> tuple[list[str], int, int]:
    """A uniform sample of the texts, with the number of records and the bytes of text that were seen."""
    kept: list[tuple[int, str]] = []
    choice = random.Random(0)
    seen = count = size = 0
    with suppress(Exception):  # A piece of a file often ends in an error.
        for text in texts:
            count += 1
            if text:
                seen += 1
                size += len(text.encode())
                if len(kept) < places * _TEXTS_PER_PLACE:
                    kept.append((count, text[:_TEXT_CHARS]))
                elif (slot := choice.randrange(seen)) < len(kept):
                    kept[slot] = count, text[:_TEXT_CHARS]
            if size >= most_bytes:
                break
    return [each for _, each in sorted(kept)], count, size
