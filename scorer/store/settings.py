"""The settings of a stored run, which may be older than some of them."""

from typing import Any

# These are the values that held before each option existed. They are facts about stored runs, so they stay
# as they are when a default changes. A new option needs an entry here, and a test asks for it.
_FORMER_READING: dict[str, Any] = {
    "text_column": "text",
    "keep_columns": [],
    "encoding": "utf-8",
    "delimiter": None,
    "quoting": "auto",
    "column_names": [],
    "split": "file",
    "max_bytes": None,
    "context": None,
}
_FORMER_SCORING: dict[str, Any] = {
    "rules": 1,
    "protocol": "document",
    "per_token": False,
    "signals": False,
    "sample": None,
    "seed": None,
    "limit": None,
    "joined": None,
}


def with_absent_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Gives each setting that the run lacks the value that held before the setting existed."""
    # A run that does not name its int8 graph was made when the stock graph was the only one.
    int8_graph = "stock" if stored.get("precision") == "int8" else None
    settings = _filled(stored, {"int8_graph": int8_graph} | _FORMER_SCORING | _FORMER_READING)
    if settings["joined"]:  # It holds the reading options of the files that a protocol joined.
        settings["joined"] = _filled(settings["joined"], _FORMER_READING)
        settings["limit"] = settings["joined"]["limit"]  # fastppl 0.1.0 stored the limit there alone.
    return settings


def _filled(stored: dict[str, Any], former: dict[str, Any]) -> dict[str, Any]:
    return stored | {key: value for key, value in former.items() if key not in stored}
