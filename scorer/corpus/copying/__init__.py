"""Copies some of an input's records to new files of the same format and compression, in one pass.

Each format has a function `copy`, which writes as it reads. It yields the chunks that the format's `read`
would, so that the same pass can tell whether the input still holds the records that were scored.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...errors import InputError, cause_of
from ...options import ReadingOptions
from ..checksums import ChecksumTotals
from ..documents import to_documents
from ..formats import FORMATS
from ..formats.csv import CSV, TSV
from ..formats.json import JSON, JSONL
from ..formats.records import RECORD_TOO_LONG
from ..inputs.input import Input
from ..io.compression import codec_of, compressing
from ..io.text_stream import File
from . import csv, json, tables, text
from .copies import Chunks, Copies, NoRoomError

# These are the errors of failed records that cannot be copied either.
LOST_RECORD_ERRORS = rf"^(row group \d+ is damaged|{RECORD_TOO_LONG.error})"

_Copy = Callable[[File, ReadingOptions, Copies], Chunks]
_CheckRoom = Callable[[File, ReadingOptions, Sequence[str]], None]


class _Copier(NamedTuple):
    copy: _Copy
    # It raises NoRoomError for a file that cannot gain scores. It is None if every file can.
    check_room: _CheckRoom | None


_COPIERS = {
    "jsonl": _Copier(partial(json.copy, JSONL), partial(json.check_room, JSONL)),
    "json": _Copier(partial(json.copy, JSON), partial(json.check_room, JSON)),
    "parquet": _Copier(tables.copy_parquet, None),
    "arrow": _Copier(tables.copy_arrow, None),
    "csv": _Copier(partial(csv.copy, CSV), partial(csv.check_room, CSV)),
    "tsv": _Copier(partial(csv.copy, TSV), partial(csv.check_room, TSV)),
    "wet": _Copier(text.copy_wet, text.check_room),
    "text": _Copier(text.copy_text, text.check_room),
}


def copy_records(
    source: Input, reading: ReadingOptions, copies: Copies, schema: pa.Schema | None = None
) -> ChecksumTotals:
    """Writes the copies, and counts the input's records. With their `schema`, it sums their checksums too."""
    format = FORMATS[source.format]
    totals = ChecksumTotals()
    with _copying(source), source.open(whole=True) as file, ExitStack() as stack:
        codec = None if format.is_random_access else codec_of(file)
        files = [
            stack.enter_context(compressing(out, codec, format.member_per_record)) for out in copies.files
        ]
        copies = replace(copies, files=files, is_checked=schema is not None)
        chunks = _COPIERS[source.format].copy(source.content(file), reading, copies)
        for chunk in stack.enter_context(closing(chunks)):
            if schema is not None and chunk.rows:
                indices = np.arange(chunk.rows)
                parsed = chunk.parse(indices)
                totals.add(to_documents(source.name, totals.rows + indices, parsed, schema, reading))
            else:
                totals.rows += chunk.rows
    return totals


def require_room_for_scores(source: Input, reading: ReadingOptions, names: Sequence[str]) -> None:
    """Raises InputError if the records of an input cannot gain fields of these names."""
    check_room = _COPIERS[source.format].check_room
    if check_room:
        with _copying(source), source.open() as file:
            check_room(source.content(file), reading, names)


@contextmanager
def _copying(source: Input) -> Iterator[None]:
    try:
        yield
    except NoRoomError as error:
        raise InputError(
            f"{source.location} cannot hold scores: {error}. Leave out --with-scores; "
            "the run folder has each record's scores by its file and row."
        ) from None
    except (OSError, InputError):
        raise
    except Exception as error:  # Each decompressor and file system has error classes of its own.
        raise InputError(f"{source.location} could not be copied: {cause_of(error)}.") from None
