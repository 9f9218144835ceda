"""What every format's reader takes and yields."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from ..errors import InputError, UsageError

MAX_DOCUMENT = 256 << 20
TOO_LONG = "the record is over the limit of 256 MiB"

DOCUMENTS = pa.schema(
    {
        "file": pa.string(),
        "row": pa.int64(),
        "id": pa.string(),
        "text": pa.large_string(),
        "error": pa.string(),
    }
)


class Unreadable(Exception):
    """The rest of a file cannot be read. Other files still can."""


@dataclass(frozen=True)
class Reading:
    text_column: str = "text"
    encoding: str = "utf-8"
    split: str = "file"

    def __post_init__(self) -> None:
        if self.split not in ("file", "line", "paragraph"):
            raise UsageError(f"--split is {self.split!r}; give file, line or paragraph.")
        try:
            "".encode(self.encoding)
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
        except LookupError:
            raise UsageError(f"--encoding {self.encoding} is not a known text encoding.") from None


class Record(NamedTuple):
    text: str | None = None
    id: str | None = None
    error: str | None = None


def checked(text: str | None, id: str | None = None) -> Record:
    """Readers decode a bad byte to a lone surrogate, so that it fails its own record alone."""
    try:
        size = len(text.encode()) if text else 0
    except UnicodeEncodeError as error:
        code = ord(error.object[error.start])
        if 0xDC80 <= code <= 0xDCFF:
            cause = f"the byte 0x{code - 0xDC00:02X}, which is invalid in its encoding; see --encoding"
        else:
            cause = f"the lone surrogate U+{code:04X}, which is not valid Unicode"
        return Record(None, id, f"the text holds {cause}")
    return Record(None, id, TOO_LONG) if size > MAX_DOCUMENT else Record(text, id)


def escaped(text: str) -> str:
    """Valid Unicode for a label, with any lone surrogate written as an escape."""
    return text.encode(errors="backslashreplace").decode()


def find_column(wanted: str, names: Iterable[str]) -> str | None:
    """The exact name, or else the only one that differs in letter case or surrounding spaces."""
    close = [name for name in names if name.strip().casefold() == wanted.casefold()]
    return wanted if wanted in close else close[0] if len(close) == 1 else None


def missing_column(file: object, wanted: str, names: Iterable[str]) -> InputError:
    listed = ", ".join(list(names)[:40]) or "none"
    return InputError(
        f"{file} has no column {wanted!r}; it has {listed}. Pass --text-column with one of them, "
        "or leave the file out by naming the others with a glob."
    )
