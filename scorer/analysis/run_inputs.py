"""A run's inputs, read again for what its rows do not hold."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from ..corpus import (
    KEPT_PREFIX,
    ChecksumTotals,
    Input,
    RowFilter,
    UnreadableError,
    check_inputs,
    document_schema,
    find_inputs,
    in_bitmap,
    list_names,
    reread,
)
from ..errors import InputError, UsageError
from ..options import ReadingOptions
from ..store import Parts, RunManifest


class Sources:
    def __init__(self, manifest: RunManifest, parts: Parts, moved_to: str | None) -> None:
        self._manifest = manifest
        self._parts = parts
        self._moved_to = moved_to
        self.reading = replace(ReadingOptions.from_keywords(manifest.settings), keep_columns=(), context=None)
        self._quoting: dict[str, str] = {}  # by the input's name, where `reading_of` has found it

    def open(self, name: str) -> Input:
        """Refuses an input that is not the one that was scored."""
        known = self._manifest.inputs[name]
        if known.fingerprint is None or self._manifest.settings["joined"]:
            raise InputError("The run's text was piped in or joined, so it cannot be read again.")
        location = posixpath.join(self._moved_to, name) if self._moved_to else known.location
        try:
            (source,) = find_inputs([location], known.format, lambda _: False)
        except (InputError, ValueError) as error:
            raise InputError(f"{error} If the inputs have moved, name their folder with --inputs.") from None
        if (source.size, source.fingerprint()) != (known.size, known.fingerprint):
            raise changed(source)
        return replace(source, name=name)

    def reading_of(self, source: Input) -> ReadingOptions:
        """Returns how the run read this input.

        fastppl 0.1.0 guessed at quoting where a file read two ways. The marks tell what it chose.
        """
        is_guessed = self._manifest.settings["rules"] == 1 and self.reading.quoting == "auto"
        if not is_guessed or source.format not in ("csv", "tsv"):
            return self.reading
        if source.name not in self._quoting:
            fitting = (name for name in ("auto", "csv", "none") if self._fits(source, name))
            self._quoting[source.name] = next(fitting, "")
        if not self._quoting[source.name]:
            raise InputError(
                f"{source.location} has changed since it was scored, or an earlier fastppl misread it. "
                "Run the score command again, which says how to score it anew."
            )
        return replace(self.reading, quoting=self._quoting[source.name])

    def column(self, wanted: str) -> Iterator[pa.RecordBatch]:
        """`file`, `row` and the column as strings, for each row that the run holds."""
        wanted = wanted.removeprefix(KEPT_PREFIX)
        reading = replace(self.reading, keep_columns=[wanted])
        if not reading.keep_columns:
            raise UsageError("--by is empty; name a column, or file or folder.")
        inputs = [self.open(name) for name in self._manifest.inputs if self._parts.ledger.rows[name]]
        by_quoting = defaultdict(list)
        for source in inputs:
            by_quoting[self.reading_of(source).quoting].append(source)
        headers = [
            header
            for quoting, alike in by_quoting.items()
            for header in check_inputs(alike, replace(reading, quoting=quoting))
            if not isinstance(header, UnreadableError)
        ]
        if headers and not any(each.kept for each in headers):
            names = list_names(name for each in headers for name in each.names)
            raise InputError(
                f"Neither the run nor its inputs have a column {wanted!r}; the inputs have {names}."
            )
        for source in inputs:
            own_reading = replace(self.reading_of(source), keep_columns=reading.keep_columns)
            for batch in self._saved_rows(source, own_reading):
                yield batch.select(["file", "row", KEPT_PREFIX + reading.keep_columns[0]]).rename_columns(
                    ["file", "row", "value"]
                )

    def verify(self, source: Input) -> None:
        """Reads all the texts that were scored, where `open` only samples the file."""
        for _ in self._saved_rows(source, self.reading_of(source)):
            pass

    def texts(self, name: str, rows: Sequence[int], characters: int) -> dict[int, str]:
        """The beginnings of some documents."""
        most = 4 * characters
        source = self.open(name)
        reading = replace(self.reading_of(source), max_bytes=min(most, self.reading.max_bytes or most))
        among = partial(np.intersect1d, rows)
        found = _documents(source, reading, among, len(set(rows)), min(rows))
        return {
            each["row"]: (each["text"] or "")[:characters] for batch in found for each in batch.to_pylist()
        }

    def _fits(self, source: Input, quoting: str) -> bool:
        try:
            for _ in self._saved_rows(source, replace(self.reading, quoting=quoting)):
                pass
        except InputError:
            return False
        return True

    def _saved_rows(self, source: Input, reading: ReadingOptions) -> Iterator[pa.RecordBatch]:
        """Raises InputError at the end if their texts are not those that were scored."""
        ledger = self._parts.ledger
        saved = in_bitmap(self._parts.saved(source.name))
        sums = ChecksumTotals(labels=None)
        for batch in _documents(source, reading, saved, ledger.rows[source.name]):
            sums.add(batch)
            yield batch
        if not ledger.matches(source.name, sums.rows, sums.texts, sums.labels):
            raise changed(source)


def changed(source: Input) -> InputError:
    return InputError(f"{source.location} has changed since it was scored.")


def _documents(
    source: Input, reading: ReadingOptions, among: RowFilter, count: int, first: int = 0
) -> Iterator[pa.RecordBatch]:
    schema = document_schema(dict.fromkeys(reading.keep_columns, pa.string()))
    try:
        yield from reread(source, reading, schema, among, count, first)
    except UnreadableError as damage:
        raise InputError(f"{source.location} could not be read: {damage}.") from None
