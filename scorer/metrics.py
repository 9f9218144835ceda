"""Mergeable sums over scored text, and every figure that derives from them."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

LN2 = math.log(2)
TEXT_UNITS = ("bytes", "chars", "words")  # A document has a known size in all of these, or in none.
UNITS = ("tokens", *TEXT_UNITS)

# Each metric is the nll per unit: in nats, in bits, or exponentiated.
METRICS = {
    "cross_entropy": ("tokens", "nats"),
    "bits_per_token": ("tokens", "bits"),
    "perplexity": ("tokens", "exp"),
    "word_perplexity": ("words", "exp"),
    "bits_per_byte": ("bytes", "bits"),
    "bits_per_char": ("chars", "bits"),
}

# A row of a whole text lists the scored tokens and the nll of each of its windows in these columns.
WINDOW_COLUMNS = ("window_tokens", "window_nll")

_MIN_EFFECTIVE_DOCUMENTS = 10
_MIN_EFFECTIVE_BLOCKS = 1.75  # Two blocks of windows suffice, if neither is over twice as long as the other.
_BLOCK_SCALE = 4096  # A text of k² times as many tokens has k blocks. benchmarks/intervals.py tests this.
# These are Student's 97.5% quantiles for 1 to 9 degrees of freedom.
_STUDENT_975 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)


@dataclass(frozen=True)
class Sum:
    """A float64 sum that carries its own rounding error, so the order of additions does not matter."""

    value: float = 0.0
    error: float = 0.0

    @classmethod
    def of(cls, terms: NDArray[np.float64]) -> Self:
        """Sums an array. numpy adds in pairs, so the error grows only with the logarithm of the count."""
        return cls(float(np.sum(terms)))

    def __add__(self, other: Self) -> Self:
        total = self.value + other.value
        share = total - self.value
        lost = (self.value - (total - share)) + (other.value - share)
        return type(self)(total, self.error + other.error + lost)

    def __float__(self) -> float:
        return self.value + self.error


@dataclass(frozen=True)
class Moments:
    """Sums over documents of a size d (in tokens, say), of d², and of d times the document's nll.

    In the sums over tokens, each block of a whole text's windows stands for a document.
    """

    total: int = 0
    squares: Sum = Sum()
    products: Sum = Sum()

    @classmethod
    def of(cls, sizes: NDArray[np.int64], nll: NDArray[np.float64]) -> Self:
        """Returns the sums for documents of these sizes and nll."""
        floats = sizes.astype(np.float64)
        return cls(int(sizes.sum()), Sum.of(floats * floats), Sum.of(floats * nll))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.total + other.total, self.squares + other.squares, self.products + other.products
        )


@dataclass(frozen=True, repr=False)
class Totals:
    """The pooled scores of any number of documents, and the metrics that derive from them.

    Make one with `from_table` or `from_log_probs`, and add them with `+` or `sum`, in any order. Each metric
    is a property, such as `perplexity`. It is None where it is undefined, or the text's size is unknown.

    Args:
        documents: The number of rows, of any status.
        empty: The number of those that had no token to score.
        failed: The number of those that have an error.
        nll_sum: The sum of the scored documents' negative log-likelihoods (nll), in nats.
        nll_squares: The sum of their squares, from which the intervals follow. For a text that a protocol has
            joined, the squares and the sums over tokens are those of its blocks of windows.
        sizes: The sums over the documents' sizes, for each of "tokens", "bytes", "chars" and "words".
        without_bytes: The number of scored documents that have no known size in bytes, characters or words.
        sized_nll_sum: The sum of nll over the other documents, which alone enter the metrics in those units.
        sized_nll_squares: The sum of the squares of those documents' nll.
        windows: The number of windows in such joined texts. It is 0 where documents are scored one by one.
    """

    documents: int = 0
    empty: int = 0
    failed: int = 0
    nll_sum: Sum = Sum()
    nll_squares: Sum = Sum()
    sizes: dict[str, Moments] = field(default_factory=lambda: dict.fromkeys(UNITS, Moments()))
    without_bytes: int = 0
    sized_nll_sum: Sum = Sum()
    sized_nll_squares: Sum = Sum()
    windows: int = 0

    @classmethod
    def from_table(cls, table: Any) -> Self:
        """Pools `table`, an Arrow, pandas or polars table of scores. Only its `ok` rows are summed."""
        names = table.column_names if hasattr(table, "column_names") else table.columns
        lists = [name for name in WINDOW_COLUMNS if name in names]
        table = table if isinstance(table, pa.Table) else pa.table(table[["status", "nll", *UNITS, *lists]])
        status = table["status"].cast(pa.string())
        statuses = {row["values"]: row["counts"] for row in pc.value_counts(status).to_pylist()}
        scored = table.select(["nll", *UNITS, *lists]).filter(pc.equal(status, "ok"))
        nll = scored["nll"].to_numpy()
        sized = scored.select(["nll", *UNITS]).drop_null()
        sized_nll = sized["nll"].to_numpy()
        sample_tokens, sample_nll, windows = _sample(scored)
        sizes = {"tokens": Moments.of(sample_tokens, sample_nll)}
        sizes |= {unit: Moments.of(sized[unit].to_numpy(), sized_nll) for unit in TEXT_UNITS}
        return cls(
            documents=len(table),
            empty=statuses.get("empty", 0),
            failed=statuses.get("error", 0),
            nll_sum=Sum.of(nll),
            nll_squares=Sum.of(sample_nll**2),
            sizes=sizes,
            without_bytes=len(scored) - len(sized),
            sized_nll_sum=Sum.of(sized_nll),
            sized_nll_squares=Sum.of(sized_nll**2),
            windows=windows,
        )

    @classmethod
    def from_log_probs(cls, log_probs: ArrayLike) -> Self:
        """Makes one document's totals from `log_probs`, the natural logs of its tokens' probabilities."""
        terms = np.asarray(log_probs, np.float64).ravel()
        if not terms.size:
            return cls(documents=1, empty=1)
        nll = np.array([-terms.sum()])
        if not (np.isfinite(nll[0]) and terms.max() <= 0):
            raise ValueError("Log-probabilities are finite and at most 0; pass log(p), not p or -log(p).")
        sizes = dict.fromkeys(UNITS, Moments()) | {"tokens": Moments.of(np.array([terms.size]), nll)}
        return cls(1, nll_sum=Sum.of(nll), nll_squares=Sum.of(nll**2), sizes=sizes, without_bytes=1)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.documents + other.documents,
            self.empty + other.empty,
            self.failed + other.failed,
            self.nll_sum + other.nll_sum,
            self.nll_squares + other.nll_squares,
            {unit: sizes + other.sizes[unit] for unit, sizes in self.sizes.items()},
            self.without_bytes + other.without_bytes,
            self.sized_nll_sum + other.sized_nll_sum,
            self.sized_nll_squares + other.sized_nll_squares,
            self.windows + other.windows,
        )

    def __radd__(self, other: int) -> "Totals":
        """Accepts the 0 that `sum` starts from."""
        return self if other == 0 else NotImplemented

    @property
    def nll(self) -> float:
        """The summed negative log-likelihood, in nats."""
        return float(self.nll_sum)

    @property
    def tokens(self) -> int:
        """The number of tokens that were scored."""
        return self.sizes["tokens"].total

    @property
    def bytes(self) -> int | None:
        """The size of the scored text in UTF-8."""
        return self._size("bytes")

    @property
    def chars(self) -> int | None:
        """The number of characters in the scored text."""
        return self._size("chars")

    @property
    def words(self) -> int | None:
        """The number of words in the scored text, split at whitespace."""
        return self._size("words")

    @property
    def cross_entropy(self) -> float | None:
        """The nll per token, in nats."""
        return self._metric("cross_entropy")

    @property
    def bits_per_token(self) -> float | None:
        """The nll per token, in bits."""
        return self._metric("bits_per_token")

    @property
    def perplexity(self) -> float | None:
        """The exponential of the nll per token."""
        return self._metric("perplexity")

    @property
    def word_perplexity(self) -> float | None:
        """The exponential of the nll per word."""
        return self._metric("word_perplexity")

    @property
    def bits_per_byte(self) -> float | None:
        """The nll per byte, in bits. Unlike perplexity, it can be compared across tokenizers."""
        return self._metric("bits_per_byte")

    @property
    def bits_per_char(self) -> float | None:
        """The nll per character, in bits."""
        return self._metric("bits_per_char")

    @property
    def interval(self) -> dict[str, list[float] | None]:
        """The 95% interval of each metric, with the documents or the windows as the sample."""
        return {name: self._interval(*definition) for name, definition in METRICS.items()}

    @property
    def interval_over(self) -> str:
        """The sample behind the intervals: "documents", or "windows" of a text that a protocol has joined."""
        return "windows" if self.windows else "documents"

    def margin(self, unit: str, squares: float) -> float | None:
        """Returns half the 95% interval of a ratio to the size in `unit`, from the sample's squared errors.

        It takes Student's t on the sample's effective count, and is None if that count is too small.
        """
        sizes = self.sizes[unit]
        effective = sizes.total**2 / float(sizes.squares) if sizes.total else 0
        is_over_blocks = self.windows and unit == "tokens"
        if effective < (_MIN_EFFECTIVE_BLOCKS if is_over_blocks else _MIN_EFFECTIVE_DOCUMENTS):
            return None
        return _student_975(effective - 1) * math.sqrt(max(squares, 0) * effective / (effective - 1))

    def to_dict(self) -> dict[str, Any]:
        """Returns the counts, the metrics and their intervals, under the keys that `--json` prints."""
        names = ("documents", "empty", "failed", "without_bytes", *UNITS, "nll", *METRICS, "interval")
        return {name: getattr(self, name) for name in (*names, "interval_over")}

    def state(self) -> dict[str, Any]:
        """Returns the sums as plain data, which a run folder stores."""
        return asdict(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Makes totals from what `state` returned."""
        nll_sums = Sum(**state["nll_sum"]), Sum(**state["nll_squares"])
        sizes = {
            unit: Moments(sums["total"], Sum(**sums["squares"]), Sum(**sums["products"]))
            for unit, sums in state["sizes"].items()
        }
        counts = state["documents"], state["empty"], state["failed"]
        if "without_bytes" in state:
            sized_sums = Sum(**state["sized_nll_sum"]), Sum(**state["sized_nll_squares"])
            return cls(
                *counts, *nll_sums, sizes, state["without_bytes"], *sized_sums, state.get("windows", 0)
            )
        # An older state has the text's sizes for all of its documents, or for none.
        if sizes.keys() >= set(TEXT_UNITS):
            return cls(*counts, *nll_sums, sizes, 0, *nll_sums)
        scored = state["documents"] - state["empty"] - state["failed"]
        return cls(*counts, *nll_sums, dict.fromkeys(UNITS, Moments()) | {"tokens": sizes["tokens"]}, scored)

    def __repr__(self) -> str:
        shown = ("documents", "tokens", "cross_entropy", "perplexity", "bits_per_byte")
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)}' for name in shown)})"

    def _size(self, unit: str) -> int | None:
        is_unknown = unit in TEXT_UNITS and self.without_bytes and not self.sizes["bytes"].total
        return None if is_unknown else self.sizes[unit].total

    def _nll_sums(self, unit: str) -> tuple[float, float]:
        """Returns the sums of nll and of its square, over the documents with a known size in `unit`."""
        if unit in TEXT_UNITS:
            return float(self.sized_nll_sum), float(self.sized_nll_squares)
        return float(self.nll_sum), float(self.nll_squares)

    def _metric(self, name: str) -> float | None:
        unit, scale = METRICS[name]
        size = self._size(unit)
        nll, _ = self._nll_sums(unit)
        return _scaled(nll / size, scale) if size else None

    def _interval(self, unit: str, scale: str) -> list[float] | None:
        if not self._size(unit):
            return None
        sizes = self.sizes[unit]
        nll, nll_squares = self._nll_sums(unit)
        ratio = nll / sizes.total
        residuals = nll_squares - 2 * ratio * float(sizes.products) + ratio**2 * float(sizes.squares)
        margin = self.margin(unit, residuals / sizes.total**2)
        if margin is None:
            return None
        low = _scaled(max(ratio - margin, 0), scale)
        high = _scaled(ratio + margin, scale)
        return None if low is None or high is None else [low, high]


def ratio_columns(nll: NDArray[np.float64], tokens: pa.Array, size: pa.Array) -> dict[str, pa.Array]:
    """Returns each document's own metrics, which are null where nothing was scored. `size` is in bytes."""
    with np.errstate(all="ignore"):
        entropy = nll / tokens.to_numpy()
        columns = {
            "cross_entropy": entropy,
            "perplexity": np.exp(entropy),
            "bits_per_byte": nll / size.to_numpy(zero_copy_only=False) / LN2,
        }
    return {name: pa.array(values, mask=~np.isfinite(values)) for name, values in columns.items()}


def pool_windows(tokens: ArrayLike, nll: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Sums the tokens and the nll of a text's windows over blocks of neighbours, of about equal length.

    Neighbouring windows share an article, so they are no independent sample. Long blocks nearly are. Both the
    number and the length of the blocks grow with the square root of the text's length.
    """
    tokens = np.asarray(tokens, np.int64)
    total = int(tokens.sum())
    middles = tokens.cumsum() - tokens / 2
    blocks = (middles * math.isqrt(total // _BLOCK_SCALE) / total).astype(np.int64)
    return np.bincount(blocks, tokens).astype(np.int64), np.bincount(blocks, nll).astype(np.float64)


def has_windows(schema: pa.Schema) -> bool:
    """Tells whether rows have WINDOW_COLUMNS as lists. A user's column of such a name does not count."""
    return all(
        name in schema.names and pa.types.is_nested(schema.field(name).type) for name in WINDOW_COLUMNS
    )


def _sample(scored: pa.Table) -> tuple[NDArray[np.int64], NDArray[np.float64], int]:
    """Returns the tokens and the nll of each document or block of windows, and the number of windows."""
    if not has_windows(scored.schema):
        return scored["tokens"].to_numpy(), scored["nll"].to_numpy(), 0
    is_joined = pc.is_valid(scored["window_tokens"])
    documents = scored.filter(pc.invert(is_joined))
    samples = [(documents["tokens"].to_numpy(), documents["nll"].to_numpy())]
    windows = 0
    for tokens, nll in zip(*scored.filter(is_joined).select(WINDOW_COLUMNS).columns, strict=True):
        samples.append(pool_windows(tokens.values, nll.values))
        windows += len(tokens)
    all_tokens, all_nll = zip(*samples, strict=True)
    return np.concatenate(all_tokens), np.concatenate(all_nll), windows


def _scaled(nats: float, scale: str) -> float | None:
    if scale != "exp":
        return nats / LN2 if scale == "bits" else nats
    try:
        return math.exp(nats)
    except OverflowError:
        return None


def _student_975(freedom: float) -> float:
    """Returns Student's 97.5% quantile. Its Cornish-Fisher series is within 1e-3 from the table's end on."""
    if freedom < len(_STUDENT_975):
        return float(np.interp(freedom - 1, range(len(_STUDENT_975)), _STUDENT_975))
    return 1.959964 + 2.372272 / freedom + 2.822499 / freedom**2 + 2.555850 / freedom**3
