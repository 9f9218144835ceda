"""Reads the inputs in order, as batches of documents."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from ..errors import InputError
from .formats import FORMATS
from .inputs import Input
from .records import DOCUMENTS, Reading, Record

_BATCH_ROWS, _BATCH_CHARS = 1024, 1 << 20

log = logging.getLogger("fastppl")


@dataclass(frozen=True)
class FileFailure:
    file: str
    last_good_row: int | None
    error: str

    def __str__(self) -> str:
        place = "" if self.last_good_row is None else f" after row {self.last_good_row}"
        return f"{self.file} could not be read{place}: {self.error}"


class Corpus:
    """Checks every input when made. A file that breaks is noted in `failures`, and the others go on."""

    def __init__(self, inputs: Sequence[Input], reading: Reading, limit: int | None) -> None:
        self._reading, self._limit = reading, limit
        self.failures: list[FileFailure] = []
        self.inputs = [each for each in inputs if self._passes_check(each)]
        if not self.inputs:
            raise InputError(f"{self.failures[0]}.")
        self._size = sum(each.size for each in self.inputs)
        self.complete = False
        self.share_read = 0.0

    def batches(self) -> Iterator[pa.RecordBatch]:
        taken = passed = 0
        for source in self.inputs:
            row = 0
            for records, position in self._chunks(source):
                wanted = records if self._limit is None else records[: self._limit - taken]
                taken += len(wanted)
                self.share_read = max(
                    (passed + position) / max(self._size, 1), taken / (self._limit or float("inf"))
                )
                if wanted:
                    texts, ids, errors = zip(*wanted, strict=True)
                    rows = range(row, row := row + len(wanted))
                    yield pa.record_batch(
                        [[source.name] * len(rows), rows, ids, texts, errors], schema=DOCUMENTS
                    )
                if len(wanted) < len(records):
                    return
            passed += source.size
        self.complete, self.share_read = not self.failures, 1.0

    def _passes_check(self, source: Input) -> bool:
        try:
            with source.path.open("rb") as file:
                FORMATS[source.format].check(file, self._reading)
        except InputError:
            raise
        except Exception as error:
            self.failures.append(FileFailure(source.name, None, _cause(error)))
            return False
        return True

    def _chunks(self, source: Input) -> Iterator[tuple[list[Record], int]]:
        """A file's records, each lot with the number of its bytes read by then."""
        held: list[Record] = []
        chars, row = 0, None
        try:
            with source.path.open("rb") as file:
                for row, record in enumerate(FORMATS[source.format].read(file, self._reading)):  # noqa: B007
                    held.append(record)
                    chars += len(record.text or "")
                    if len(held) >= _BATCH_ROWS or chars >= _BATCH_CHARS:
                        yield held, source.size if file.closed else file.tell()
                        held, chars = [], 0
        except Exception as error:  # Each decompressor has an error class of its own.
            failure = FileFailure(source.name, row, _cause(error))
            yield held, source.size  # A limit that ends among these rows never meets the damage.
            self.failures.append(failure)
            log.warning("%s.", failure)
        else:
            yield held, source.size


def _cause(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__
