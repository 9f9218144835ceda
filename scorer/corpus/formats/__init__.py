"""The input formats. Each provides a `Reader`, which checks a file and reads its records.

To add a format:

1. Write a module here with the two functions of `Reader`; wet.py is a short example. They are given the
   file's decompressed bytes, whether it is local, remote, piped or in a zip archive.
2. Enter the module and its suffixes in `FORMATS` below.
3. Add the format's name to `FORMAT_NAMES` in options/reading.py, and to the table in docs/inputs.md.
4. Write its `copy` for `select` in corpus/copying/, and enter that in `_COPIERS` there.

A format gives its records as named columns, even if it has only one, which should then be called `text`.
"""

from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple, Protocol

from ...options import ReadingOptions
from ..io.compression import without_compression
from ..io.text_stream import File
from . import arrow, parquet, text, wet
from .columns import Header
from .csv import CSV, TSV
from .json import JSON, JSONL
from .records import RecordChunk


class Reader(Protocol):
    """The module or object that understands a format."""

    def check(self, file: File, reading: ReadingOptions) -> Header:
        """Returns the columns that the start of a file shows. Raises ColumnError if none holds the text."""

    def read(self, file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
        """Yields every record in a file, bad ones too. None before the row `first` will be parsed."""


class Format(NamedTuple):
    """A format's reader, the suffixes of its files, and what sets it apart from most others."""

    reader: Reader
    suffixes: str
    is_plain_text: bool = False  # Only `text` is. Every other format must have named columns.
    is_random_access: bool = False  # The reader jumps about in a file, so none is compressed as a whole.
    member_per_record: bool = False  # Other programs need each record in a gzip member of its own.
    # With one of these, a large file is sampled at a few places. The first gives the rows of each row group.
    # The second tells from a file's first bytes whether reading can begin after any line feed.
    group_rows: Callable[[File], list[int]] | None = None
    holds_lines: Callable[[bytes, ReadingOptions], bool] | None = None


_PROSE = ".txt .text .raw .md .rst"
_CODE = """.py .pyi .c .h .cc .cpp .cxx .hpp .cu .cs .java .kt .scala .go .rs .swift .m .js .jsx .mjs
.ts .tsx .rb .php .pl .lua .r .jl .hs .ml .ex .erl .clj .dart .zig .f90 .sh .bash .ps1 .sql .html .css .tex"""

FORMATS = {
    "jsonl": Format(JSONL, ".jsonl .ndjson", holds_lines=JSONL.holds_lines),
    "json": Format(JSON, ".json", holds_lines=JSON.holds_lines),
    "parquet": Format(parquet, ".parquet .pq", is_random_access=True, group_rows=parquet.group_rows),
    "arrow": Format(arrow, ".arrow .arrows .feather .ipc"),
    "csv": Format(CSV, ".csv"),
    "tsv": Format(TSV, ".tsv .tab"),
    "wet": Format(wet, ".wet", member_per_record=True),
    "text": Format(text, f"{_PROSE} {_CODE}", is_plain_text=True, holds_lines=text.holds_lines),
}

_FORMAT_BY_SUFFIX = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes.split()}
_CODE_SUFFIXES = frozenset(_CODE.split())


def suffix_of(name: str) -> str:
    """Returns the suffix of a file's name that comes before any of compression, in lower case."""
    return PurePosixPath(without_compression(name)).suffix.lower()


def format_of(name: str) -> str | None:
    """Returns the format that a file's name tells, if any."""
    return _FORMAT_BY_SUFFIX.get(suffix_of(name))


def is_code(name: str) -> bool:
    """Tells whether a file's name is that of source code."""
    return suffix_of(name) in _CODE_SUFFIXES
