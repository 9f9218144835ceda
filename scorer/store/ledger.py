"""What a run has done. Each part's footer holds a ledger of its own, and ledgers add."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import pyarrow as pa

from ..metrics import Totals

REPAIR_ADVICE = "Put a sound copy of the file in its place if it is damaged, and run the score command again"

# These columns of scores on their way here are checksums of each row, which are summed and not stored.
TEXT_CHECKSUM = "text mark"
LABEL_CHECKSUM = "label mark"  # of its id, its kept columns and its context
CHECKSUM_COLUMNS = [TEXT_CHECKSUM, LABEL_CHECKSUM]


class ReadResult(NamedTuple):
    """How the reading of a file ended."""

    size: int  # which tells a damaged file from its repair
    rows: int
    taken: int  # those of the rows that are in the sample
    error: str | None
    garbled: bool = False  # The rows before the damage may be wrong, so no repair can finish the file.

    def failure(self, file: str) -> "FileFailure":
        return FileFailure(file, self.rows - 1 if self.rows else None, str(self.error))


@dataclass(frozen=True)
class FileFailure:
    file: str
    last_good_row: int | None
    error: str

    def __str__(self) -> str:
        place = "" if self.last_good_row is None else f" after row {self.last_good_row}"
        return f"{self.file} could not be read{place}: {self.error}"


@dataclass
class Ledger:
    totals: Totals = field(default_factory=Totals)
    rows: Counter[str] = field(default_factory=Counter)  # saved, by file
    marks: Counter[str] = field(default_factory=Counter)  # of the saved rows' texts, summed by file
    # This is the same sum for their labels, or None if some rows are from fastppl 0.1.0, which had none.
    label_marks: dict[str, int | None] = field(default_factory=dict)
    endings: defaultdict[str, set[ReadResult]] = field(default_factory=lambda: defaultdict(set))
    # Of each pipe: the length and checksum of each block read.
    blocks: defaultdict[str, dict[int, Sequence[int]]] = field(default_factory=lambda: defaultdict(dict))
    first_error: tuple[str, int, str] | None = None  # file, row, cause

    @classmethod
    def of(cls, scores: pa.Table) -> Self:
        """`scores` have the columns MARKS."""
        ledger = cls(Totals.from_table(scores), first_error=_first_error(scores))
        sums = [("row", "count"), (TEXT_CHECKSUM, "sum"), (LABEL_CHECKSUM, "sum")]
        for group in scores.group_by("file", use_threads=False).aggregate(sums).to_pylist():
            file = group["file"]
            ledger.rows[file] = group["row_count"]
            ledger.marks[file] = group[f"{TEXT_CHECKSUM}_sum"]
            ledger.label_marks[file] = group[f"{LABEL_CHECKSUM}_sum"]
        return ledger

    @property
    def files(self) -> set[str]:
        """Those of which it knows anything."""
        return {*self.rows, *self.endings, *self.blocks}

    def without(self, files: Collection[str], other_rows: pa.Table) -> "Ledger":
        """Returns this ledger less all that it knows of `files`, given the scores of the other files."""
        rest = deepcopy(self)
        rest.totals = Totals.from_table(other_rows)
        rest.first_error = _first_error(other_rows)
        for file in files:
            for by_file in (rest.rows, rest.marks, rest.label_marks, rest.endings, rest.blocks):
                by_file.pop(file, None)
        return rest

    def holds(self, file: str, rows: int, text_mark: int, label_mark: int | None) -> bool:
        """Whether the saved rows of `file` have this count and these sums of marks. None is not compared."""
        label_marks = {label_mark, self.label_marks.get(file)} - {None}
        return (rows, text_mark) == (self.rows[file], self.marks[file]) and len(label_marks) < 2

    def add(self, other: "Ledger") -> None:
        self.totals += other.totals
        self.rows.update(other.rows)
        for file, mark in other.marks.items():
            self.marks[file] = (self.marks[file] + mark) % 2**64
        for file, added in other.label_marks.items():
            own = self.label_marks.get(file, 0)
            self.label_marks[file] = None if own is None or added is None else (own + added) % 2**64
        for file, endings in other.endings.items():
            self.endings[file] |= endings
        for file, blocks in other.blocks.items():
            mine = self.blocks[file]
            mine |= {at: max(tuple(block), tuple(mine.get(at, ()))) for at, block in blocks.items()}
        self.first_error = min(filter(None, (self.first_error, other.first_error)), default=None)

    def whole(self, file: str, size: int) -> ReadResult | None:
        """Known once the file has been read to its end."""
        whole = (each for each in self.endings.get(file, ()) if each.size == size and not each.error)
        return max(whole, default=None)

    def is_finished(self, file: str, size: int) -> bool:
        whole = self.whole(file, size)
        return whole is not None and whole.taken == self.rows[file] and not self.garbled(file)

    def garbled(self, file: str) -> ReadResult | None:
        return max((each for each in self.endings.get(file, ()) if each.garbled), default=None)

    def failure(self, file: str, size: int) -> FileFailure | None:
        """Where reading broke off, unless a later try has finished the file."""
        broken = [
            each for each in self.endings.get(file, ()) if each.error and (each.size == size or each.garbled)
        ]
        if not broken or self.is_finished(file, size):
            return None
        return (self.garbled(file) or max(broken)).failure(file)

    def to_json(self) -> str:
        endings = {file: list(each) for file, each in self.endings.items()}
        return json.dumps(vars(self) | {"totals": self.totals.state(), "endings": endings})

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        found = json.loads(content)
        ledger = cls(Totals.from_state(found["totals"]), Counter(found["rows"]), Counter(found["marks"]))
        ledger.label_marks = found.get("label_marks", dict.fromkeys(found["rows"]))
        for file, endings in found["endings"].items():
            ledger.endings[file] = {ReadResult(*each) for each in endings}
        for file, blocks in found["blocks"].items():
            ledger.blocks[file] = {int(at): block for at, block in blocks.items()}
        ledger.first_error = found["first_error"] and tuple(found["first_error"])
        return ledger


def _first_error(scores: pa.Table) -> tuple[str, int, str] | None:
    failed = scores.select(["file", "row", "error"]).drop_null()
    return min(zip(*failed.to_pydict().values(), strict=True), default=None)
