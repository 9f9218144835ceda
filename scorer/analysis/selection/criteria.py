"""The metrics and the bands that records are chosen by, as a user gives them."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, Self, TypedDict

from ...errors import UsageError

GivenBand = str | Sequence[float | None]
GivenBuckets = str | Mapping[str, GivenBand]

MAX_BUCKETS = 100  # Each has a file open, with a compressor.
_BUCKET_NAME = re.compile(r"[^\W_][\w-]{0,59}")
_BAND_OPTIONS = "--percentiles, --range or --buckets"


class GivenBands(TypedDict, total=False):
    """The band of one metric, under the name of its keyword."""

    percentiles: GivenBand
    range: GivenBand
    buckets: GivenBuckets


@dataclass(frozen=True)
class Band:
    """The values or percentiles to keep. An open end is None."""

    low: float | None
    high: float | None
    in_percentiles: bool

    @classmethod
    def parse(cls, given: GivenBand, option: str) -> Self:
        """Reads LO:HI or a pair, of which either end may be left out or None, or raises UsageError."""
        in_percentiles = option != "--range"
        least, most = (0, 100) if in_percentiles else (-math.inf, math.inf)
        with suppress(TypeError, ValueError):
            first, last = (
                [end.strip() or None for end in given.split(":")] if isinstance(given, str) else given
            )
            low = float(least if first is None else first)
            high = float(most if last is None else last)
            if least <= low <= high <= most and low < math.inf and high > -math.inf:
                return cls(low if low > least else None, high if high < most else None, in_percentiles)
        example = "10:90 or :30, from 0 to 100" if in_percentiles else "0.8:1.2 or :50"
        raise UsageError(f"{option} has {given!r}; give LO:HI with LO no higher than HI, such as {example}.")


@dataclass(frozen=True)
class Criterion:
    """A metric as the user has named it, with its band or its buckets."""

    metric: str
    bands: dict[str, Band]  # The keys are the buckets' names. A plain band has the name "".

    @property
    def has_buckets(self) -> bool:
        """Whether the bands are buckets, which leave out their upper ends."""
        return "" not in self.bands

    @property
    def in_percentiles(self) -> bool:
        """Whether the ends of the bands are percentiles, and not values."""
        return next(iter(self.bands.values())).in_percentiles

    def describe_bands(self) -> dict[str, Any]:
        """Returns the bands as plain data, by which a folder's selection is recognized."""
        if self.has_buckets:
            return {"buckets": {name: asdict(band) for name, band in self.bands.items()}}
        return {"band": asdict(self.bands[""])}


def read_criteria(metric: str | Mapping[str, GivenBands] | None, bands: Mapping[str, Any]) -> list[Criterion]:
    """Reads the keyword `metric` of `select`. `bands` has its keywords percentiles, range and buckets."""
    bands = {option: given for option, given in bands.items() if given is not None}
    if isinstance(metric, str):
        metric = {metric: bands}  # type: ignore[dict-item]
    elif metric is None and bands:
        raise UsageError(f"--{next(iter(bands))} needs a --metric.")
    elif metric is not None and (bands or not isinstance(metric, Mapping)):
        raise _several_metrics_error()
    criteria = []
    for name, own_bands in (metric or {}).items():
        if not isinstance(name, str) or not isinstance(own_bands, Mapping):
            raise _several_metrics_error()
        if not own_bands:
            raise UsageError(f"--metric {name} needs a band. Give it {_BAND_OPTIONS}.")
        criteria += [Criterion(name, _read_bands(option, given)) for option, given in own_bands.items()]
    if sum(criterion.has_buckets for criterion in criteria) > 1:
        raise UsageError("Only one --metric can have --buckets. Give the others --percentiles or --range.")
    return criteria


def _several_metrics_error() -> UsageError:
    example = '{"perplexity": {"percentiles": (10, 90)}, "tokens": {"range": (50, None)}}'
    return UsageError(f"Give `metric` as one column's name, or as a dict that has all the bands: {example}.")


def _read_bands(option: str, given: Any) -> dict[str, Band]:
    if option == "buckets":
        return _read_buckets(given)
    if option not in ("percentiles", "range"):
        raise _several_metrics_error()
    return {"": Band.parse(given, f"--{option}")}


def _read_buckets(given: GivenBuckets) -> dict[str, Band]:
    pairs: list[tuple[str, GivenBand]] = []
    if isinstance(given, Mapping):
        pairs = list(given.items())
    elif isinstance(given, str) and all("=" in entry for entry in given.split(",")):
        entries = (entry.partition("=") for entry in given.split(","))
        pairs = [(name.strip(), band) for name, _, band in entries]
    if not 0 < len(pairs) <= MAX_BUCKETS:
        raise UsageError(
            f"--buckets takes up to {MAX_BUCKETS} names, each with a band of percentiles, "
            "as in head=:30,middle=30:60,tail=60:"
        )
    _check_bucket_names([name for name, _ in pairs])
    buckets = {name: Band.parse(band, "--buckets") for name, band in pairs}
    spans = sorted(
        (band.low or 0, 100 if band.high is None else band.high, name) for name, band in buckets.items()
    )
    for low, high, name in spans:
        if low == high:
            raise UsageError(f"The bucket {name} ends where it begins. Give LO:HI with LO lower than HI.")
    for (_, high, name), (low, _, next_name) in pairwise(spans):
        if low < high:
            raise UsageError(
                f"The buckets {name} and {next_name} overlap. Let one begin where the other ends."
            )
    return buckets


def _check_bucket_names(names: list[str]) -> None:
    """Each is a folder's name, and many file systems take two spellings of a name for one."""
    seen: dict[str, str] = {}
    for name in names:
        if not isinstance(name, str) or not _BUCKET_NAME.fullmatch(name):
            raise UsageError(
                f"{name!r} cannot name a bucket. Begin with a letter or a digit, go on with those, _ and -, "
                "and use 60 at most."
            )
        key = unicodedata.normalize("NFKC", name).casefold()
        if key in seen:
            raise UsageError(f"The buckets {seen[key]} and {name} would share a folder. Rename one of them.")
        seen[key] = name
