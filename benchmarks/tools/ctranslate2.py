"""CTranslate2's own `score_batch`."""

import os
import sys
from pathlib import Path
from typing import Any

from .common import Score, Text, layouts


def prepare(model: str, variant: str, folder: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(model).convert(
        str(folder), quantization={"fp32": "float32", "int8": "int8"}[variant]
    )


def candidates(threads: int) -> list[dict[str, Any]]:
    """Returns settings for both MKL and oneDNN, which are its defaults on Intel and on AMD."""
    without_mkl = [layout | {"mkl": 0} for layout in layouts(threads)]
    return [*without_mkl, {"streams": threads, "batch": 512, "mkl": 1}]


def load(
    model: str, variant: str, folder: Path, window: int, threads: int, streams: int, batch: int, mkl: int
) -> Score:
    os.environ |= {"CT2_USE_MKL": str(mkl), "CT2_USE_EXPERIMENTAL_PACKED_GEMM": str(mkl)}
    # It imports these for its converters alone; they would count against its memory.
    sys.modules |= dict.fromkeys(("torch", "transformers"))
    import ctranslate2

    generator = ctranslate2.Generator(str(folder), inter_threads=streams, intra_threads=threads // streams)
    text = Text(model, window)

    def score(texts: list[str]) -> tuple[float, int]:
        tokens = [list(map(text.tokenizer.id_to_token, row)) for row in text.windows(texts)]
        results = generator.score_batch(tokens, max_batch_size=batch, batch_type="tokens", max_input_length=0)
        log_probs = [result.log_probs for result in results]
        return -sum(map(sum, log_probs)), sum(map(len, log_probs))

    return score
