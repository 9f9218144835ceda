"""Copies JSON records byte for byte, in their file's own layout, and adds fields to them."""

import json
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...options import ReadingOptions
from ..formats import json_records, records
from ..formats.json import TOKEN, JsonReader, Layout, line_content, split_records
from ..formats.records import BadRecord, BoundedBuffer
from ..io.errors import UnreadableError
from ..io.text_stream import File, Write, encoding_writers, is_plain_utf8, stored_chunks, utf8_chunks
from .copies import DROPPED, FIELD_PREFIX, Chunks, Copies, NoRoomError, counted_chunk

_NOT_OBJECTS = "its records are not JSON objects"
_PREFIX = FIELD_PREFIX.encode()
_CHECKED_RECORDS = 1000
_THREADED_BYTES = 1 << 20
_PENDING_WRITES = 4


class _Frame(NamedTuple):
    """What a file has before its records, between them and after them."""

    opening: bytes
    separator: bytes
    closing: bytes


_FRAMES: dict[Layout, _Frame] = {
    "lines": _Frame(b"", b"", b""),  # A line has its own ending.
    "array": _Frame(b"[\n", b",\n", b"\n]\n"),
    "objects": _Frame(b"", b"\n", b"\n"),
}


def copy(reader: JsonReader, file: File, reading: ReadingOptions, copies: Copies) -> Chunks:
    """Writes the records to their copies. UTF-8 that need not be parsed is not decoded either."""
    is_verbatim = not copies.is_checked and is_plain_utf8(file, reading.encoding)
    if is_verbatim:
        writers: list[Write] = [out.write for out in copies.files]
        chunks = stored_chunks(file)
    else:
        file, writers = encoding_writers(file, reading.encoding, copies.files)
        chunks = utf8_chunks(file, reading.encoding)
    layout, chunks = reader.find_layout(chunks, reading)
    if is_verbatim and layout == "lines":
        yield from _copy_lines(chunks, copies)
    else:
        raws = _copy_one_by_one(split_records(layout, chunks), copies, writers, _FRAMES[layout])
        yield from json_records.record_chunks(raws, reading)


def check_room(reader: JsonReader, file: File, reading: ReadingOptions, names: Sequence[str]) -> None:
    """Raises NoRoomError if the file's records are bare strings."""
    has_strings = False
    for raw in islice(reader.raw_records(file, reading), _CHECKED_RECORDS):
        opening = raw.lstrip()[:1] if isinstance(raw, bytes) else b""
        if opening == b"{":
            return
        has_strings |= opening == b'"'
    if has_strings:
        raise NoRoomError(_NOT_OBJECTS)


def _copy_lines(chunks: Iterable[bytes], copies: Copies) -> Chunks:
    """Filters many lines at a time, since Python takes longer over a short line than the disk does.

    A second thread compresses and writes them, unless the file is so small that it is not worth starting.
    """
    row = 0
    size = 0
    pending: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1, "fastppl-write") as executor:
        for lines in _line_arrays(chunks):
            size += lines.get_total_buffer_size()
            pieces = list(_split(lines, row, copies))
            if size < _THREADED_BYTES:
                _write_lines(pieces)
            else:
                pending.append(executor.submit(_write_lines, pieces))
            if len(pending) > _PENDING_WRITES:
                pending.popleft().result()
            row += len(lines)
        for future in pending:
            future.result()
    yield counted_chunk(row)


def _split(
    lines: pa.LargeBinaryArray, row: int, copies: Copies
) -> Iterator[tuple[File, pa.LargeBinaryArray]]:
    """Yields each file that gets some of the lines that begin at `row`, with those lines and their scores."""
    targets = copies.targets_from(row, len(lines))
    for number, out in enumerate(copies.files):
        is_wanted = targets == number
        if is_wanted.any():
            kept = lines if is_wanted.all() else lines.filter(is_wanted)
            if kept.null_count:
                raise UnreadableError(records.NO_MEMORY.error)
            yield out, _lines_with_fields(kept, copies.scores_of(row, is_wanted)) if copies.scores else kept


def _write_lines(pieces: Iterable[tuple[File, pa.LargeBinaryArray]]) -> None:
    for out, lines in pieces:
        content, _ = _joined(lines)
        out.write(content.data)


def _joined(lines: pa.LargeBinaryArray) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Returns the bytes of all lines without copying them, and the place after each line in those."""
    _, offsets, data = lines.buffers()
    bounds = np.frombuffer(offsets, np.int64)[lines.offset :][: len(lines) + 1]
    return np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]], bounds[1:] - bounds[0]


def _lines_with_fields(lines: pa.LargeBinaryArray, scores: pa.RecordBatch) -> pa.LargeBinaryArray:
    """Does what `_with_fields` does to each line, and at once where all are of the usual kind."""
    content, ends = _joined(lines)
    are_usual = (
        _are_scored(scores).all()
        and pc.all(pc.ends_with(lines, "}\n")).as_py()
        and (content[ends - 3] > ord(" ")).all()
        and not _has_prefix(content)
    )
    if are_usual:
        ending, nothing = pa.array([b"}\n", b""], pa.large_binary())
        return pc.binary_join_element_wise(pc.binary_slice(lines, 0, -2), _members(scores), ending, nothing)
    pairs = zip(lines.to_pylist(), _spell_fields(scores), strict=True)
    return pa.array(
        [_with_fields(raw, scores.schema.names, *fields) for raw, fields in pairs], pa.large_binary()
    )


def _has_prefix(content: NDArray[np.uint8]) -> bool:
    """Looks for _PREFIX from its last byte, which is rare. That is several times faster than `in`."""
    places = np.flatnonzero(content[len(_PREFIX) - 1 :] == _PREFIX[-1])
    for offset, byte in enumerate(_PREFIX):
        places = places[content[places + offset] == byte]
    return bool(len(places))


def _line_arrays(chunks: Iterable[bytes]) -> Iterator[pa.LargeBinaryArray]:
    """Yields the records of `split_records` in arrays. One that is too long is null."""
    cut_line = BoundedBuffer(records.MAX_RECORD_BYTES + 1)  # The line feed does not count toward the limit.
    for chunk in chunks:
        start = chunk.find(b"\n") + 1
        if not start:
            cut_line.write(chunk)
            continue
        cut_line.write(chunk[:start])
        first_line = cut_line.take()
        if isinstance(first_line, BadRecord) or len(first_line) > len(chunk):
            yield _records_on([first_line])
            first_line = b""
        end = chunk.rfind(b"\n") + 1
        cut_line.write(chunk[end:])
        yield _split_lines(first_line + memoryview(chunk)[start:end])
    yield _records_on([cut_line.take()])


def _split_lines(block: bytes) -> pa.LargeBinaryArray:
    """Returns the records of whole lines, as a view of `block` unless a line is blank or unusual."""
    content = np.frombuffer(block, np.uint8)
    bounds = np.concatenate([[0], np.flatnonzero(content == ord("\n")) + 1], dtype=np.int64)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(block)]
    lines = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
    return lines if (content[bounds[:-1]] == ord("{")).all() else _records_on(lines.to_pylist())


def _records_on(lines: Iterable[bytes | BadRecord]) -> pa.LargeBinaryArray:
    raws = filter(None, map(line_content, lines))
    return pa.array([raw if isinstance(raw, bytes) else None for raw in raws], pa.large_binary())


def _copy_one_by_one(
    raws: Iterator[bytes | BadRecord], copies: Copies, writers: list[Write], frame: _Frame
) -> Iterator[bytes | BadRecord]:
    """Yields each record once it is written."""
    names = copies.scores.schema.names if copies.scores else []
    separators = [b""] * len(writers)
    for write in writers:
        write(frame.opening)
    for raw, (target, fields) in zip(raws, copies.one_by_one(_spell_fields), strict=False):
        if target != DROPPED:
            if isinstance(raw, BadRecord):
                raise UnreadableError(raw.error)
            writers[target](separators[target] + (_with_fields(raw, names, *fields) if fields else raw))
            separators[target] = frame.separator
        yield raw
    for write in writers:
        write(frame.closing)


def _spell_fields(scores: pa.RecordBatch) -> Iterable[tuple[bytes, bool]]:
    """Returns each row's members as JSON, and whether the row was scored."""
    return zip(_members(scores).to_pylist(), _are_scored(scores).tolist(), strict=True)


def _are_scored(scores: pa.RecordBatch) -> NDArray[np.bool_]:
    return np.asarray(scores[FIELD_PREFIX + "tokens"]) > 0


def _members(scores: pa.RecordBatch) -> pa.LargeBinaryArray:
    parts = []
    for name, column in zip(scores.schema.names, scores.columns, strict=True):
        numbers = column.cast(pa.string())
        if pa.types.is_floating(column.type) and pc.any(pc.equal(pc.floor(column), column)).as_py():
            # A reader that meets only whole numbers in its first file would take the field for integers.
            numbers = pc.replace_substring_regex(numbers, r"^(-?\d+)$", r"\1.0")
        parts += [f", {json.dumps(name)}: ", numbers.fill_null("null")]
    return pc.binary_join_element_wise(*parts, "").cast(pa.large_binary())


def _with_fields(raw: bytes, names: Collection[str], members: bytes, is_scored: bool) -> bytes:
    """Adds `members`, which begin with a comma, to an object. A failed record that is none stays as it is."""
    if not is_scored and not _is_object(raw):
        return raw
    if not raw.lstrip().startswith(b"{"):
        raise NoRoomError(_NOT_OBJECTS)
    if _PREFIX in raw:
        raw = _without_fields(raw, names)
    body = raw[: raw.rindex(b"}")].rstrip()
    return b"".join((body, members.removeprefix(b", ") if body.endswith(b"{") else members, raw[len(body) :]))


def _is_object(raw: bytes) -> bool:
    try:
        return isinstance(json.loads(raw.decode(errors="replace"), parse_int=str, strict=False), dict)
    except (ValueError, RecursionError):
        return False


def _without_fields(raw: bytes, names: Collection[str]) -> bytes:
    """Removes an object's own members of these names, since many readers refuse a name that comes twice."""
    bounds = []  # These are the places of the object's braces, and of the commas between its members.
    depth = 0
    for token in TOKEN.finditer(raw):
        symbol = raw[token.start()]
        depth += symbol in b"[{"
        if depth == 1 and symbol in b"{,}":
            bounds.append(token.start())
        depth -= symbol in b"]}"
    keys = tuple(json.dumps(name).encode() for name in names)
    members = (raw[start + 1 : end] for start, end in pairwise(bounds))
    kept = b",".join(member for member in members if not member.lstrip().startswith(keys))
    return raw[: bounds[0] + 1] + kept + raw[bounds[-1] :]
