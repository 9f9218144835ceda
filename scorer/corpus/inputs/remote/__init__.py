"""What a URL names, and its bytes."""

from ..listing import Listing
from .urls import without_secrets

__all__ = ["remote", "without_secrets"]


def remote(url: str) -> Listing:
    from .listing import list_url  # A run over local files does not wait for these imports.

    return list_url(url)
