"""Texts to scores."""

from .columns import SCORES, as_documents
from .drift import Drift
from .pools import regroup
from .scorer import Scorer
from .windows import Windowing

__all__ = ["SCORES", "Drift", "Scorer", "Windowing", "as_documents", "regroup"]
