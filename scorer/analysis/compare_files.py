"""Whether two runs are of the same text, and how else they differ."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence, Set
from typing import Any

from ..errors import InputError
from ..options import ALL_OPTIONS
from .run import Run

# A difference in these shows in the model's name or in the precision.
_DERIVED_SETTINGS = "model_fingerprint", "tokenizer_fingerprint", "quantization"

Content = tuple[object, ...]  # what a file is recognized by


def file_names(baseline: Run, other: Run) -> dict[str, str]:
    """The baseline's name for each file of the other that has the same texts. Refuses different text."""
    shared = other.manifest.inputs.keys() & baseline.manifest.inputs.keys()
    paired = {name: name for name in shared if _are_alike(baseline, name, other, name)}
    paired |= _renamed(baseline, other, set(paired))
    if unlike := shared - paired.keys():
        raise _unpaired(baseline, other, f"{min(unlike)} is not the same in both")
    if other.parts.ledger.rows and paired.keys().isdisjoint(other.parts.ledger.rows):
        raise _unpaired(baseline, other, "they have no input in common")
    return paired


def _renamed(baseline: Run, other: Run, settled: Set[str]) -> dict[str, str]:
    """Pairs the files that were moved, renamed or converted, each at most once."""
    by_content: defaultdict[Content, deque[str]] = defaultdict(deque)
    for name in baseline.manifest.inputs:
        for content in _contents(baseline, name):
            by_content[content].append(name)
    paired = {}
    taken = set(settled)
    for name in (each for each in other.manifest.inputs if each not in settled):
        for content in _contents(other, name):
            while name not in paired and by_content[content]:
                match = by_content[content].popleft()
                if match not in taken and _are_alike(baseline, match, other, name):
                    paired[name] = match
                    taken.add(match)
    return paired


def _are_alike(first: Run, name: str, second: Run, other_name: str) -> bool:
    """By all their texts where both runs have those, and otherwise by the files and how they were read."""
    if (ours := _texts(first, name)) and (theirs := _texts(second, other_name)):
        return ours == theirs
    blocks = first.parts.ledger.pipe_blocks[name]
    others = second.parts.ledger.pipe_blocks[other_name]
    return (
        _stored(first, name) == _stored(second, other_name)
        and all(blocks[at] == others[at] for at in blocks.keys() & others.keys())
        and not _option(first, second)
    )


def _contents(run: Run, name: str) -> list[Content]:
    return [each for each in (_texts(run, name), _stored(run, name)) if each]


def _texts(run: Run, name: str) -> Content | None:
    ledger = run.parts.ledger
    is_whole = ledger.is_finished(name, run.manifest.inputs[name].size) and not run.settings["sample"]
    return ("texts", ledger.rows[name], ledger.text_checksums[name]) if is_whole else None


def _stored(run: Run, name: str) -> Content:
    return "file", run.manifest.inputs[name].size, run.manifest.inputs[name].fingerprint


def _compared(treatment: str) -> list[str]:
    """Returns the options whose declarations ask `compare` for this treatment of a difference."""
    return [name for name, option in ALL_OPTIONS.items() if option.in_compare == treatment]


def _option(first: Run, second: Run) -> str | None:
    for key in _compared("refuse"):
        if first.settings[key] != second.settings[key]:
            return f"--{key.replace('_', '-')} is {first.settings[key]} and {second.settings[key]}"
    return None


def _unpaired(baseline: Run, other: Run, sign: str) -> InputError:
    option = _option(baseline, other)
    if option or all(run.complete and not run.settings["sample"] for run in (baseline, other)):
        return different_text(baseline, other, option or sign)
    return InputError(
        f"{baseline.path} and {other.path} may be runs of different text: {sign}. "
        "A converted or compressed file is recognized only if both runs scored all of it."
    )


def different_text(baseline: Run, other: Run, sign: str) -> InputError:
    return InputError(f"{baseline.path} and {other.path} are runs of different text: {sign}.")


def refuse_two_context_rules(runs: Sequence[Run]) -> None:
    """Under the first rules other tokens are scored after a context, so the sums are of other text."""
    by_rules = {run.settings["rules"]: run for run in runs if run.settings["context"]}
    if len(by_rules) > 1:
        older, newer = by_rules[min(by_rules)], by_rules[max(by_rules)]
        raise InputError(
            f"{older.path} was scored under an earlier rule for --context than {newer.path}, so they do "
            f"not score the same tokens. Score {older.path} again, into a new folder."
        )


def rule_notes(runs: Mapping[str, Run]) -> list[str]:
    """Names each run that was made under earlier rules than another. `runs` are by label."""
    latest = max(run.settings["rules"] for run in runs.values())
    return [
        f"{label} was begun by an earlier fastppl, whose rules for the tokenizer, the start token and "
        "unknown tokens can give the same model other scores."
        for label, run in runs.items()
        if run.settings["rules"] != latest
    ]


def differing_settings(baseline: Run, other: Run) -> dict[str, list[Any]]:
    pairs = {key: [value, other.settings[key]] for key, value in baseline.settings.items()}
    if pairs["model"][0] == pairs["model"][1]:  # Checkpoints may share a name.
        pairs["model"] = [
            f"{name} ({mark[:8]})"
            for name, mark in zip(pairs["model"], pairs["model_fingerprint"], strict=True)
        ]
    unnamed = {*_DERIVED_SETTINGS, *_compared("ignore")}
    return {key: both for key, both in pairs.items() if both[0] != both[1] and key not in unnamed}
