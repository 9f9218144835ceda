"""Finds a file that lies beside a compressed or archived copy of itself, and so would be scored twice."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...errors import InputError
from ..io.compression import without_compression
from .input import Input, map_inputs

_COMPARED_BYTES = 1 << 16


def refuse_duplicate_files(inputs: Sequence[Input]) -> None:
    """Raises InputError for two inputs that unpack to the same path and begin with the same content.

    Neither is passed over, since one of them may be the unfinished or outdated copy.
    """
    by_path: defaultdict[str, list[Input]] = defaultdict(list)
    for source in inputs:
        if not source.pipe:
            for path in _unpacked_paths(source):
                by_path[path].append(source)
    for namesakes in [*by_path.values(), *_unpacked_elsewhere(inputs)]:
        if len(namesakes) == 1:
            continue
        seen: dict[bytes, Input] = {}
        for source, digest in zip(namesakes, map_inputs(_hash_of_start, namesakes), strict=True):
            if digest in seen:
                raise InputError(
                    f"{source.location} is a copy of {seen[digest].location}, so its text would be scored "
                    "twice. Move one of them away, or name the files to score with a glob."
                )
            if digest:
                seen[digest] = source


def _unpacked_paths(source: Input) -> set[str]:
    """Returns where an input lies once unpacked: beside its archive, or in a folder of the archive's name."""
    path = without_compression(source.location)
    if not source.archive:
        return {path}
    member = path.removeprefix(source.archive)
    return {os.path.dirname(source.archive) + member, source.archive[: -len(".zip")] + member}  # noqa: PTH120


def _unpacked_elsewhere(inputs: Sequence[Input]) -> Iterator[list[Input]]:
    """Yields an archive's largest member with its namesake, if one folder has all of its members."""
    members: defaultdict[str, dict[str, Input]] = defaultdict(dict)
    by_size: defaultdict[int, list[Input]] = defaultdict(list)
    sizes = {}
    for source in inputs:
        if source.archive:
            members[source.archive][source.location.removeprefix(source.archive)] = source
        else:
            by_size[source.size].append(source)
            sizes[source.location] = source.size
    for by_path in members.values():
        path = max(by_path, key=lambda path: by_path[path].size)
        for namesake in by_size[by_path[path].size]:
            folder = namesake.location.removesuffix(path)
            if all(sizes.get(folder + inner) == member.size for inner, member in by_path.items()):
                yield [by_path[path], namesake]


def _hash_of_start(source: Input) -> bytes:
    """Returns a hash of the start of an input's content, or no bytes for a file that gives none."""
    try:
        with source.open() as file:
            content = source.content(file).read(_COMPARED_BYTES)
    except Exception:  # Damage is the run's to report.
        return b""
    return hashlib.sha256(content).digest() if content else b""
