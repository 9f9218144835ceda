"""A run goes on under the settings that it was begun with, where the command leaves them open."""

from typing import Any

from ..engine import Scorer
from ..store import Manifest

# A model may move or be renamed between two sittings, the device may change, and the limit may be raised.
_MAY_CHANGE = ("model", "revision", "device", "limit")


def recorded_options(manifest: Manifest | None, asked: dict[str, Any]) -> dict[str, Any]:
    """Returns the keywords for the run's `Scorer`: those that were `asked`, and the run's own choices."""
    graph = manifest and manifest.settings["int8_graph"]
    return asked | ({"int8_graph": graph} if graph else {})


def as_recorded(scorer: Scorer, manifest: Manifest) -> Scorer:
    """Returns a scorer like `scorer` that makes the run's own choices."""
    # Another shard may have begun the run just now, on a machine where the other graph is faster.
    if scorer.int8_graph and manifest.settings["int8_graph"]:
        return scorer.with_int8_graph(manifest.settings["int8_graph"])
    return scorer


def setting_changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Describes each difference that keeps a run with the settings `before` from going on."""
    changes = [
        f"the {key.removesuffix('_fingerprint')} is another"
        if key.endswith("_fingerprint")
        else f"{key} was {before.get(key)} and is now {value}"
        for key, value in now.items()
        if key not in _MAY_CHANGE and before.get(key) != value
    ]
    if now["limit"] is not None and (before["limit"] is None or now["limit"] < before["limit"]):
        changes.append(f"limit was {before['limit'] or 'unset'}, and may only be raised")
    return changes
