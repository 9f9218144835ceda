"""The columns of --per-token and --signals, which need each token's own figures."""

import zlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..exporter import TokenDecoder, TokenIds
from ..metrics import LN2
from .backends.cpu import LogProbs

PER_TOKEN_SCHEMA = pa.schema(
    {
        "token_ids": pa.list_(pa.int32()),
        "token_strings": pa.list_(pa.string()),
        "token_logprobs": pa.list_(pa.float32()),
    }
)
SIGNALS_SCHEMA = pa.schema(dict.fromkeys(("min_k", "min_k_pp", "entropy", "zlib_ratio"), pa.float64()))

_LOWEST = 5  # min_k takes a fifth of the tokens.
_FLAT = 1e-8  # A smaller variance is the rounding of a uniform distribution.


@dataclass(frozen=True)
class Details:
    spelling: TokenDecoder | None  # for --per-token
    signals: bool

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(
            [*(PER_TOKEN_SCHEMA if self.spelling else ()), *(SIGNALS_SCHEMA if self.signals else ())]
        )

    def of(self, text: pa.Scalar, ids: TokenIds, scored: np.ndarray, figures: LogProbs) -> dict[str, object]:
        """One document's values. `figures` has the graph's output for each of `ids` that is `scored`."""
        row: dict[str, object] = {}
        if self.spelling:
            strings = np.array(self.spelling(ids.tolist()), object)
            row |= zip(PER_TOKEN_SCHEMA.names, (ids[scored], strings[scored], figures[:, 0]), strict=True)
        if self.signals:
            log_probs, means, variances = figures.astype(np.float64).T
            lowest = max(len(log_probs) // _LOWEST, 1)
            normal = (log_probs - means) / np.sqrt(np.maximum(variances, _FLAT))
            row |= {
                "min_k": np.sort(log_probs)[:lowest].mean(),
                "min_k_pp": np.sort(normal)[:lowest].mean() if variances.max() > _FLAT else None,
                "entropy": -means.mean(),
                "zlib_ratio": -log_probs.sum() / LN2 / (8 * len(zlib.compress(text.as_buffer()))),
            }
        return row
