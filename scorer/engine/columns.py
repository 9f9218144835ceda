"""What the engine takes from Python callers, and the columns that it gives back."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import pyarrow as pa

SCORES = pa.schema(
    [
        *((name, pa.string()) for name in ("status", "error")),
        *((name, pa.int64()) for name in ("tokens", "bytes", "chars", "words")),
        *((name, pa.float64()) for name in ("nll", "cross_entropy", "perplexity", "bits_per_byte")),
    ]
)


def as_documents(texts: Iterable[Any]) -> Iterator[pa.RecordBatch]:
    if isinstance(texts, str | bytes | Mapping) or hasattr(texts, "columns"):
        raise TypeError(f"Pass a sequence or column of texts, such as [text], not a {type(texts).__name__}.")
    values = iter(texts)
    while chunk := [_text_or_error(value) for value in islice(values, 1024)]:
        found, errors = zip(*chunk, strict=True)
        yield pa.record_batch(
            {"text": pa.array(found, pa.large_string()), "error": pa.array(errors, pa.string())}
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
