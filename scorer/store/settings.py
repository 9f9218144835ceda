"""The settings of a stored run, which may be older than some of them."""

from typing import Any


def with_absent_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Gives each setting that the run lacks the value that held before the setting existed."""
    # A run that does not name its int8 graph was made when the stock graph was the only one.
    absent = {"int8_graph": "stock" if stored.get("precision") == "int8" else None}
    return stored | {key: value for key, value in absent.items() if key not in stored}
