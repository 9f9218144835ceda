"""The cache of bundles and small files, which many processes may share.

`folders.py` writes a bundle into it, and `files.py` a small file. `lease.py` marks a bundle as in use.
`entries.py` lists and removes bundles, and `bound.py` decides which of them must go.
"""

from .bound import BOUND_VARIABLE, bound_bytes, format_size
from .entries import CachedBundle, cached_bundles, clear, partial_bytes, record_source
from .files import cache_folder, cached_bytes, read_cached, write_cached
from .folders import cached_folder, publish_folder
from .lease import Lease, take_lease

__all__ = [
    "BOUND_VARIABLE",
    "CachedBundle",
    "Lease",
    "bound_bytes",
    "cache_folder",
    "cached_bundles",
    "cached_bytes",
    "cached_folder",
    "clear",
    "format_size",
    "partial_bytes",
    "publish_folder",
    "read_cached",
    "record_source",
    "take_lease",
    "write_cached",
]
