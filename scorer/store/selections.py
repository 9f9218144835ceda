"""What marks a folder that `select` has written, or begun to write."""

from pathlib import Path

# It is hidden, so that it is not taken for data. It is in place before the first record is copied.
SELECTION_NOTE = ".fastppl-select.json"


def is_selection(folder: Path) -> bool:
    """Whether this is the top folder of a selection, finished or not."""
    return (folder / SELECTION_NOTE).is_file()
