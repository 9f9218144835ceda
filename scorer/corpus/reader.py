"""Checks inputs, and reads one as batches of documents."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from ..errors import InputError, cause_of
from ..options import ReadingOptions
from .columns import WrongColumn, list_names
from .documents import documents
from .formats import FORMATS
from .inputs.input import Input, PipeChanged, map_inputs
from .io.compression import compressing, compression_of
from .io.signatures import refuse_wrappers
from .io.text_stream import File
from .records import AmbiguousError, CorruptDataError, Header, Indices, Keep, RecordChunk, UnreadableError


class DocumentChunk(NamedTuple):
    rows: range
    documents: Callable[[Indices], pa.RecordBatch]  # of the rows given; to be called once at most
    share: float  # of the file, read by now


def check_inputs(inputs: Sequence[Input], reading: ReadingOptions) -> list[Header | UnreadableError]:
    """Raises InputError for a wrong column, or a file that reads two ways. The run reports any damage."""

    def check(source: Input) -> Header | UnreadableError:
        try:
            return _check(source, reading)
        except WrongColumn as error:
            raise InputError(f"{source.location} {error}") from None
        except AmbiguousError as doubt:
            raise AmbiguousError(f"{source.location} reads two ways: {cause_of(doubt)}.") from None
        except Exception as error:
            return UnreadableError(cause_of(error))

    return map_inputs(check, inputs)


def read_chunks(
    source: Input, reading: ReadingOptions, schema: pa.Schema, first: int = 0
) -> Iterator[DocumentChunk]:
    """All of the input's rows, of which none before `first` may be asked for. Damage raises Unreadable."""

    def take(lot: RecordChunk, start: int, rows: Indices) -> pa.RecordBatch:
        with _as_unreadable():
            return documents(source.name, rows, lot.take(rows - start), schema, reading)

    row = 0
    with _as_unreadable():
        with suppress(AmbiguousError):  # The rows before the doubt are good, and reading meets it again.
            _check(source, reading)
        _same_size(source)
        with source.open(whole=True) as file:
            for lot in FORMATS[source.format].read(source.content(file), reading, first):
                share = file.tell() / max(source.size, 1) if lot.share is None else lot.share
                yield DocumentChunk(range(row, row + lot.rows), partial(take, lot, row), min(share, 1))
                row += lot.rows
        _same_size(source)


def copy_records(source: Input, reading: ReadingOptions, keep: Keep, out: File) -> None:
    """In the input's format and compression."""
    with source.open(whole=True) as file:
        kind = None if source.format == "parquet" else compression_of(file)
        try:
            with compressing(out, kind, by_record=source.format == "wet") as packed:
                FORMATS[source.format].copy(source.content(file), reading, keep, packed)
        except (OSError, InputError):
            raise
        except Exception as error:
            raise InputError(f"{source.location} could not be copied: {cause_of(error)}.") from None


def _same_size(source: Input) -> None:
    if not source.pipe:
        with source.open() as file:
            if file.seek(0, os.SEEK_END) != source.size:
                raise UnreadableError("its size has changed since the run began")


def _check(source: Input, reading: ReadingOptions) -> Header:
    with source.open() as file:
        content = source.content(file)
        refuse_wrappers(content)
        header = FORMATS[source.format].check(content, reading)
    has_records = header.names or source.format == "text"
    if has_records and (missing := [name for name in reading.context_columns if name not in header.kept]):
        raise WrongColumn(f"has no column {missing[0]!r} for --context; it has {list_names(header.names)}.")
    return header


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except (PipeChanged, CorruptDataError):
        raise
    except WrongColumn as error:
        raise UnreadableError(f"it {cause_of(error)}") from None
    except Exception as error:  # Each decompressor and file system has error classes of its own.
        raise UnreadableError(cause_of(error)) from None
