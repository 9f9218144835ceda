"""The result of a job."""

from dataclasses import asdict, dataclass
from typing import Any

from ..engine import Drift
from ..metrics import Totals
from ..store import FileFailure


@dataclass(frozen=True, repr=False, kw_only=True)
class Summary(Totals):
    """The totals of the whole run, earlier sittings and other shards included, and how they came about."""

    complete: bool
    failed_files: list[FileFailure]
    first_error: str | None
    settings: dict[str, Any]
    tokens_per_second: float | None
    drift: Drift | None  # at a reduced precision

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            "complete": self.complete,
            "failed_files": [asdict(each) for each in self.failed_files],
            "first_error": self.first_error,
            "tokens_per_second": self.tokens_per_second,
            **({"drift": asdict(self.drift)} if self.drift else {}),
            "settings": self.settings,
        }
