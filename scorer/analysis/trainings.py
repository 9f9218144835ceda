"""Finds the runs that score numbered checkpoints of one training, and puts them in the order of their steps.

A run records only its model's name, so that must show both the step and the training. A number counts only
after a word such as `checkpoint` or `step`, because others are sizes, versions and seeds.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from .run import Run

_NUMBER = re.compile(
    r"(?<![a-z])(?P<word>(?:(?:global_?)?step|iter|iteration|checkpoint|ckpt|epoch)[-_=. ]?)"
    r"(?P<digits>\d{1,15})(?P<thousands>k?)(?![a-z\d]|\.\d)",
    re.IGNORECASE,
)
# These parts of a name change from step to step too, as in `step1000-tokens4B` and `step=300-val_loss=1.23`.
_RUNNING_FIGURE = re.compile(r"(?<![a-z])((?:tokens|loss|ppl)[-_=]?)\d+(\.\d+)?[kmbt]?", re.IGNORECASE)
# A difference in any of these would show in a trend as if the training had caused it.
_SHARED_SETTINGS = "tokenizer_fingerprint", "precision", "protocol", "window", "stride", "start_token"


class Training(NamedTuple):
    """Two or more checkpoints of one training, all scored in the same way."""

    name: str  # It is the checkpoints' name with * for the numbers, and any setting that sets it apart.
    unit: str
    steps: dict[str, int]  # This has the step of each run's label, in ascending order.


class _NumberedName(NamedTuple):
    pattern: str
    epoch: int | None
    step: int | None


class _Checkpoint(NamedTuple):
    label: str
    model: str
    fingerprint: str
    pattern: str
    epoch: int | None
    step: int | None


def find_trainings(runs: Mapping[str, Run]) -> list[Training]:
    """Returns the trainings among runs that are given by label. A run that is part of none is left out."""
    groups = defaultdict(list)
    for label, run in runs.items():
        checkpoint = _read_checkpoint(label, run)
        if checkpoint:
            settings = tuple((name, run.settings[name]) for name in _SHARED_SETTINGS)
            groups[checkpoint.pattern, checkpoint.step is None, settings].append(checkpoint)
    trainings = []
    for (pattern, _, settings), checkpoints in groups.items():
        namesakes = [dict(other) for other_pattern, _, other in groups if other_pattern == pattern]
        training = _in_order(pattern + _distinction(dict(settings), namesakes), checkpoints)
        if training:
            trainings.append(training)
    return trainings


def _read_checkpoint(label: str, run: Run) -> _Checkpoint | None:
    model = run.settings["model"]
    commit = run.settings["revision"]
    fingerprint = run.settings["model_fingerprint"]
    revisions = _revision_names(model, commit) if commit else []
    for name in (model, *(f"{model}@{revision}" for revision in revisions)):
        numbered = _read_numbers(name)
        if numbered:
            return _Checkpoint(label, name, fingerprint, *numbered)
    # One name may stand for several models, such as a folder to which each checkpoint was saved in turn.
    for name in (f"step{label}" if commit and label.isdecimal() else label, str(run.path)):
        numbered = _read_numbers(name)
        if numbered:
            return _Checkpoint(label, model, fingerprint, model, numbered.epoch, numbered.step)
    return None


def _revision_names(model: str, commit: str) -> list[str]:
    """Returns the branches and tags by which this machine has fetched a commit. A run records none."""
    from huggingface_hub.constants import HF_HUB_CACHE

    with suppress(OSError):
        refs = Path(HF_HUB_CACHE, f"models--{model.replace('/', '--')}", "refs").iterdir()
        return sorted(ref.name for ref in refs if ref.is_file() and ref.read_bytes() == commit.encode())
    return []


def _read_numbers(name: str) -> _NumberedName | None:
    """Reads the last folder that has a number. One further up, as in `sft-epoch3/`, names the training."""
    parts = posixpath.normpath(name.replace("\\", "/")).split("/")
    numbered = [index for index, part in enumerate(parts) if _NUMBER.search(part)]
    if not numbered:
        return None
    last = numbered[-1]
    has_numbered_parent = last > 0 and _NUMBER.fullmatch(parts[last - 1])  # As in `epoch-2/step-300`.
    epoch = None
    step = None
    for index in range(last - 1 if has_numbered_parent else last, last + 1):
        for match in _NUMBER.finditer(parts[index]):
            number = int(match["digits"]) * (1000 if match["thousands"] else 1)
            if match["word"].lower().startswith("epoch"):
                epoch = number
            else:
                step = number
        parts[index] = _RUNNING_FIGURE.sub(r"\1*", _NUMBER.sub(r"\g<word>*", parts[index]))
    return _NumberedName("/".join(parts), epoch, step)


def _distinction(settings: dict[str, Any], namesakes: list[dict[str, Any]]) -> str:
    """Returns the settings in which these checkpoints differ from others of their name, to follow that."""
    differing = [name for name in settings if any(other[name] != settings[name] for other in namesakes)]
    return "".join(f", {name} {str(settings[name])[:16]}" for name in differing)


def _in_order(name: str, checkpoints: list[_Checkpoint]) -> Training | None:
    places = {checkpoint.label: (checkpoint.epoch or 0, checkpoint.step or 0) for checkpoint in checkpoints}
    distinct = sorted(set(places.values()))
    models = {(places[checkpoint.label], checkpoint.fingerprint) for checkpoint in checkpoints}
    # Labels alone do not turn one model into several checkpoints.
    is_one_model = len({(checkpoint.model, checkpoint.fingerprint) for checkpoint in checkpoints}) == 1
    # Two models at one step are of two trainings, which nothing here tells apart.
    if is_one_model or len(distinct) < 2 or len(models) > len(distinct):
        return None
    labels = sorted(places, key=places.__getitem__)
    if checkpoints[0].step is None:
        return Training(name, "epoch", {label: places[label][0] for label in labels})
    if all(step < later for (_, step), (_, later) in pairwise(distinct)):
        return Training(name, "step", {label: places[label][1] for label in labels})
    # The steps begin again in each epoch, whose true length is not recorded.
    last_step = max(step for _, step in distinct)
    epoch_steps = last_step if all(step for _, step in distinct) else last_step + 1
    first_epoch = distinct[0][0]
    steps = {label: (places[label][0] - first_epoch) * epoch_steps + places[label][1] for label in labels}
    return Training(name, f"step, taking an epoch as {epoch_steps:,} steps", steps)
