"""What a run has done. Each part's footer holds a ledger of its own, and ledgers add up."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import pyarrow as pa

from ..metrics import Totals

REPAIR_ADVICE = "Put a sound copy of the file in its place if it is damaged, and run the score command again"

# Scores arrive with two checksums of each row. The ledger sums them, and the parts do not store them.
TEXT_CHECKSUM = "text checksum"
LABEL_CHECKSUM = "label checksum"  # It covers the row's id, its kept columns and its context.
CHECKSUM_COLUMNS = [TEXT_CHECKSUM, LABEL_CHECKSUM]


@dataclass(frozen=True)
class FileFailure:
    """An input that could not be read to its end."""

    file: str
    last_good_row: int | None
    error: str

    def __str__(self) -> str:
        place = "" if self.last_good_row is None else f" after row {self.last_good_row}"
        return f"{self.file} could not be read{place}: {self.error}"


class ReadResult(NamedTuple):
    """How the reading of a file ended. It is stored as a list, so the order of the fields is fixed."""

    size: int  # The file's size tells a damaged file from its repair.
    rows: int
    sampled_rows: int  # Without --sample, this is all of the rows.
    error: str | None
    is_corrupt: bool = False  # The rows before the damage may be wrong, so no repair can finish the file.

    def failure(self, file: str) -> FileFailure:
        """Returns the error as the summary shows it."""
        return FileFailure(file, self.rows - 1 if self.rows else None, str(self.error))


class ReadPosition(NamedTuple):
    """How far a file has been read, which tells roughly how many rows it has. It is stored as a list."""

    size: int
    sampled_rows: int
    share: float  # The rows lay in this fraction of the file.


@dataclass
class Ledger:
    """The totals of some saved rows and, by the name of each input, what is known of that input."""

    totals: Totals = field(default_factory=Totals)
    rows: Counter[str] = field(default_factory=Counter)
    text_checksums: Counter[str] = field(default_factory=Counter)
    # The sum is None if some of the rows are from fastppl 0.1.0, which had no checksums of labels.
    label_checksums: dict[str, int | None] = field(default_factory=dict)
    read_results: defaultdict[str, set[ReadResult]] = field(default_factory=lambda: defaultdict(set))
    # A pipe is recognized by the length and the checksum of each block that was read from it.
    pipe_blocks: defaultdict[str, dict[int, Sequence[int]]] = field(default_factory=lambda: defaultdict(dict))
    first_error: tuple[str, int, str] | None = None  # These are its file, its row and its cause.
    positions: dict[str, ReadPosition] = field(default_factory=dict)

    @classmethod
    def from_scores(cls, scores: pa.Table) -> Self:
        """Returns the ledger of these rows, which must have the CHECKSUM_COLUMNS."""
        ledger = cls(Totals.from_table(scores), first_error=_first_error(scores))
        sums = [("row", "count"), (TEXT_CHECKSUM, "sum"), (LABEL_CHECKSUM, "sum")]
        for group in scores.group_by("file", use_threads=False).aggregate(sums).to_pylist():
            file = group["file"]
            ledger.rows[file] = group["row_count"]
            ledger.text_checksums[file] = group[f"{TEXT_CHECKSUM}_sum"]
            ledger.label_checksums[file] = group[f"{LABEL_CHECKSUM}_sum"]
        return ledger

    @property
    def files(self) -> set[str]:
        """The inputs of which this ledger knows anything."""
        return {*self.rows, *self.read_results, *self.pipe_blocks, *self.positions}

    def without(self, files: Collection[str], other_rows: pa.Table) -> "Ledger":
        """Returns this ledger less all that it knows of `files`, given the scores of the other files."""
        rest = deepcopy(self)
        rest.totals = Totals.from_table(other_rows)
        rest.first_error = _first_error(other_rows)
        for by_file in (
            rest.rows,
            rest.text_checksums,
            rest.label_checksums,
            rest.read_results,
            rest.pipe_blocks,
            rest.positions,
        ):
            for file in files:
                by_file.pop(file, None)
        return rest

    def matches(self, file: str, rows: int, text_checksum: int, label_checksum: int | None) -> bool:
        """Tells whether the saved rows of `file` have this count and these sums. None is not compared."""
        known_labels = {label_checksum, self.label_checksums.get(file)} - {None}
        return (
            rows == self.rows[file] and text_checksum == self.text_checksums[file] and len(known_labels) < 2
        )

    def add(self, other: "Ledger") -> None:
        """Adds another ledger to this one."""
        self.totals += other.totals
        self.rows.update(other.rows)
        for file, checksum in other.text_checksums.items():
            self.text_checksums[file] = (self.text_checksums[file] + checksum) % 2**64
        for file, added in other.label_checksums.items():
            own = self.label_checksums.get(file, 0)
            self.label_checksums[file] = None if own is None or added is None else (own + added) % 2**64
        for file, results in other.read_results.items():
            self.read_results[file] |= results
        for file, blocks in other.pipe_blocks.items():
            known = self.pipe_blocks[file]
            for number, block in blocks.items():  # Of two readings of a block, the longer one stands.
                known[number] = max(tuple(block), tuple(known.get(number, ())))
        for file, position in other.positions.items():
            self.positions[file] = max(position, self.positions.get(file, position))
        self.first_error = min(filter(None, (self.first_error, other.first_error)), default=None)

    def piped_bytes(self, file: str) -> int:
        """Returns how much has been read of an input that is a pipe, and 0 for any other."""
        return sum(length for length, _ in self.pipe_blocks.get(file, {}).values())

    def complete_read(self, file: str, size: int) -> ReadResult | None:
        """Returns the result of reading a file of this size to its end, if that has been done."""
        results = self.read_results.get(file, ())
        return max((result for result in results if result.size == size and not result.error), default=None)

    def corruption(self, file: str) -> ReadResult | None:
        """Returns the result of a reading that cast doubt on the file's saved rows, if there was one."""
        return max((result for result in self.read_results.get(file, ()) if result.is_corrupt), default=None)

    def is_finished(self, file: str, size: int) -> bool:
        """Tells whether every row that the run wants of this file is saved."""
        result = self.complete_read(file, size)
        return result is not None and result.sampled_rows == self.rows[file] and not self.corruption(file)

    def failure(self, file: str, size: int) -> FileFailure | None:
        """Returns where the reading of a file broke off, unless a later try has finished it."""
        broken = [
            result for result in self.read_results.get(file, ()) if result.error and result.size == size
        ]
        worst = self.corruption(file) or max(broken, default=None)
        return worst.failure(file) if worst and not self.is_finished(file, size) else None

    def to_json(self) -> str:
        """Returns the ledger under the keys of run folder format 1."""
        content = {
            "totals": self.totals.state(),
            "rows": self.rows,
            "marks": self.text_checksums,
            "label_marks": self.label_checksums,
            "endings": {file: list(results) for file, results in self.read_results.items()},
            "blocks": self.pipe_blocks,
            "first_error": self.first_error,
            "positions": self.positions,
        }
        return json.dumps(content)

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        """Reads what `to_json` wrote."""
        stored = json.loads(content)
        ledger = cls(Totals.from_state(stored["totals"]), Counter(stored["rows"]), Counter(stored["marks"]))
        ledger.label_checksums = stored.get("label_marks", dict.fromkeys(stored["rows"]))
        for file, results in stored["endings"].items():
            ledger.read_results[file] = {ReadResult(*result) for result in results}
        for file, blocks in stored["blocks"].items():
            ledger.pipe_blocks[file] = {int(number): block for number, block in blocks.items()}
        for file, position in stored.get("positions", {}).items():
            ledger.positions[file] = ReadPosition(*position)
        ledger.first_error = stored["first_error"] and tuple(stored["first_error"])
        return ledger


def _first_error(scores: pa.Table) -> tuple[str, int, str] | None:
    failed = scores.select(["file", "row", "error"]).drop_null()
    return min(zip(*failed.to_pydict().values(), strict=True), default=None)
