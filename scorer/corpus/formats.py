"""The formats, and which file names mean which."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

from . import jsonl, parquet, text
from .records import Reading, Record


class Format(Protocol):
    def check(self, file: BinaryIO, reading: Reading) -> None:
        """Looks at the start of the file. Raises InputError for a wrong column."""

    def read(self, file: BinaryIO, reading: Reading) -> Iterator[Record]:
        """One record for each in the file, bad ones too."""


FORMATS: dict[str, Format] = {"jsonl": jsonl, "parquet": parquet, "text": text}

_SUFFIXES = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".txt", ".text", ".raw", ".md", ".rst"), "text"),
}
_COMPRESSIONS = (".gz", ".zst", ".zstd", ".bz2", ".xz")


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _COMPRESSIONS


def format_of(path: Path) -> str | None:
    name = Path(path.name.lower())
    return _SUFFIXES.get((name.with_suffix("") if is_compressed(name) else name).suffix)
