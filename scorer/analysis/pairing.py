"""Whether two runs are of the same text, and how else they differ."""

from collections import defaultdict
from typing import Any

from ..errors import InputError
from .runs import Run

# These decide which text a record gives, and which records there are.
_OF_THE_TEXT = "text_column", "encoding", "quoting", "column_names", "split", "max_bytes"
_UNNAMED = "model_fingerprint", "tokenizer_fingerprint", "revision", "keep_columns", "per_token", "signals"


def file_names(baseline: Run, other: Run) -> dict[str, str]:
    """The baseline's name for each file of the other that has the same texts. Refuses different text."""
    by_content = defaultdict(list)
    for name in baseline.manifest.inputs:
        for content in (_texts(baseline, name), _stored(baseline, name)):
            by_content[content].append(name)
    paired: dict[str, str] = {}
    taken: set[str] = set()
    # Files of one name are paired first, and then those that were moved, renamed or converted.
    for name in other.manifest.inputs.keys() & baseline.manifest.inputs.keys():
        if _are_alike(baseline, name, other, name):
            paired[name] = name
            taken.add(name)
    for name in (each for each in other.manifest.inputs if each not in paired):
        for content in (_texts(other, name), _stored(other, name)):
            while name not in paired and content and by_content[content]:
                if (match := by_content[content].pop(0)) not in taken and _are_alike(
                    baseline, match, other, name
                ):
                    paired[name] = match
                    taken.add(match)
    if unlike := other.manifest.inputs.keys() & baseline.manifest.inputs.keys() - paired.keys():
        raise different_text(
            baseline, other, _option(baseline, other) or f"{min(unlike)} is not the same in both"
        )
    if not paired:
        raise different_text(baseline, other, _option(baseline, other) or "they have no input in common")
    return paired


def _are_alike(first: Run, name: str, second: Run, other_name: str) -> bool:
    """By all their texts where both runs have those, and otherwise by the files and how they were read."""
    if (ours := _texts(first, name)) and (theirs := _texts(second, other_name)):
        return ours == theirs
    blocks, others = first.parts.ledger.blocks[name], second.parts.ledger.blocks[other_name]
    return (
        _stored(first, name) == _stored(second, other_name)
        and all(blocks[at] == others[at] for at in blocks.keys() & others.keys())
        and not _option(first, second)
    )


def _texts(run: Run, name: str) -> tuple[object, ...] | None:
    ledger = run.parts.ledger
    is_whole = ledger.is_finished(name, run.manifest.inputs[name].size) and not run.settings["sample"]
    return ("texts", ledger.rows[name], ledger.marks[name]) if is_whole else None


def _stored(run: Run, name: str) -> tuple[object, ...]:
    return "file", run.manifest.inputs[name].size, run.manifest.inputs[name].sample


def _option(first: Run, second: Run) -> str | None:
    for key in _OF_THE_TEXT:
        if first.settings[key] != second.settings[key]:
            return f"--{key.replace('_', '-')} is {first.settings[key]} and {second.settings[key]}"
    return None


def different_text(baseline: Run, other: Run, sign: str) -> InputError:
    return InputError(f"{baseline.path} and {other.path} are runs of different text: {sign}.")


def differing_settings(baseline: Run, other: Run) -> dict[str, list[Any]]:
    pairs = {key: [value, other.settings[key]] for key, value in baseline.settings.items()}
    if pairs["model"][0] == pairs["model"][1]:  # Checkpoints may share a name.
        pairs["model"] = [
            f"{name} ({mark[:8]})"
            for name, mark in zip(pairs["model"], pairs["model_fingerprint"], strict=True)
        ]
    return {
        key: both
        for key, both in pairs.items()
        if both[0] != both[1] and key not in (*_UNNAMED, "quantization")
    }
