"""A run's inputs, read again for what its rows do not hold."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..conversations import IS_CONVERSATION, Conversation
from ..corpus.checksums import ChecksumTotals, RowFilter, in_bitmap, reread
from ..corpus.documents import KEPT_PREFIX, document_schema
from ..corpus.formats.columns import list_names
from ..corpus.inputs.discovery import find_inputs
from ..corpus.inputs.input import Input
from ..corpus.io.errors import UnreadableError
from ..corpus.reader import check_inputs
from ..errors import InputError, UsageError
from ..options import ALL_OPTIONS, ReadingOptions
from ..store.manifest import RunManifest
from ..store.parts import Parts


class RunInputs:
    """Reads a run's inputs as the run read them: where they were, or else in the folder `moved_to`."""

    def __init__(self, manifest: RunManifest, parts: Parts, moved_to: str | None) -> None:
        self._manifest = manifest
        self._parts = parts
        self._moved_to = moved_to
        self.reading = replace(ReadingOptions.from_keywords(manifest.settings), keep_columns=(), context=None)
        self._guessed_readings: dict[str, ReadingOptions] = {}

    def open(self, name: str) -> Input:
        """Finds an input, or raises InputError if it is missing or is not the file that was scored."""
        stored = self._manifest.inputs[name]
        if stored.fingerprint is None or self._manifest.settings["joined"]:
            raise InputError("The run's text was piped in or joined, so it cannot be read again.")
        location = posixpath.join(self._moved_to, name) if self._moved_to else stored.location
        try:
            (source,) = find_inputs([location], stored.format, lambda _: False)
        except (InputError, ValueError) as error:
            raise InputError(f"{error} If the inputs have moved, name their folder with --inputs.") from None
        if (source.size, source.fingerprint()) != (stored.size, stored.fingerprint):
            raise changed_input_error(source)
        return replace(source, name=name)

    def reading_of(self, source: Input) -> ReadingOptions:
        """Returns the options with which the run read this input."""
        is_guessed = self._manifest.settings["rules"] == 1 and self.reading.quoting == "auto"
        if not is_guessed or source.format not in ALL_OPTIONS["quoting"].formats:
            return self.reading
        if source.name not in self._guessed_readings:
            self._guessed_readings[source.name] = self._find_guessed_reading(source)
        return self._guessed_readings[source.name]

    def read_column(self, wanted: str) -> Iterator[pa.RecordBatch]:
        """Yields `file`, `row`, and the inputs' column as the strings `value`, for each row of the run."""
        wanted = wanted.removeprefix(KEPT_PREFIX)
        reading = replace(self.reading, keep_columns=[wanted])
        if not reading.keep_columns:
            raise UsageError("--by is empty; name a column, or file or folder.")
        sources = [self.open(name) for name in self._manifest.inputs if self._parts.ledger.rows[name]]
        self._require_column(sources, reading, wanted)
        columns = ["file", "row", KEPT_PREFIX + reading.keep_columns[0]]
        for source in sources:
            for batch in self._saved_rows(source, replace(reading, quoting=self.reading_of(source).quoting)):
                yield batch.select(columns).rename_columns(["file", "row", "value"])

    def read_beginnings(self, name: str, rows: Sequence[int], characters: int) -> dict[int, str]:
        """Returns the first characters of the texts in these rows of an input, or of their transcripts."""
        source = self.open(name)
        reading = self.reading_of(source)
        if source.format == "text":  # The whole file may be one document. A character has at most 4 bytes.
            reading = replace(reading, max_bytes=min(4 * characters, reading.max_bytes or 4 * characters))
        batches = _reread(source, reading, partial(np.intersect1d, rows), len(set(rows)), min(rows))
        beginnings = {}
        for batch in batches:
            for row, text, is_conversation in zip(
                batch["row"], batch["text"], batch[IS_CONVERSATION], strict=True
            ):
                if is_conversation.as_py() and text.is_valid:
                    beginning = Conversation(text.as_py()).as_transcript(characters // 4)
                else:
                    beginning = pc.utf8_slice_codeunits(text, 0, characters).as_py() or ""
                beginnings[row.as_py()] = beginning[:characters]
        return beginnings

    def verify(self, source: Input, reading: ReadingOptions) -> None:
        """Raises InputError if any scored text has changed. It reads them all, where `open` only samples."""
        for _ in self._saved_rows(source, reading):
            pass

    def _find_guessed_reading(self, source: Input) -> ReadingOptions:
        """fastppl 0.1.0 guessed at quoting where a file read two ways. The checksums tell what it chose."""
        for quoting in ("auto", "csv", "none"):
            reading = replace(self.reading, quoting=quoting)
            with suppress(InputError):
                self.verify(source, reading)
                return reading
        raise InputError(
            f"{source.location} has changed since it was scored, or an earlier fastppl misread it. "
            "Run the score command again, which says how to score it anew."
        )

    def _require_column(self, sources: list[Input], reading: ReadingOptions, wanted: str) -> None:
        by_quoting = defaultdict(list)
        for source in sources:
            by_quoting[self.reading_of(source).quoting].append(source)
        headers = [
            header
            for quoting, alike in by_quoting.items()
            for header in check_inputs(alike, replace(reading, quoting=quoting))
            if not isinstance(header, UnreadableError)
        ]
        if headers and not any(header.kept for header in headers):
            names = list_names(name for header in headers for name in header.names)
            raise InputError(
                f"Neither the run nor its inputs have a column {wanted!r}; the inputs have {names}."
            )

    def _saved_rows(self, source: Input, reading: ReadingOptions) -> Iterator[pa.RecordBatch]:
        """Yields the documents that the run has rows for, and then raises InputError if they have changed."""
        ledger = self._parts.ledger
        saved = in_bitmap(self._parts.saved(source.name))
        sums = ChecksumTotals(labels=None)
        for batch in _reread(source, reading, saved, ledger.rows[source.name]):
            sums.add(batch)
            yield batch
        if not ledger.matches(source.name, sums.rows, sums.texts, sums.labels):
            raise changed_input_error(source)


def changed_input_error(source: Input) -> InputError:
    """Returns the error for an input that is not as it was when it was scored."""
    return InputError(f"{source.location} has changed since it was scored.")


def _reread(
    source: Input, reading: ReadingOptions, among: RowFilter, count: int, first: int = 0
) -> Iterator[pa.RecordBatch]:
    schema = document_schema(dict.fromkeys(reading.keep_columns, pa.string()))
    try:
        yield from reread(source, reading, schema, among, count, first)
    except UnreadableError as damage:
        raise InputError(f"{source.location} could not be read: {damage}.") from None
