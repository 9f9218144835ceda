"""Measures the drift of a reduced precision, by scoring a sample of text with it and with fp32."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..drift import Drift
from ..errors import DeviceError
from ..exporter.tokenizer.codec import TokenIds
from .backends.devices import Device
from .columns import as_documents

if TYPE_CHECKING:
    from .scorer import Scorer

_SAMPLE_TOKENS = 2000
# The first text is taken at length, to try late positions; the others short, so that many are tried.
_FIRST_TOKENS = 600
_OTHER_TOKENS = 140
_MAX_CHARS_PER_TOKEN = 16

log = logging.getLogger("fastppl")


def measure_drift(scorer: "Scorer", texts: Iterable[str | None], reopen: Callable[..., "Scorer"]) -> Drift:
    """Does the work of `Scorer.drift`. `reopen` opens the scorer's bundle again, with other options."""
    valid_texts = [text for batch in as_documents(texts) for text in batch["text"].to_pylist() if text]
    sampled = sample_texts(valid_texts, scorer.tokenizer.encode)
    scorer.unload()
    is_document_protocol = scorer.options.protocol == "document"

    def score_sample(precision: str, device: Device) -> pa.Table:
        """Scores each text as a document, begun as the scorer's protocol begins its windows."""
        return reopen(
            precision=precision,
            device=str(Device(device.kind, device.cards[:1])),
            threads=scorer.threads,
            window=scorer.windowing.window,
            stride=scorer.windowing.stride if is_document_protocol else None,
            start_token=scorer.windowing.first_input,
            int8_graph=scorer.int8_graph,
            rules=scorer.options.rules,
        ).score(sampled)

    exact = None
    try:
        exact = score_sample("fp32", scorer.device)
    except DeviceError as error:  # fp16 is often chosen because fp32 does not fit.
        log.info("Scoring the sample in fp32 on the CPU. %s", error)
    if exact is None:  # Outside the `except` block, the failed session has been freed.
        exact = score_sample("fp32", Device("cpu"))
    reduced = scorer.score(sampled) if is_document_protocol else score_sample(scorer.precision, scorer.device)
    return Drift.between(exact, reduced)


def sample_texts(texts: Sequence[str], encode: Callable[[str], TokenIds]) -> list[str]:
    """Returns the beginnings of texts from all over `texts`, with about 2,000 tokens in all."""
    sampled: list[str] = []
    tokens_left = _SAMPLE_TOKENS
    # Ordered by multiples of the golden ratio, any first few indices are spread evenly.
    for index in np.argsort((np.arange(len(texts)) * 0.6180339887 + 0.5) % 1):
        if tokens_left <= 0:
            break
        wanted = max(_OTHER_TOKENS if sampled else _FIRST_TOKENS, tokens_left // (len(texts) - len(sampled)))
        text = texts[index][: wanted * _MAX_CHARS_PER_TOKEN]
        tokens = len(encode(text))
        if tokens:
            sampled.append(text[: math.ceil(len(text) * wanted / tokens)])
            tokens_left -= len(encode(sampled[-1]))
    return sampled
