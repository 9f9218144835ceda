"""Takes a sample of bounded size from a corpus of any size, and estimates how much text that holds."""

import io
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from ..conversations import Conversation
from ..options import ReadingOptions
from .documents import texts_of
from .formats import FORMATS
from .formats.records import MAX_DOCUMENT_BYTES, RecordChunk
from .inputs.input import Input
from .io.text_stream import File, as_file, utf8_chunks

SAMPLE_PLACES = 32
BYTES_PER_PLACE = 1 << 20  # A sample reads this much of a pipe, or at each place of a file that can seek.
SAMPLE_READ_BYTES = 128 << 20  # A sample reads this much, in all, of files that it reads from their start.

_TEXTS_PER_PLACE = 32
_TEXT_CHARS = 50_000  # A longer text is cut short.
_FEWEST_CHUNKS = 8  # A sample keeps texts from at least so many chunks, if there are that many.
_GOLDEN_RATIO = 0.6180339887  # Its multiples are spread evenly between whole numbers.


class TextSample:
    """Takes chunks of records as they come, and keeps some dozens of texts at each of `places` places."""

    def __init__(self, places: int = SAMPLE_PLACES) -> None:
        self.places = places
        self.rows = 0
        self._parsed_rows = 0
        self._parsed_bytes = 0
        self._chunks = 0
        self._stride = 1
        self._kept: list[list[str]] = []

    def add(self, rows: int, parse: Callable[[], Sequence[str | None]]) -> None:
        """Adds a chunk of so many rows. `parse` gives their texts, and is called only if they are wanted."""
        if not rows:
            return
        if self._chunks % self._stride == 0:
            texts = list(filter(None, parse()))
            self._parsed_rows += rows
            self._parsed_bytes += sum(len(text.encode()) for text in texts)
            self._kept.append(self._subsample(texts))
            if len(self._kept) > 2 * max(self.places, _FEWEST_CHUNKS):
                self._kept = self._kept[::2]
                self._stride *= 2
        self._chunks += 1
        self.rows += rows

    @property
    def texts(self) -> list[str]:
        """The sampled texts, in their order, with the longest cut short."""
        return self._subsample(list(chain.from_iterable(self._kept)))

    @property
    def text_bytes(self) -> float:
        """An estimate of the bytes of text in all chunks."""
        return self._parsed_bytes * self.rows / max(self._parsed_rows, 1)

    def _subsample(self, texts: list[str]) -> list[str]:
        chosen = random.Random(0).sample(range(len(texts)), min(len(texts), self.places * _TEXTS_PER_PLACE))
        return [_cut_short(texts[index]) for index in sorted(chosen)]


class CorpusSample(NamedTuple):
    """Some texts of a corpus, and the bytes of text in all of it."""

    texts: list[str]  # They are in input order, with the longest cut short.
    text_bytes: float | None  # This is an estimate unless the inputs are small, and None for a pipe.


class _TextChunk(NamedTuple):
    rows: int
    texts: Callable[[], Sequence[str | None]]  # The records are parsed only if this is called.
    end: float  # So many bytes of the file have been read.


def sample_corpus(
    inputs: Sequence[Input], reading: ReadingOptions, limit: int | None = None, to_the_end: bool = False
) -> CorpusSample:
    """Samples all of the inputs, or their first `limit` records.

    It sees only the beginning of a pipe. Unless it is to read `to_the_end`, it also sees only the beginnings
    of inputs that are larger than SAMPLE_READ_BYTES and must be read from their start.
    """
    samplers = [_FileSampler(source, reading) for source in inputs]
    budget = math.inf if to_the_end else SAMPLE_READ_BYTES
    is_piped = any(source.pipe for source in inputs)
    if limit is None and not is_piped:
        texts, text_bytes = _sample_evenly(samplers, budget)
    else:
        sample = _sample_start(samplers, limit, BYTES_PER_PLACE if is_piped else budget)
        texts = sample.texts
        text_bytes = None if is_piped else sample.text_bytes
    if not texts:  # This reads until there is text, so a sample is empty only if there is nothing to score.
        all_texts = (text for sampler in samplers for chunk in sampler.chunks() for text in chunk.texts())
        first_texts = islice(filter(None, islice(all_texts, limit)), _TEXTS_PER_PLACE)
        texts = list(map(_cut_short, first_texts))
    return CorpusSample(texts, text_bytes)


def _cut_short(text: str) -> str:
    if len(text) <= _TEXT_CHARS:
        return text
    return text.shortened(_TEXT_CHARS // 4) if isinstance(text, Conversation) else text[:_TEXT_CHARS]


def _sample_start(samplers: list["_FileSampler"], limit: int | None, budget: float) -> TextSample:
    sample = TextSample()
    for sampler in samplers:
        for chunk in sampler.chunks():
            if limit is not None and sample.rows + chunk.rows >= limit:
                texts = chunk.texts()[: limit - sample.rows]
                sample.add(len(texts), partial(list, texts))
                return sample
            sample.add(chunk.rows, chunk.texts)
            if chunk.end >= budget:
                return sample
        budget -= sampler.source.size
    return sample


def _sample_evenly(samplers: list["_FileSampler"], budget: float) -> CorpusSample:
    """Gives each input those of SAMPLE_PLACES evenly spaced places that lie in it."""
    sizes = [sampler.source.size for sampler in samplers]
    total = sum(sizes)
    offsets = (np.arange(SAMPLE_PLACES) + 0.5) * total / SAMPLE_PLACES
    places = Counter(np.searchsorted(np.cumsum(sizes), offsets).tolist())
    # Each file that is opened stands for so many bytes of the inputs.
    weights = {index: count * total / SAMPLE_PLACES for index, count in places.items()}
    if len(sizes) <= SAMPLE_PLACES:
        weights = dict(enumerate(sizes))
    texts = []
    text_bytes = 0.0
    for number, (index, weight) in enumerate(weights.items()):
        sample = TextSample(max(places[index], 1))
        # Files are often alike in their order, so each is entered at other shares of its length.
        shares = (np.arange(sample.places) + number * _GOLDEN_RATIO % 1) / sample.places
        file_budget = math.inf if total <= budget else budget * sample.places / SAMPLE_PLACES
        bytes_read = float(sizes[index])
        with suppress(Exception):  # Damage is the run's to report.
            bytes_read = samplers[index].fill(sample, shares.tolist(), file_budget)
        texts += sample.texts
        text_bytes += weight * sample.text_bytes / max(bytes_read, 1)
    return CorpusSample(texts, text_bytes)


class _FileSampler:
    """Reads the texts of one input, from its start or at some places."""

    def __init__(self, source: Input, reading: ReadingOptions) -> None:
        self.source = source
        self._reading = reading
        self._format = FORMATS[source.format]

    def fill(self, sample: TextSample, shares: list[float], budget: float) -> float:
        """Samples the file at `shares` of its length, or else its start. Returns the bytes covered."""
        size = self.source.size
        with self.source.open() as file:
            # To seek in an archive's member would decompress it.
            if size > len(shares) * BYTES_PER_PLACE and not self.source.archive:
                group_rows = self._format.group_rows(file) if self._format.group_rows else []
                if len(group_rows) >= SAMPLE_PLACES:
                    for share in shares:
                        self._add_row_group(sample, file, group_rows, int(share * len(group_rows)))
                    return size * sample.rows / max(sum(group_rows), 1)
                if self._holds_plain_lines(file):
                    return sum(self._add_lines(sample, file, share) for share in shares)
        for chunk in self.chunks(in_parts=True):
            sample.add(chunk.rows, chunk.texts)
            if chunk.end >= budget:
                return chunk.end
        return size

    def chunks(self, in_parts: bool = False) -> Iterator[_TextChunk]:
        """Yields the chunks before any damage. With `in_parts`, a file that is one document gives many."""
        # To open a pipe for the whole read would use it up. For a remote file, that takes fewer requests.
        with suppress(Exception), self.source.open(whole=not self.source.pipe) as file:
            yield from self._chunks_of(file, in_parts=in_parts)

    def _add_row_group(self, sample: TextSample, file: File, group_rows: list[int], group: int) -> None:
        end_rows = sample.rows + group_rows[group]
        bytes_before = sample.text_bytes
        for chunk in self._chunks_of(file, first=sum(group_rows[:group])):
            sample.add(chunk.rows, chunk.texts)
            if sample.rows >= end_rows or sample.text_bytes - bytes_before >= BYTES_PER_PLACE:
                break

    def _add_lines(self, sample: TextSample, file: File, share: float) -> int:
        """Adds the lines at one place as one chunk, so that places count alike. Returns the bytes read."""
        file.seek(int(share * (self.source.size - BYTES_PER_PLACE)))
        if share:
            file.readline(MAX_DOCUMENT_BYTES)
        lines = file.read(BYTES_PER_PLACE) + file.readline(MAX_DOCUMENT_BYTES)
        texts: list[str | None] = []
        with suppress(Exception):
            for chunk in self._chunks_of(io.BytesIO(lines), in_parts=True):
                texts += chunk.texts()
        sample.add(len(texts), texts.copy)
        return len(lines)

    def _holds_plain_lines(self, file: File) -> bool:
        """Tells whether reading can begin after any line feed. That rules out compression, UTF-16 and CR."""
        if self._format.holds_lines is None:
            return False
        head = file.read(4096)
        stored = io.BytesIO(head)
        is_utf16 = b"\0" in head or head[:1] in b"\xfe\xff"
        if self.source.content(stored) is not stored or is_utf16 or (b"\r" in head and b"\n" not in head):
            return False
        return self._format.holds_lines(head, self._reading)

    def _chunks_of(self, file: File, first: int = 0, in_parts: bool = False) -> Iterator[_TextChunk]:
        reading = self._reading
        content = self.source.content(file)
        if in_parts and self._format.is_plain_text and reading.split == "file":
            text = as_file(utf8_chunks(content, reading.encoding, translate_newlines=True))
            bytes_left = reading.max_bytes or MAX_DOCUMENT_BYTES
            while part := text.read(min(_TEXT_CHARS, bytes_left)):
                bytes_left -= len(part)
                yield _TextChunk(1, [part.decode(errors="ignore")].copy, file.tell())
            return
        row = 0
        for chunk in self._format.reader.read(content, reading, first):
            if chunk.rows and row >= first:
                end = file.tell() if chunk.share is None else chunk.share * self.source.size
                yield _TextChunk(chunk.rows, partial(self._parse, chunk), end)
            row += chunk.rows

    def _parse(self, chunk: RecordChunk) -> list[str | None]:
        with suppress(Exception):
            return texts_of(chunk.parse(np.arange(chunk.rows)), self._reading)
        return []
