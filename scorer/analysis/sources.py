"""A run's inputs, read again for what its rows do not hold."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace

import numpy as np
import pyarrow as pa

from ..corpus import (
    KEPT,
    Indices,
    Input,
    Reading,
    Unreadable,
    check_inputs,
    document_schema,
    find_inputs,
    listed,
    marks,
    pieces,
)
from ..errors import InputError
from ..store import Manifest, Parts


class Sources:
    def __init__(self, manifest: Manifest, parts: Parts, moved_to: str | None) -> None:
        self._manifest, self._parts, self._moved_to = manifest, parts, moved_to
        settings = {each.name: manifest.settings[each.name] for each in fields(Reading)}
        self.reading = replace(Reading(**settings), keep_columns=(), context=None)

    def open(self, name: str) -> Input:
        """Refuses an input that is not the one that was scored."""
        known = self._manifest.inputs[name]
        if known.sample is None or self._manifest.settings["joined"]:
            raise InputError("The run's text was piped in or joined, so it cannot be read again.")
        location = posixpath.join(self._moved_to, name) if self._moved_to else known.location
        try:
            (source,) = find_inputs([location], known.format, lambda _: False)
        except (InputError, ValueError) as error:
            raise InputError(f"{error} If the inputs have moved, name their folder with --inputs.") from None
        if (source.size, source.sample()) != (known.size, known.sample):
            raise InputError(f"{location} has changed since it was scored.")
        return replace(source, name=name)

    def column(self, wanted: str) -> Iterator[pa.RecordBatch]:
        """`file`, `row` and the column as strings, for each row that the run holds."""
        reading = replace(self.reading, keep_columns=[wanted := wanted.removeprefix(KEPT)])
        if not reading.keep_columns:
            raise InputError(f"Give the column as {wanted or 'a name'}.")
        inputs = [self.open(name) for name, rows in self._parts.ledger.rows.items() if rows]
        headers = [each for each in check_inputs(inputs, reading) if not isinstance(each, Unreadable)]
        if headers and not any(each.kept for each in headers):
            names = listed(headers[0].names)
            raise InputError(
                f"Neither the run nor its inputs have a column {wanted!r}; the inputs have {names}."
            )
        for source in inputs:
            for batch in self._saved_rows(source, reading):
                yield batch.select([0, 1, 3]).rename_columns(["file", "row", "value"])

    def verify(self, source: Input) -> None:
        """Reads all the texts that were scored, where `open` only samples the file."""
        for _ in self._saved_rows(source, self.reading):
            pass

    def _saved_rows(self, source: Input, reading: Reading) -> Iterator[pa.RecordBatch]:
        """Raises InputError at the end if their texts are not those that were scored."""
        saved, mark = np.unpackbits(self._parts.saved(source.name), bitorder="little"), 0
        end = len(saved) - int(saved[::-1].argmax()) if len(saved) else 0
        count = 0
        for batch in _documents(source, reading, 0, end, lambda rows: rows[saved[rows] > 0]):
            mark, count = mark + int(marks(batch).sum()), count + len(batch)
            yield batch
        ledger = self._parts.ledger  # A run that is still going may have saved more since that was read.
        if count <= ledger.rows[source.name] and mark % 2**64 != ledger.marks[source.name]:
            raise InputError(f"{source.location} has changed since it was scored.")

    def texts(self, name: str, rows: Sequence[int], characters: int) -> dict[int, str]:
        """The beginnings of some documents."""
        cut = min(4 * characters, self.reading.max_bytes or 4 * characters)
        reading = replace(self.reading, max_bytes=cut)
        found = _documents(
            self.open(name), reading, min(rows), max(rows) + 1, lambda some: np.intersect1d(some, rows)
        )
        return {
            each["row"]: (each["text"] or "")[:characters] for batch in found for each in batch.to_pylist()
        }


def _documents(
    source: Input, reading: Reading, first: int, end: int, among: Callable[[Indices], Indices]
) -> Iterator[pa.RecordBatch]:
    schema = document_schema(dict.fromkeys(reading.keep_columns, pa.string()))
    try:
        for piece in pieces(source, reading, schema, first):
            if len(rows := among(np.arange(max(piece.rows.start, first), min(piece.rows.stop, end)))):
                yield piece.documents(rows)
            if piece.rows.stop >= end:
                return
    except Unreadable as damage:
        raise InputError(f"{source.location} could not be read: {damage}.") from None
