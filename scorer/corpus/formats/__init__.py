"""The reader of each format."""

from collections.abc import Iterator
from typing import Protocol

from ...options import ReadingOptions
from ..io.text_stream import File
from ..records import Header, Keep, RecordChunk
from . import arrow, parquet, text, wet
from .csv import CSV, TSV
from .json import JSON, JSONL


class Format(Protocol):
    def check(self, file: File, reading: ReadingOptions) -> Header:
        """Looks at the start of the file. Raises WrongColumn if the text column is not there."""

    def read(self, file: File, reading: ReadingOptions, first: int = 0) -> Iterator[RecordChunk]:
        """Every record in the file, bad ones too. None before the row `first` will be taken."""

    def copy(self, file: File, reading: ReadingOptions, keep: Keep, out: File) -> None:
        """Writes a file of the same format with the records to keep, as they are."""


FORMATS: dict[str, Format] = {
    "jsonl": JSONL,
    "json": JSON,
    "parquet": parquet,
    "arrow": arrow,
    "csv": CSV,
    "tsv": TSV,
    "wet": wet,
    "text": text,
}
