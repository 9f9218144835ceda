"""Pairs the input files of two runs, refuses runs of different text, and lists the settings that differ."""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..errors import InputError
from ..options import ALL_OPTIONS, flag_name
from .run import Run

_TEXT_OPTIONS = [name for name, option in ALL_OPTIONS.items() if option.in_compare == "refuse"]
_IGNORED_OPTIONS = [name for name, option in ALL_OPTIONS.items() if option.in_compare == "ignore"]
# A difference in these shows in the model's name or in the precision.
_DERIVED_SETTINGS = ["model_fingerprint", "tokenizer_fingerprint", "quantization"]


class _Identity(NamedTuple):
    """What an input is recognized by, whatever its name."""

    texts: tuple[object, ...] | None  # These are known only if the run scored all of the input.
    file: tuple[object, ...]


def pair_files(baseline: Run, other: Run) -> dict[str, str]:
    """Maps each file of `other` to the baseline's with the same texts. Raises InputError for other text."""
    shared = other.manifest.inputs.keys() & baseline.manifest.inputs.keys()
    paired = {name: name for name in shared if _have_same_texts(baseline, name, other, name)}
    _pair_renamed_files(baseline, other, paired)
    mismatched = shared - paired.keys()
    if mismatched:
        raise _pairing_error(baseline, other, f"{min(mismatched)} is not the same in both")
    if other.ledger.rows and paired.keys().isdisjoint(other.ledger.rows):
        raise _pairing_error(baseline, other, "they have no input in common")
    return paired


def _pair_renamed_files(baseline: Run, other: Run, paired: dict[str, str]) -> None:
    """Adds to `paired` the files that were moved, renamed or converted, each at most once."""
    candidates: defaultdict[object, deque[str]] = defaultdict(deque)
    for name in baseline.manifest.inputs:
        for key in filter(None, _identity(baseline, name)):
            candidates[key].append(name)
    taken = set(paired)
    for name in other.manifest.inputs:
        for key in filter(None, _identity(other, name)):
            while name not in paired and candidates[key]:
                match = candidates[key].popleft()
                if match not in taken and _have_same_texts(baseline, match, other, name):
                    paired[name] = match
                    taken.add(match)


def _have_same_texts(baseline: Run, name: str, other: Run, other_name: str) -> bool:
    """Goes by the texts where both runs scored them all, and else by the files and how they were read."""
    first = _identity(baseline, name)
    second = _identity(other, other_name)
    if first.texts and second.texts:
        return first.texts == second.texts
    blocks = baseline.ledger.pipe_blocks[name]
    other_blocks = other.ledger.pipe_blocks[other_name]
    return (
        first.file == second.file
        and all(blocks[number] == other_blocks[number] for number in blocks.keys() & other_blocks.keys())
        and not _differing_text_option(baseline, other)
    )


def _identity(run: Run, name: str) -> _Identity:
    stored = run.manifest.inputs[name]
    is_whole = run.ledger.is_finished(name, stored.size) and not run.settings["sample"]
    texts = ("texts", run.ledger.rows[name], run.ledger.text_checksums[name]) if is_whole else None
    return _Identity(texts, ("file", stored.size, stored.fingerprint))


def _differing_text_option(baseline: Run, other: Run) -> str | None:
    """Describes the first option by which the runs would take different texts from the same file."""
    for name in _TEXT_OPTIONS:
        if baseline.settings[name] != other.settings[name]:
            return f"{flag_name(name)} is {baseline.settings[name]} and {other.settings[name]}"
    return None


def _pairing_error(baseline: Run, other: Run, evidence: str) -> InputError:
    option = _differing_text_option(baseline, other)
    if option or all(run.complete and not run.settings["sample"] for run in (baseline, other)):
        return different_text_error(baseline, other, option or evidence)
    return InputError(
        f"{baseline.path} and {other.path} may be runs of different text: {evidence}. "
        "A converted or compressed file is recognized only if both runs scored all of it."
    )


def different_text_error(baseline: Run, other: Run, evidence: str) -> InputError:
    """Returns the error for two runs that are certainly of different text."""
    return InputError(f"{baseline.path} and {other.path} are runs of different text: {evidence}.")


def refuse_two_context_rules(runs: Iterable[Run]) -> None:
    """Raises InputError if runs with a context differ in their rules, since those score different tokens."""
    paths = {run.settings["rules"]: run.path for run in runs if run.settings["context"]}
    if len(paths) > 1:
        older, *_, newer = (paths[rules] for rules in sorted(paths))
        raise InputError(
            f"{older} was scored under an earlier rule for --context than {newer}, so they do "
            f"not score the same tokens. Score {older} again, into a new folder."
        )


def differing_settings(baseline: Run, other: Run) -> dict[str, list[Any]]:
    """Returns the baseline's value and the other run's, for each differing setting worth showing."""
    names = baseline.settings | other.settings  # A later fastppl may have given either run further settings.
    pairs = {name: [baseline.settings.get(name), other.settings.get(name)] for name in names}
    model = baseline.settings["model"]
    if model == other.settings["model"]:  # Different checkpoints may share a name.
        pairs["model"] = [f"{model} ({run.settings['model_fingerprint'][:8]})" for run in (baseline, other)]
    unlisted = _DERIVED_SETTINGS + _IGNORED_OPTIONS
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1] and name not in unlisted}
