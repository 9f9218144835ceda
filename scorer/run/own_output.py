"""Tells fastppl's own output among the inputs, so that a folder or a glob passes over it."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from ..store import is_run_folder, is_selection

log = logging.getLogger("fastppl")


def own_output(output: Path | None, patterns: Sequence[str]) -> Callable[[Path], bool]:
    """Returns a test for `output`, for run folders, and for the selections that `patterns` do not enter."""
    own = output and output.resolve()

    @cache
    def is_entered(selection: Path) -> bool:
        inside = selection.resolve()
        paths = (Path(pattern.removeprefix("file://")).expanduser() for pattern in patterns)
        return any(path.resolve().is_relative_to(inside) for path in paths)

    @cache
    def is_in_selection(folder: Path) -> bool:
        if not is_selection(folder):
            return folder.parent != folder and is_in_selection(folder.parent)
        if is_entered(folder):
            return False
        log.info("Passing over %s, which holds copies made by `fastppl select`.", folder)
        return True

    def is_output(path: Path) -> bool:
        # Another shard may be making this run's folder just now, before it has a manifest.
        is_own = own is not None and path.name == own.name and path.resolve() == own
        return is_own or is_run_folder(path) or (path.is_dir() and is_in_selection(path))

    return is_output
