"""Tells fastppl's own output among the inputs, so that a folder or a glob passes over it."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..corpus import Input, is_url
from ..errors import InputError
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
        with suppress(PermissionError):  # The listing then names the folder that may not be read.
            return is_own or is_run_folder(path) or (path.is_dir() and is_in_selection(path))
        return False

    return is_output


def refuse_selection_beside_source(patterns: Sequence[str], inputs: Sequence[Input]) -> None:
    """Raises InputError for a selection that is named beside its own source, as the shell's `dump/*` does."""
    locations = {source.location for source in inputs}
    named = (Path(pattern).absolute() for pattern in patterns if not is_url(pattern))
    for selection in filter(is_selection, named):
        for location in locations:
            if Path(location).is_relative_to(selection):
                original = selection.parent / Path(location).relative_to(selection)
                if str(original) in locations:
                    raise InputError(
                        f"{location} holds records that were selected from {original}, so they would be "
                        f"scored twice. Leave {selection.name} out, or name the folder {selection.parent}."
                    )
