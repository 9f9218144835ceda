"""Reads the small files of checkpoints and bundles."""

import json
from pathlib import Path
from typing import Any

from .errors import ModelError

Json = dict[str, Any]

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def refuse_lfs_pointer(path: Path) -> None:
    """Raises ModelError if `path` is the stub that a clone without Git LFS has in place of a large file."""
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise ModelError(
                f"{path} is a Git LFS pointer, and not the file itself. "
                "Install Git LFS, and run `git lfs pull` in that folder."
            )


def read_json(path: Path) -> Json:
    """Returns the object in a JSON file. Raises ModelError if the file holds anything else."""
    refuse_lfs_pointer(path)
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise ModelError(f"{path} does not hold a JSON object.")
    return content
