"""Finds the cached int8 bundle that began a run of the first rules, so that it goes on with the same weights.

Those bundles have no checksums. One is tested when it is first taken up, and is then held to the bytes that
it had at that time.
"""

from contextlib import suppress
from pathlib import Path

import onnxruntime as ort

from .bundle import Bundle
from .cache import cached_bytes
from .errors import ModelError
from .probe import SHORT, Probe, as_batch, mean_error, probe_ids
from .progress import show_elapsed
from .runtime import session_options
from .tokenizer.encode import Tokenizer

# Sound int8 weights are off by less than this, in nats for a token. A false alarm costs only an export.
_MOST_ERROR = 0.25


def former_bundle(folder: Path) -> Bundle | None:
    """Returns the bundle in `folder`, unless it is absent or seems damaged."""
    with suppress(ModelError, OSError):
        bundle = Bundle.open(folder)
        key = bundle.key.encode()
        if key == cached_bytes(f"tested/{folder.name}", lambda: key if _graphs_agree(bundle) else b""):
            return bundle
    return None


def _graphs_agree(bundle: Bundle) -> bool:
    """The int8 and fp32 graphs have weights of their own, so damage to either sets them apart."""
    model = bundle.manifest
    text = probe_ids(Tokenizer(bundle.tokenizer).encode, model.vocabulary, min(SHORT, model.context) - 1)
    probe = Probe(ids=[model.start_token or 0, *text], log_probs=[0.0] * len(text))

    def session(precision: str) -> ort.InferenceSession:
        return ort.InferenceSession(
            bundle.graph(precision), session_options(1, False), providers=["CPUExecutionProvider"]
        )

    try:
        with show_elapsed("Testing the cached model that this run was begun with"):
            probe["log_probs"] = session("fp32").run(["log_probs"], as_batch([probe]))[0].tolist()
            error = mean_error(lambda batch: session("int8").run(["log_probs"], batch)[0], [probe])
    except Exception:  # onnxruntime's errors share no narrower base.
        return False
    return error < _MOST_ERROR
