"""`fastppl cache`."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from ..errors import escape_controls
from ..wording import counted
from . import options
from .formatting import table
from .terminal import print_json

if TYPE_CHECKING:
    from ..exporter.cache import CachedBundle

Entry = dict[str, Any]

_PINNED_NOTE = (
    "A pinned bundle has the int8 weights of fastppl 0.1.0, which its stopped runs go on with. The bound "
    "leaves it out."
)


@click.command(short_help="List the exported models in the cache, or remove them.")
@click.option("--clear", is_flag=True, help="Remove every bundle that no run is using.")
@options.as_json
def cache(clear: bool, as_json: bool) -> None:
    """List the bundles in the cache, with their sizes and last use.

    \b
        fastppl cache
        fastppl cache --clear

    A bundle is an exported model, and one that is removed is exported again when it is needed. The cache is
    the folder that FASTPPL_CACHE names, or else your cache folder. An export drops the least recently used
    bundles to keep the cache within 50 GB, or within half of the room on a smaller disk. To change that
    bound, set FASTPPL_CACHE_SIZE to a size such as 200GB.
    """
    from ..exporter import cache as bundle_cache

    bundle_cache.bound_bytes(0)  # A wrong setting is refused before anything is removed.
    removed = bundle_cache.clear() if clear else []
    bundles = bundle_cache.cached_bundles()
    unfinished_bytes = bundle_cache.partial_bytes()
    bounded_bytes = unfinished_bytes + sum(bundle.size for bundle in bundles if not bundle.is_pinned)
    listing = {
        "folder": str(bundle_cache.cache_folder()),
        "bytes": sum(bundle.size for bundle in bundles),
        "unfinished_bytes": unfinished_bytes,
        "bound_bytes": bundle_cache.bound_bytes(bounded_bytes),
        "bundles": [_entry(bundle) for bundle in reversed(bundles)],
        "removed": len(removed),
        "removed_bytes": sum(bundle.size for bundle in removed),
    }
    if as_json:
        print_json(listing)
    else:
        click.echo("\n".join(map(escape_controls, _lines(listing, clear))))


def _entry(bundle: "CachedBundle") -> Entry:
    return bundle.describe()._asdict() | {
        "bytes": bundle.size,
        "last_used": datetime.fromtimestamp(bundle.last_used).astimezone().isoformat(timespec="seconds"),
        "in_use": bundle.is_in_use(),
        "pinned": bundle.is_pinned,
        "folder": str(bundle.folder),
    }


def _lines(listing: dict[str, Any], is_cleared: bool) -> list[str]:
    from ..exporter.cache import BOUND_VARIABLE, format_size

    entries = listing["bundles"]
    lines = []
    if is_cleared:
        removed = (
            f"Removed {counted(listing['removed'], 'bundle')} ({format_size(listing['removed_bytes'])})."
        )
        lines += [f"{removed} The rest are in use, or not yours to remove.", ""] if entries else [removed]
    if entries:
        lines += [*_table_lines(entries), ""]
    lines.append(
        f"{listing['folder']} holds {counted(len(entries), 'bundle')} ({format_size(listing['bytes'])}). "
        f"Its bound is {format_size(listing['bound_bytes'])}; {BOUND_VARIABLE} changes that."
    )
    if listing["unfinished_bytes"]:
        lines.append(
            f"Unfinished exports take {format_size(listing['unfinished_bytes'])} more. "
            "--clear removes those that were killed."
        )
    if any(entry["pinned"] for entry in entries):
        lines.append(_PINNED_NOTE)
    return lines


def _table_lines(entries: Sequence[Entry]) -> list[str]:
    from ..exporter.cache import format_size

    rows = [["last used", "precision", "device", "fingerprint", "size"]]
    models = ["model"]
    for entry in entries:
        last_used = f"{datetime.fromisoformat(entry['last_used']):%Y-%m-%d %H:%M}"
        details = [entry["precision"], entry["device"], (entry["fingerprint"] or "")[:8]]
        details = [detail or "-" for detail in details]
        rows.append(["in use" if entry["in_use"] else last_used, *details, format_size(entry["bytes"])])
        models.append(entry["model"] + (" (pinned)" if entry["pinned"] else ""))
    # A table shortens a long cell, and two paths may differ only in their middle.
    return [f"{line}  {model}" for line, model in zip(table(rows, words=4).split("\n"), models, strict=True)]
