"""What the engine takes from Python callers, and the columns that it gives back."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import islice, zip_longest
from typing import Any

import pyarrow as pa

from ..errors import UsageError

INPUT_COLUMNS = ("text", "context", "error")  # Of documents; their other columns pass through.
SCORES = pa.schema(
    [
        *((name, pa.string()) for name in ("status", "error")),
        *((name, pa.int64()) for name in ("tokens", "bytes", "chars", "words")),
        *((name, pa.float64()) for name in ("nll", "cross_entropy", "perplexity", "bits_per_byte")),
    ]
)


def as_documents(texts: Iterable[Any], contexts: Iterable[Any] | None = None) -> Iterator[pa.RecordBatch]:
    given = [texts] if contexts is None else [texts, contexts]
    for each in given:
        if (
            isinstance(each, str | bytes | Mapping)
            or hasattr(each, "columns")
            or hasattr(each, "column_names")
        ):
            raise TypeError(
                f"Pass a sequence or column of texts, such as [text], not a {type(each).__name__}."
            )
    if isinstance(texts, Sized) and isinstance(contexts, Sized) and len(texts) != len(contexts):
        raise _unequal(is_shorter=len(contexts) < len(texts))
    rows = zip_longest(*(map(_text_or_error, each) for each in given))
    while chunk := list(islice(rows, 1024)):
        if None in chunk[-1]:
            raise _unequal(is_shorter=chunk[-1][-1] is None)
        errors = [row[0][1] or (row[-1][1] and row[-1][1].replace("text", "context", 1)) for row in chunk]
        columns = {
            name: pa.array(
                [None if error else row[at][0] for row, error in zip(chunk, errors, strict=True)],
                pa.large_string(),
            )
            for at, name in enumerate(("text", "context")[: len(given)])
        }
        yield pa.record_batch(columns | {"error": pa.array(errors, pa.string())})


def _unequal(is_shorter: bool) -> UsageError:
    return UsageError(
        f"`contexts` is {'shorter' if is_shorter else 'longer'} than `texts`. "
        "Give one context for each text, with None for a text that has none."
    )


def _text_or_error(value: Any) -> tuple[str | None, str | None]:
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            return None, "the text holds a lone surrogate, which is not valid Unicode"
        return value, None
    # pandas marks a missing string by NaN or NA.
    if value is None or (isinstance(value, float) and value != value) or type(value).__name__ == "NAType":
        return None, None
    return None, f"the text is of type {type(value).__name__}, not a string"
