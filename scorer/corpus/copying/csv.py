"""Copies the rows of CSV and TSV as they are, and adds cells to their ends."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ...options import ReadingOptions
from ..formats.csv import CsvReader, data_rows, record_chunks
from ..formats.csv_dialect import NO_DELIMITER, Dialect
from ..formats.records import BadRecord
from ..io.errors import UnreadableError
from ..io.text_stream import File, encode_utf8, encoding_writers
from .copies import DROPPED, FIELD_PREFIX, Chunks, Copies, NoRoomError

_IN_NUMBERS = "0123456789+-.e"


def copy(reader: CsvReader, file: File, reading: ReadingOptions, copies: Copies) -> Chunks:
    """Writes the header and any titles above it to every copy, and each row to its own."""
    file, writers = encoding_writers(file, reading.encoding, copies.files)
    lines, header = reader.open(file, reading)
    dialect = lines.dialect
    names = copies.scores.schema.names if copies.scores else []
    delimiter = dialect.delimiter + " " * dialect.is_spaced
    width = _own_width(dialect)
    # The scores of an earlier selection stay, unless these replace them.
    staying = [place for place, name in enumerate(dialect.names) if place >= width and name not in names]

    def with_cells(text: str, cells: list[str], added: str) -> str:
        earlier = [cells[place] if place < len(cells) else "" for place in staying]
        if earlier and _breaks_cells("".join(earlier), dialect):
            raise NoRoomError(f"one of its last columns begins with {FIELD_PREFIX}, but holds no numbers")
        return _with_cells(text, cells, width, dialect.delimiter, delimiter.join(["", *earlier]) + added)

    if names and header:
        header = with_cells(header, dialect.names, delimiter.join(["", *names]))
    for write in writers:
        write(encode_utf8(header))

    def copied_rows() -> Iterator[list[str] | BadRecord]:
        routes = copies.one_by_one(partial(_spell_cells, delimiter))
        for cells, (target, scores) in zip(data_rows(lines, reading), routes, strict=False):
            if target != DROPPED:
                text = "".join(lines.row)
                if isinstance(cells, BadRecord):  # It has no last cell that scores could follow.
                    if not text:
                        raise UnreadableError(cells.error)
                elif scores:
                    text = with_cells(text, cells, scores)
                writers[target](encode_utf8(text))
            yield cells

    yield from record_chunks(copied_rows(), dialect.names, reading)


def check_room(reader: CsvReader, file: File, reading: ReadingOptions, names: Sequence[str]) -> None:
    """Raises NoRoomError if cells under these names would change how the file's own cells are read."""
    lines, _ = reader.open(file, reading)
    dialect = lines.dialect
    if dialect.delimiter == NO_DELIMITER:
        raise NoRoomError("it has one column and no delimiter, so its texts may hold any that is added")
    if _breaks_cells("".join(names) + _IN_NUMBERS, dialect):
        raise NoRoomError("its delimiter or a quote occurs in the scores or in their names")
    taken = [name for name in dialect.names[: _own_width(dialect)] if name in names]
    if taken:
        raise NoRoomError(f"it has a column {taken[0]}, which could be replaced only among its last ones")


def _breaks_cells(text: str, dialect: Dialect) -> bool:
    """Tells whether a cell would need quotes to hold this text."""
    return not set(text).isdisjoint(dialect.delimiter + '"\r\n')


def _own_width(dialect: Dialect) -> int:
    """Returns the number of columns without those last ones that an earlier selection has added."""
    own = (number for number, name in enumerate(dialect.names, 1) if not name.startswith(FIELD_PREFIX))
    return max(own, default=len(dialect.names))


def _spell_cells(delimiter: str, scores: pa.RecordBatch) -> list[str]:
    cells = [column.cast(pa.string()).fill_null("") for column in scores.columns]
    return list(pc.binary_join_element_wise("", *cells, delimiter).to_pylist())


def _with_cells(text: str, cells: list[str], width: int, delimiter: str, added: str) -> str:
    """Pads or cuts a row to `width` cells, and puts `added` before its line ending."""
    body = text.rstrip("\r\n")
    cut_delimiters = sum(1 + cell.count(delimiter) for cell in cells[width:])
    kept = body.rsplit(delimiter, cut_delimiters)[0]
    return kept + delimiter * (width - len(cells)) + added + text[len(body) :]
