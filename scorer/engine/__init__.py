"""Texts to scores."""

from .columns import SCORES, as_documents
from .scorer import Scorer

__all__ = ["SCORES", "Scorer", "as_documents"]
