"""Whether two runs are of the same text, and how else they differ."""

from typing import Any

from ..errors import InputError
from .runs import Run

# These decide which text a record gives, and which records there are.
_OF_THE_TEXT = "text_column", "encoding", "quoting", "column_names", "split", "max_bytes"
_UNNAMED = "model_fingerprint", "tokenizer_fingerprint", "revision", "keep_columns", "per_token", "signals"


def file_names(baseline: Run, other: Run) -> dict[str, str]:
    """The baseline's names for those of the other's files that were renamed. Refuses different text."""
    for key in _OF_THE_TEXT:
        ours, theirs = (each.settings[key] for each in (baseline, other))
        if str(ours).casefold() != str(theirs).casefold():
            raise different_text(baseline, other, f"--{key.replace('_', '-')} is {ours} and {theirs}")
    first, second = (
        {name: (x.size, x.sample) for name, x in run.manifest.inputs.items()} for run in (baseline, other)
    )
    for name in first.keys() & second.keys():
        ours, theirs = (each.parts.ledger.blocks[name] for each in (baseline, other))
        if first[name] != second[name] or any(ours[at] != theirs[at] for at in ours.keys() & theirs.keys()):
            raise different_text(baseline, other, f"{name} is not the same in both")
    unmatched = {content: name for name, content in first.items() if name not in second and content[1]}
    renamed = {name: unmatched.pop(x) for name, x in second.items() if name not in first and x in unmatched}
    if not renamed and not first.keys() & second.keys():
        raise different_text(baseline, other, "they have no input in common")
    return renamed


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
