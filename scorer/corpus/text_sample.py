"""A sample of bounded size from any amount of text.

A quick look across inputs of any size: some of their texts, and how much text they hold in all.
"""

import io
import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from ..options import ReadingOptions
from .documents import texts as checked_texts
from .formats import FORMATS, parquet
from .formats.json import Json
from .inputs.input import Input
from .io.text_stream import File, as_file, utf8
from .records import MAX_DOCUMENT_BYTES, RecordChunk

TEXTS_PER_PLACE = 32
TEXT_CHARS = 50_000  # A longer text is cut short.

_FEWEST_STRETCHES = 8  # It keeps texts from at least so many, if there are that many.


@dataclass
class TextSample:
    """Takes stretches of records as they come, and keeps texts from evenly spaced ones."""

    places: int  # It keeps some dozens of texts for each.
    rows: int = 0
    _parsed_rows: int = 0
    _parsed_bytes: int = 0
    _stretches: int = 0
    _stride: int = 1
    _kept: list[list[str]] = field(default_factory=list)

    def add(self, rows: int, parse: Callable[[], Sequence[str | None]]) -> None:
        """`parse` gives the texts of so many `rows`. It is called only if they are wanted."""
        if not rows:
            return
        if self._stretches % self._stride == 0:
            texts = list(filter(None, parse()))
            self._parsed_rows += rows
            self._parsed_bytes += sum(len(text.encode()) for text in texts)
            self._kept.append(_thinned(texts, self.places))
            if len(self._kept) > 2 * max(self.places, _FEWEST_STRETCHES):
                self._kept = self._kept[::2]
                self._stride *= 2
        self._stretches += 1
        self.rows += rows

    @property
    def texts(self) -> list[str]:
        return _thinned(list(chain.from_iterable(self._kept)), self.places)

    @property
    def text_bytes(self) -> float:
        """An estimate for all the stretches."""
        return self._parsed_bytes * self.rows / max(self._parsed_rows, 1)


def _thinned(texts: Sequence[str], places: int) -> list[str]:
    """Returns a uniform sample of the texts, in their order, with the longest cut short."""
    chosen = random.Random(0).sample(range(len(texts)), min(len(texts), places * TEXTS_PER_PLACE))
    return [texts[index][:TEXT_CHARS] for index in sorted(chosen)]


SAMPLE_PLACES = 32
BYTES_PER_PLACE = (
    1 << 20
)  # So much is read at each place of a file that can be entered anywhere, and of a pipe.
SAMPLE_READ_BYTES = 128 << 20  # So much is read, in all, of the files that must be read from their start.

_GOLDEN_RATIO = 0.6180339887  # Its multiples are spread evenly between whole numbers.


@dataclass(frozen=True)
class CorpusSample:
    texts: list[str]  # in input order, the longest cut short
    text_bytes: float | None  # an estimate, unless the inputs are small; None for a pipe


class _Stretch(NamedTuple):
    """Consecutive records, which are parsed only if their texts are asked for."""

    rows: int
    texts: Callable[[], Sequence[str | None]]
    end: float  # the bytes of the file that have been read by now


def sample_corpus(
    inputs: Sequence[Input], reading: ReadingOptions, limit: int | None = None, to_the_end: bool = False
) -> CorpusSample:
    """Samples all of the inputs, or their first `limit` records.

    Of pipes it sees only the beginnings. So it does of inputs that are larger than SURVEY_BYTES and cannot be
    entered anywhere, unless it is to read `to_the_end`.
    """
    budget = math.inf if to_the_end else SAMPLE_READ_BYTES
    is_piped = any(source.pipe for source in inputs)
    if limit is None and not is_piped:
        found = _spread(inputs, reading, budget)
    else:
        sample = _from_start(inputs, reading, limit, BYTES_PER_PLACE if is_piped else budget)
        found = CorpusSample(sample.texts, None if is_piped else sample.text_bytes)
    if found.texts:
        return found
    # This reads until there is text, so a sample is empty only if the run has nothing to score.
    stretches = chain.from_iterable(_whole(source, reading) for source in inputs)
    texts = islice(chain.from_iterable(stretch.texts() for stretch in stretches), limit)
    first_texts = islice(filter(None, texts), TEXTS_PER_PLACE)
    return CorpusSample([text[:TEXT_CHARS] for text in first_texts], found.text_bytes)


def _from_start(
    inputs: Sequence[Input], reading: ReadingOptions, limit: int | None, most_bytes: float
) -> TextSample:
    sample = TextSample(SAMPLE_PLACES)
    for source in inputs:
        for stretch in _whole(source, reading):
            if limit is not None and sample.rows + stretch.rows >= limit:
                texts = stretch.texts()[: limit - sample.rows]
                sample.add(len(texts), partial(list, texts))
                return sample
            sample.add(stretch.rows, stretch.texts)
            if stretch.end >= most_bytes:
                return sample
        most_bytes -= source.size
    return sample


def _spread(inputs: Sequence[Input], reading: ReadingOptions, budget: float) -> CorpusSample:
    """Gives each input its share of PLACES evenly spaced places."""
    ends = np.cumsum([source.size for source in inputs])
    places = Counter(
        np.searchsorted(ends, (np.arange(SAMPLE_PLACES) + 0.5) * ends[-1] / SAMPLE_PLACES).tolist()
    )
    # How many bytes of the inputs each file that is opened stands for.
    stands_for = {index: count * ends[-1] / SAMPLE_PLACES for index, count in places.items()}
    if len(inputs) <= SAMPLE_PLACES:
        stands_for = {index: source.size for index, source in enumerate(inputs)}
    texts = []
    text_bytes = 0.0
    for number, (index, weight) in enumerate(stands_for.items()):
        source = inputs[index]
        sample = TextSample(max(places[index], 1))
        # Files are often alike in their order, so each is entered at other shares of its length.
        shares = (np.arange(sample.places) + number * _GOLDEN_RATIO % 1) / sample.places
        most_bytes = math.inf if ends[-1] <= budget else budget * sample.places / SAMPLE_PLACES
        bytes_read = float(source.size)
        with suppress(Exception):  # Damage is the run's to report.
            bytes_read = _look(source, reading, sample, shares.tolist(), most_bytes)
        texts += sample.texts
        text_bytes += weight * sample.text_bytes / max(bytes_read, 1)
    return CorpusSample(texts, float(text_bytes))


def _look(
    source: Input, reading: ReadingOptions, sample: TextSample, shares: list[float], most_bytes: float
) -> float:
    """Adds stretches of a file to `sample`. Returns the bytes of the file that they stand for."""
    with source.open() as file:
        if (
            source.size > len(shares) * BYTES_PER_PLACE and not source.archive
        ):  # To seek in a member unpacks it.
            if source.format == "parquet":
                groups = parquet.group_rows(file)
                if len(groups) >= SAMPLE_PLACES:
                    _look_at_groups(file, source, reading, sample, groups, shares)
                    return source.size * sample.rows / max(sum(groups), 1)
            elif _is_plain_lines(file, source, reading):
                return _look_at_lines(file, source, reading, sample, shares)
    for stretch in _whole(source, reading, in_parts=True):
        sample.add(stretch.rows, stretch.texts)
        if stretch.end >= most_bytes:
            return stretch.end
    return source.size


def _look_at_groups(
    file: File,
    source: Input,
    reading: ReadingOptions,
    sample: TextSample,
    groups: list[int],
    shares: list[float],
) -> None:
    for share in shares:
        group = int(share * len(groups))
        rows = 0
        text_bytes = sample.text_bytes
        for stretch in _stretches(file, source, reading, first=sum(groups[:group])):
            sample.add(stretch.rows, stretch.texts)
            rows += stretch.rows
            if rows >= groups[group] or sample.text_bytes - text_bytes >= BYTES_PER_PLACE:
                break


def _look_at_lines(
    file: File, source: Input, reading: ReadingOptions, sample: TextSample, shares: list[float]
) -> int:
    """Returns the bytes that were read. Each place counts alike, however short its lines are."""
    bytes_read = 0
    for share in shares:
        file.seek(int(share * (source.size - BYTES_PER_PLACE)))
        if share:
            file.readline(MAX_DOCUMENT_BYTES)
        lines = file.read(BYTES_PER_PLACE) + file.readline(MAX_DOCUMENT_BYTES)
        bytes_read += len(lines)
        stretches = _until_damage(_stretches(io.BytesIO(lines), source, reading, in_parts=True))
        texts = [text for stretch in stretches for text in stretch.texts()]
        sample.add(len(texts), partial(list, texts))
    return bytes_read


def _is_plain_lines(file: File, source: Input, reading: ReadingOptions) -> bool:
    """Whether reading can begin after any line feed: not so in compressed, UTF-16 or CR files."""
    head = io.BytesIO(file.read(4096))
    if source.content(head) is not head or b"\0" in head.getvalue() or head.read(1) in b"\xfe\xff":
        return False
    if b"\r" in head.getvalue() and b"\n" not in head.getvalue():
        return False
    if source.format == "text":
        return not (reading.split == "file" and reading.max_bytes)
    reader = FORMATS[source.format]
    return isinstance(reader, Json) and reader.holds_lines(head.getvalue())


def _whole(source: Input, reading: ReadingOptions, in_parts: bool = False) -> Iterator[_Stretch]:
    # Reading a pipe for the run itself would use it up. Of a remote file, it takes fewer requests.
    with suppress(Exception), source.open(whole=not source.pipe) as file:
        yield from _stretches(file, source, reading, in_parts=in_parts)


def _until_damage(stretches: Iterable[_Stretch]) -> Iterator[_Stretch]:
    with suppress(Exception):
        yield from stretches


def _stretches(
    file: File, source: Input, reading: ReadingOptions, first: int = 0, in_parts: bool = False
) -> Iterator[_Stretch]:
    """Begins at the row `first`. With `in_parts`, a file that is one document gives its parts as records."""
    if in_parts and source.format == "text" and reading.split == "file":
        text = as_file(utf8(source.content(file), reading.encoding, line_feeds=True))
        left = reading.max_bytes or MAX_DOCUMENT_BYTES
        while part := text.read(min(TEXT_CHARS, left)):
            left -= len(part)
            yield _Stretch(1, partial(list, [part.decode(errors="ignore")]), file.tell())
        return
    row = 0
    for lot in FORMATS[source.format].read(source.content(file), reading, first):
        if lot.rows and row >= first:
            end = file.tell() if lot.share is None else lot.share * source.size
            yield _Stretch(lot.rows, partial(_texts, lot, reading), end)
        row += lot.rows


def _texts(lot: RecordChunk, reading: ReadingOptions) -> list[str | None]:
    with suppress(Exception):
        return list(checked_texts(lot.take(np.arange(lot.rows)), reading.max_bytes)[0].to_pylist())
    return []
