"""Whether a command is the run that a folder holds, and which inputs it adds."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from ..corpus import Input, each_input
from ..errors import OutputError
from ..store import Known, Ledger, Manifest, RunFolder
from .recorded import setting_changes


def with_known_names(inputs: Sequence[Input], before: Manifest) -> list[Input]:
    """Other patterns can move the common root. Names stay relative to the root that the run began with."""
    known = {name for name, each in before.inputs.items() if each.sample is not None}
    if (anchor := min((name for name in known if not name.startswith("../")), default=None)) is None:
        return list(inputs)
    alike = (
        each for each in inputs if f"/{each.name}".endswith(f"/{anchor}") or anchor.endswith(f"/{each.name}")
    )
    for match in sorted(alike, key=lambda each: each.name != anchor):
        if _is_as_known(match, before.inputs[anchor]):
            up = match.name.removesuffix(anchor) if len(match.name) > len(anchor) else ""
            down = "" if up else anchor.removesuffix(match.name)
            renamed = [
                each if each.pipe else replace(each, name=posixpath.relpath(f"/{down}{each.name}", f"/{up}"))
                for each in inputs
            ]
            if known <= {each.name for each in renamed}:
                return renamed
    return list(inputs)


def admit(
    folder: RunFolder,
    before: Manifest,
    settings: dict[str, Any],
    inputs: Sequence[Input],
    will_read: Callable[[str], bool],
) -> list[Input]:
    """The inputs that are new, or repairs of damaged ones. Any other difference is refused by name."""
    ledger = cache(lambda: folder.parts().ledger)
    known, limit = before.inputs, settings["limit"]

    def is_same(each: Input) -> bool:
        """A shard leaves the content of a file to those that read it."""
        return _is_as_known(each, known[each.name], will_read(each.name))

    def is_dispensable(name: str) -> bool:
        size = known[name].size
        return not ledger().rows[name] and (not size or bool(ledger().failure(name, size)))

    old = [each for each in inputs if each.name in known]
    changed = [each for each, same in zip(old, each_input(is_same, old), strict=True) if not same]
    changed = [each for each in changed if not ledger().garbled(each.name)]  # It is not read again.
    repaired = [
        each for each in changed if is_dispensable(each.name) or _completes(each, known[each.name], ledger())
    ]
    added = [each for each in inputs if each.name not in known]
    gone = sorted(known.keys() - {each.name for each in inputs})
    differences = [
        *setting_changes(before.settings, settings),
        *(
            f"the input {each.name} has changed, or is read in another --format"
            for each in changed
            if each not in repaired
        ),
        *(f"the input {name} is gone" for name in gone if not is_dispensable(name)),
    ]
    if limit is not None:
        places = {each.name: at for at, each in enumerate(inputs)}
        last = max((places[each.name] for each in old), default=0)
        early = (each.name for each in (*added, *repaired) if places[each.name] < last)
        differences += (f"the input {name} would change which records are within --limit" for name in early)
    if differences:
        raise OutputError(
            f"{folder.path} holds another run: {'; '.join(differences[:5])}. Name a new folder."
        )
    return [*added, *repaired]


def _is_as_known(source: Input, known: Known, by_content: bool = True) -> bool:
    return (source.format, source.size) == (known.format, known.size) and (
        not by_content or source.sample() == known.sample
    )


def _completes(source: Input, known: Known, ledger: Ledger) -> bool:
    """Whether this is the whole of a file that was cut short."""
    return (
        ledger.failure(source.name, known.size) is not None
        and source.format == known.format
        and source.size > known.size
        and source.sample(known.size) == known.sample
    )
