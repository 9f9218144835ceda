"""Texts to scores."""

from .columns import SCORES, as_documents
from .drift import Drift
from .scorer import Scorer

__all__ = ["SCORES", "Drift", "Scorer", "as_documents"]
