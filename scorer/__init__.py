"""Cross-entropy, perplexity and bits per byte of text under a causal language model."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Both libraries read these once, when they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from .analysis.compare import compare
    from .analysis.report import report
    from .analysis.selection.select import select
    from .analysis.status import status
    from .engine.scorer import Scorer
    from .metrics import Totals
    from .run.score import score_corpus

__all__ = ["Scorer", "Totals", "compare", "report", "score_corpus", "select", "status"]

_HOMES = {
    "Scorer": ".engine.scorer",
    "Totals": ".metrics",
    "compare": ".analysis.compare",
    "report": ".analysis.report",
    "score_corpus": ".run.score",
    "select": ".analysis.selection.select",
    "status": ".analysis.status",
}


def __getattr__(name: str) -> Any:
    """Imports a public name on its first use, which keeps `fastppl --help` quick."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
