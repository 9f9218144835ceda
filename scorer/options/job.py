"""The options of a job: which of the records it scores, and on which machines."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from ..errors import UsageError
from .declaration import Option, Options


@dataclass(frozen=True, kw_only=True)
class JobOptions(Options):
    """The keywords of `score_corpus` that concern neither the model nor the reading of a file."""

    limit: int | None = Option(
        None,
        "Score only this many records from the start of the inputs. A resume may raise it.",
        is_count=True,
        may_change_on_resume=True,
    ).as_field()
    sample: float | None = Option(
        None,
        "Score only this fraction of the records, such as 0.01, chosen at random.",
        parse=float,
        metavar="FRACTION",
        needs_records=True,
    ).as_field()
    seed: int = Option(0, "The seed that chooses the records of --sample.", parse=int, metavar="N").as_field()
    max_drift: float = Option(
        0.01,
        "Stop if int8 or fp16 changes the cross-entropy of sampled documents by more than this fraction, on "
        "average, against fp32.",
        parse=float,
        metavar="FRACTION",
        stored=False,
    ).as_field()
    shard: str | tuple[int, int] | None = Option(
        None,
        "Score one of N equal parts of the records, given as I/N with I from 0. All the shards of a job name "
        "the same inputs and the same run folder.",
        metavar="I/N",
        stored=False,
        needs_records=True,
    ).as_field()
    ray: str | None = Option(
        None,
        "Run the model on the Ray cluster at this address. auto finds the cluster that this machine is in.",
        metavar="ADDRESS",
        stored=False,
    ).as_field()
    drop_rows: Sequence[str] = Option(
        (),
        "Discard the run folder's rows of this input if it has been changed, replaced or removed, and go on. "
        "The name may be a glob pattern, and the option may be repeated.",
        metavar="INPUT",
        repeatable=True,
        stored=False,
    ).as_field()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample is not None and not 0 < self.sample <= 1:
            raise UsageError(f"--sample is {self.sample}; give a fraction above 0 and up to 1, such as 0.01.")
        if not isinstance(self.seed, Integral):
            raise UsageError(f"--seed is {self.seed!r}; give a whole number.")
        if not self.max_drift >= 0:
            raise UsageError(f"--max-drift is {self.max_drift}; give a fraction, such as 0.01 for 1%.")
        names = [self.drop_rows] if isinstance(self.drop_rows, str) else list(self.drop_rows)
        self._normalize("drop_rows", names)

    def settings(self) -> dict[str, Any]:
        """Returns the values that a run records. A run of every record has no sample, and so no seed."""
        if self.sample is None or self.sample == 1:
            return super().settings() | {"sample": None, "seed": None}
        return super().settings() | {"sample": float(self.sample), "seed": int(self.seed)}
