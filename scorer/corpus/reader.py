"""Checks inputs, and reads one as chunks of documents."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from ..errors import InputError, cause_of
from ..options import ReadingOptions
from .documents import to_documents
from .formats import FORMATS
from .formats.columns import ColumnError, Header, list_names
from .formats.records import Indices, RecordChunk
from .inputs.input import Input, PipeChangedError, map_inputs
from .io.errors import AmbiguousError, CorruptDataError, UnreadableError, refuse_archive, refuse_lfs_pointer


class DocumentChunk(NamedTuple):
    """Consecutive rows of an input, of which only those that are asked for are parsed."""

    rows: range
    documents: Callable[[Indices], pa.RecordBatch]  # It parses the given rows. Call it once at most.
    share: float  # This much of the file has been read.


def check_inputs(inputs: Sequence[Input], reading: ReadingOptions) -> list[Header | UnreadableError]:
    """Returns each input's header or damage. A wrong column or an ambiguous file raises InputError."""

    def check(source: Input) -> Header | UnreadableError:
        try:
            return _read_header(source, reading)
        except ColumnError as error:
            raise InputError(f"{source.location} {error}") from None
        except AmbiguousError as error:
            raise AmbiguousError(f"{source.location} reads two ways: {cause_of(error)}.") from None
        except Exception as error:
            return UnreadableError(cause_of(error))

    return map_inputs(check, inputs)


def read_chunks(
    source: Input, reading: ReadingOptions, schema: pa.Schema, first: int = 0
) -> Iterator[DocumentChunk]:
    """Yields all of an input's rows. None before `first` may be asked for. Damage raises UnreadableError."""

    def parse(chunk: RecordChunk, start: int, rows: Indices) -> pa.RecordBatch:
        with _as_unreadable():
            return to_documents(source.name, rows, chunk.parse(rows - start), schema, reading)

    row = 0
    with _as_unreadable():
        with suppress(AmbiguousError):  # The rows before it are good, and reading meets it again.
            _read_header(source, reading)
        _require_same_size(source)
        with source.open(whole=True) as file:
            for chunk in FORMATS[source.format].reader.read(source.content(file), reading, first):
                share = file.tell() / max(source.size, 1) if chunk.share is None else chunk.share
                yield DocumentChunk(range(row, row + chunk.rows), partial(parse, chunk, row), min(share, 1))
                row += chunk.rows
        _require_same_size(source)


def _read_header(source: Input, reading: ReadingOptions) -> Header:
    format = FORMATS[source.format]
    with source.open() as file:
        content = source.content(file)
        refuse_lfs_pointer(content)
        refuse_archive(content)
        header = format.reader.check(content, reading)
    is_empty = not format.is_plain_text and not header.names
    missing = [name for name in reading.context_columns if name not in header.kept]
    if missing and not is_empty:
        raise ColumnError(f"has no column {missing[0]!r} for --context; it has {list_names(header.names)}.")
    return header


def _require_same_size(source: Input) -> None:
    if not source.pipe:
        with source.open() as file:
            if file.seek(0, os.SEEK_END) != source.size:
                raise UnreadableError("its size has changed since the run began")


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except (PipeChangedError, CorruptDataError):
        raise
    except ColumnError as error:
        raise UnreadableError(f"it {cause_of(error)}") from None
    except Exception as error:  # Each decompressor and file system has error classes of its own.
        raise UnreadableError(cause_of(error)) from None
