"""The columns of the documents that the engine takes, and those of the scores that it gives back."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import islice, repeat, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrow_utils import as_plain_data
from ..conversations import (
    CONVERSATION_FAILURES,
    IS_CONVERSATION,
    USUAL_COLUMNS,
    Conversation,
    describe_failure,
    has_role,
    is_conversation,
)
from ..errors import UsageError
from ..exporter.tokenizer.codec import TokenDecoder, TokenIds
from ..metrics import LN2, WINDOW_COLUMNS
from ..options import ScoringOptions
from .batches import LogProbs

INPUT_COLUMNS = ("text", "context", "error", IS_CONVERSATION)  # A document's other columns pass through.
SCORES_SCHEMA = pa.schema(
    dict.fromkeys(("status", "error"), pa.string())
    | dict.fromkeys(("tokens", "bytes", "chars", "words"), pa.int64())
    | dict.fromkeys(("nll", "cross_entropy", "perplexity", "bits_per_byte"), pa.float64())
)
IFD_SCHEMA = pa.schema(dict.fromkeys(("nll_alone", "ifd"), pa.float64()))
# Where a protocol makes one row of all the text, these are the scored tokens and the nll of each window.
WINDOWS_SCHEMA = pa.schema(zip(WINDOW_COLUMNS, map(pa.list_, (pa.int64(), pa.float64())), strict=True))
PER_TOKEN_SCHEMA = pa.schema(
    {
        "token_ids": pa.list_(pa.int32()),
        "token_strings": pa.list_(pa.string()),
        "token_logprobs": pa.list_(pa.float32()),
    }
)
SIGNALS_SCHEMA = pa.schema(dict.fromkeys(("min_k", "min_k_pp", "entropy", "zlib_ratio"), pa.float64()))

_MIN_K_DIVISOR = 5  # min_k takes the least likely fifth of the tokens.
_MIN_VARIANCE = 1e-8  # A smaller variance is the rounding of a uniform distribution.


def as_documents(texts: Iterable[Any], contexts: Iterable[Any] | None = None) -> Iterator[pa.RecordBatch]:
    """Yields a caller's texts and contexts as record batches. A value that is no text gives an error row."""
    inputs = {"text": texts} if contexts is None else {"text": texts, "context": contexts}
    for values in inputs.values():
        is_table = hasattr(values, "columns") or hasattr(values, "column_names")
        if is_table or isinstance(values, str | bytes | Mapping):
            kind = type(values).__name__
            raise TypeError(f"Pass a sequence or column of texts, such as [text], not a {kind}.")
    if isinstance(texts, Sized) and isinstance(contexts, Sized) and len(texts) != len(contexts):
        raise _length_error(is_shorter=len(contexts) < len(texts))
    # A row holds a (string, error) pair for its text, and another for its context if there are contexts.
    rows = zip_longest(*(map(_string_or_error, values, repeat(name)) for name, values in inputs.items()))
    while chunk := list(islice(rows, 1024)):
        if None in chunk[-1]:
            raise _length_error(is_shorter=chunk[-1][-1] is None)
        errors = [row[0][1] or row[-1][1] for row in chunk]
        columns = {}
        for index, name in enumerate(inputs):
            strings = [None if error else row[index][0] for row, error in zip(chunk, errors, strict=True)]
            columns[name] = pa.array(strings, pa.large_string())
        flags = pa.array([isinstance(row[0][0], Conversation) for row in chunk])
        yield pa.record_batch(columns | {"error": pa.array(errors, pa.string()), IS_CONVERSATION: flags})


def _length_error(is_shorter: bool) -> UsageError:
    return UsageError(
        f"`contexts` is {'shorter' if is_shorter else 'longer'} than `texts`. "
        "Give one context for each text, with None for a text that has none."
    )


def _string_or_error(value: Any, column: str) -> tuple[str | None, str | None]:
    if isinstance(value, pa.Scalar):
        value = as_plain_data(value) if pa.types.is_nested(value.type) else value.as_py()
    if column == "text" and isinstance(value, list | tuple | np.ndarray | Mapping):
        try:
            value = _as_conversation(value)
        except CONVERSATION_FAILURES as error:
            return None, describe_failure(error)
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            return None, f"the {column} holds a lone surrogate, which is not valid Unicode"
        return value, None
    # pandas marks a missing string by NaN or NA.
    if value is None or (isinstance(value, float) and value != value) or type(value).__name__ == "NAType":
        return None, None
    return None, f"the {column} is of type {type(value).__name__}, not a string"


def _as_conversation(value: Any) -> Any:
    """Takes a list of turns, or a record with those as `messages`. Any other value is returned as it is."""
    if isinstance(value, Mapping) and has_role(value):
        raise TypeError("Pass a sequence of conversations, such as [turns], not the turns of one.")
    record = value if isinstance(value, Mapping) else {"messages": value}
    # pandas holds the lists that it reads from Parquet as arrays.
    column = next(filter(record.__contains__, USUAL_COLUMNS), None)
    fields = [record.get(name) for name in (column, "tools", "system")]
    turns, *beside = json.loads(json.dumps(fields, default=_as_list, skipkeys=True))
    if turns == []:
        return None
    return Conversation.of(turns, *beside) if is_conversation(turns) else value


def _as_list(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


class TokenColumns:
    """The columns of --per-token and --signals, which need the graph's output for each token."""

    def __init__(self, tokenizer_file: Path, options: ScoringOptions) -> None:
        self._decoder = TokenDecoder(tokenizer_file) if options.per_token else None
        self.has_signals = options.signals
        per_token = PER_TOKEN_SCHEMA if options.per_token else ()
        self.schema = pa.schema([*per_token, *(SIGNALS_SCHEMA if options.signals else ())])

    def row(self, text: pa.Scalar, ids: TokenIds, outputs: LogProbs) -> dict[str, object]:
        """Returns one document's values. `outputs` has a row for each id, of NaN if that was not scored."""
        scored = ~np.isnan(outputs[:, 0])
        outputs = outputs[scored]
        row: dict[str, object] = {}
        if self._decoder:
            strings = np.array(self._decoder(ids.tolist()), object)
            row["token_ids"] = ids[scored]
            row["token_strings"] = strings[scored]
            row["token_logprobs"] = outputs[:, 0]
        if self.has_signals:
            log_probs, means, variances = outputs.astype(np.float64).T
            k = max(len(log_probs) // _MIN_K_DIVISOR, 1)
            z_scores = (log_probs - means) / np.sqrt(np.maximum(variances, _MIN_VARIANCE))
            row["min_k"] = np.sort(log_probs)[:k].mean()
            row["min_k_pp"] = np.sort(z_scores)[:k].mean() if variances.max() > _MIN_VARIANCE else None
            row["entropy"] = -means.mean()
            row["zlib_ratio"] = -log_probs.sum() / LN2 / (8 * len(zlib.compress(text.as_buffer())))
        return row
