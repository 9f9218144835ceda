"""A run goes on under the settings that it was begun with, where the command leaves them open."""

from typing import Any

from ..engine import FIRST_RULES, Scorer
from ..errors import OutputError
from ..store import Manifest

# A model may move or be renamed between two sittings, the device may change, and the limit may be raised.
_MAY_CHANGE = ("model", "revision", "device", "limit")


def recorded_options(manifest: Manifest | None, asked: dict[str, Any]) -> dict[str, Any]:
    """Returns the keywords for the run's `Scorer`: those that were `asked`, and the run's own choices."""
    if manifest is None:
        return asked
    return asked | _choices(manifest.settings, leaves_start_open=asked.get("start_token", "auto") == "auto")


def as_recorded(scorer: Scorer, manifest: Manifest) -> Scorer:
    """Returns a scorer like `scorer` that makes the run's own choices.

    The caller may have made the scorer. Or another shard may have begun the run just now, on a machine where
    the other int8 graph is faster.
    """
    choices = _choices(manifest.settings, leaves_start_open=scorer.chose_start)
    if not scorer.int8_graph:
        choices.pop("int8_graph", None)
    if any(scorer.options[key] != value for key, value in choices.items()):
        scorer = scorer.with_options(**choices)
    return scorer


def _choices(settings: dict[str, Any], leaves_start_open: bool) -> dict[str, Any]:
    """Returns what fastppl chose for the run with these `settings`, as keywords for a `Scorer`."""
    choices = {"rules": settings["rules"]}
    if settings["int8_graph"]:
        choices["int8_graph"] = settings["int8_graph"]
    if settings["rules"] == FIRST_RULES:
        if settings["context"]:
            raise OutputError(
                "This run was begun by an earlier fastppl, whose rule for --context scored tokens that are "
                "not the text's. Its rows cannot be mixed with right ones. Name a new folder."
            )
        if leaves_start_open and settings["protocol"] in ("document", "lm-eval"):
            choices["start_token"] = settings["start_token"]
    return choices


def setting_changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Describes each difference that keeps a run with the settings `before` from going on."""
    if before["joined"] and now["joined"]:  # The options that made one text of the inputs decide its score.
        before = before | before["joined"] | {"joined": True, "--limit": before["limit"]}
        now = now | now["joined"] | {"joined": True, "--limit": now["limit"]}
    # A message may have asked for --quoting. The saved rows are then read again, to see that they stand.
    may_change = (*_MAY_CHANGE, "quoting") if before["quoting"] == "auto" else _MAY_CHANGE
    changes = [
        f"the {key.removesuffix('_fingerprint')} is another"
        if key.endswith("_fingerprint")
        else f"{key} was {before.get(key)} and is now {value}"
        for key, value in now.items()
        if key not in may_change and before.get(key) != value
    ]
    if (
        now["limit"] is not None
        and not now["joined"]
        and (before["limit"] is None or now["limit"] < before["limit"])
    ):
        changes.append(f"limit was {before['limit'] or 'unset'}, and may only be raised")
    return changes
