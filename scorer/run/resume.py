"""Decides whether a job may go on with the run that a folder holds, and which inputs it adds or drops."""

import logging
import posixpath
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from ..corpus.checksums import in_bitmap, reread
from ..corpus.documents import document_schema
from ..corpus.inputs.input import Input, map_inputs
from ..corpus.io.errors import UnreadableError
from ..engine.scorer import Scorer
from ..errors import InputError, OutputError
from ..exporter.bundle import FIRST_RULES
from ..options import ALL_OPTIONS, ReadingOptions
from ..store.folder import RunFolder
from ..store.ledger import Ledger
from ..store.manifest import RunManifest, StoredInput
from ..store.parts import Parts
from .edits import edited_inputs
from .job import Job

_MOST_NAMED = 5  # A message names at most this many differences.

log = logging.getLogger("fastppl")


@dataclass(frozen=True)
class InputChanges:
    """What a job changes in the inputs of a run."""

    new: Sequence[Input]  # These are added, or take the place of a damaged or dropped input.
    dropped: Sequence[str] = ()  # These lose their rows.
    verified: Collection[str] = ()  # These were read again and found unchanged, so their new stamps count.


def recorded_choices(manifest: RunManifest, is_start_open: bool) -> dict[str, Any]:
    """Returns what fastppl chose when it began a run, as keywords for the `Scorer` that goes on with it.

    `is_start_open` means that the user has not named a start token.
    """
    settings = manifest.settings
    choices = {"rules": settings["rules"]}
    choices |= {name: settings[name] for name in ("int8_graph", "chat_date") if settings[name]}
    if settings["rules"] == FIRST_RULES:
        if settings["context"]:
            raise OutputError(
                "This run was begun by an earlier fastppl, whose rule for --context scored tokens that are "
                "not the text's. Its rows cannot be mixed with right ones. Name a new folder."
            )
        if is_start_open and settings["protocol"] in ("document", "lm-eval"):
            choices["start_token"] = settings["start_token"]
    return choices


def with_recorded_choices(scorer: Scorer, manifest: RunManifest) -> Scorer:
    """Returns a scorer like `scorer` that makes the run's own choices.

    The caller may have made the scorer. Or another shard may have begun the run just now, on a machine where
    the other int8 graph is faster.
    """
    choices = recorded_choices(manifest, is_start_open=scorer.chose_start_token)
    if not scorer.int8_graph:
        choices.pop("int8_graph", None)
    if any(scorer.settings[name] != value for name, value in choices.items()):
        return scorer.with_options(**choices)
    return scorer


def with_recorded_reading(reading: ReadingOptions, manifest: RunManifest) -> ReadingOptions:
    """Returns the options under which a run that took a conversation's JSON for text goes on doing so."""
    recorded = manifest.settings["joined"] or manifest.settings
    return replace(reading, json_conversations=reading.json_conversations and recorded["json_conversations"])


def with_stored_names(inputs: Sequence[Input], before: RunManifest) -> Sequence[Input]:
    """Names the inputs relative to the root that the run began with, which other patterns would move."""
    stored_names = {name for name, entry in before.inputs.items() if entry.fingerprint is not None}
    by_base_name = defaultdict(list)
    for source in inputs:
        by_base_name[posixpath.basename(source.name)].append(source)

    def count_stored(renamed: Sequence[Input]) -> int:
        return sum(source.name in stored_names for source in renamed)

    # The first stored input that is found again shows where the root may lie.
    for anchor in sorted(name for name in stored_names if not name.startswith("../")):
        renamings = []
        namesakes = by_base_name[posixpath.basename(anchor)]
        for match in sorted(namesakes, key=lambda source: source.name != anchor):
            is_alike = f"/{match.name}".endswith(f"/{anchor}") or anchor.endswith(f"/{match.name}")
            if is_alike and _looks_unchanged(match, before.inputs[anchor]):
                renamings.append(_renamed(inputs, match.name, anchor))
                if count_stored(renamings[-1]) == len(stored_names):
                    return renamings[-1]
        if renamings:
            return max([inputs, *renamings], key=count_stored)
    return inputs


def check_resume(job: Job, folder: RunFolder, before: RunManifest) -> InputChanges:
    """Sets the job against the run in `folder`. A difference that would mix rows is refused by name."""
    differences = _setting_changes(before.settings, job.settings)
    if differences:
        raise _another_run(folder, differences, "Give the run's own model and options, or name a new folder")
    run = _StoredRun(job, folder, before)
    droppable = _named_for_dropping(job, before)
    old = [source for source in job.inputs if source.name in before.inputs]
    # A shard leaves the content of a file to those that read it.
    to_read = {source.name for source in old if job.portion(source.name, before).share} | droppable
    untouched = {
        source.name for source in old if source.stamp and source.stamp == before.inputs[source.name].stamp
    }
    has_new_quoting = job.reading.quoting != before.settings["quoting"]
    if has_new_quoting:
        delimited = {source.name for source in old if source.format in ALL_OPTIONS["quoting"].formats}
        to_read |= delimited
        untouched -= delimited
    changed, repaired = run.changed_and_repaired(old, to_read, untouched)
    gone = sorted(before.inputs.keys() - {source.name for source in job.inputs})
    reads_otherwise = has_new_quoting or before.settings["rules"] == FIRST_RULES
    faults = dict.fromkeys(
        changed, "has changed, or is now read otherwise" if reads_otherwise else "has changed"
    )
    faults |= {name: "is gone from the inputs" for name in gone if not run.is_dispensable(name)}
    # A corrupt input that is still in its place would only give the same rows again.
    dropped = {name for name in droppable - untouched if run.ledger.corruption(name)}
    dropped |= droppable & faults.keys()
    if faults.keys() - dropped:
        raise run.refusal({name: fault for name, fault in faults.items() if name not in dropped})

    if before.settings["rules"] == FIRST_RULES and not job.scorer.encodes_any_text:
        run.refuse_counted_unknown_text([source for source in old if source.name not in dropped])

    renewed = repaired | dropped
    new = [source for source in job.inputs if source.name not in before.inputs or source.name in renewed]
    if job.limit is not None and new:
        run.refuse_moved_limit(new, dropped)
    if job.options.drop_rows and not dropped:
        log.info("--drop-rows names no input that has been changed, replaced or removed, so all rows stay.")
    verified = {name for name in to_read - untouched if not run.ledger.corruption(name)}
    return InputChanges(new, sorted(dropped), verified)


def _setting_changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Describes each difference that keeps a run with the settings `before` from going on."""
    if before["joined"] and now["joined"]:  # The options that made one text of the inputs decide its score.
        before = before | before["joined"] | {"joined": True, "--limit": before["limit"]}
        now = now | now["joined"] | {"joined": True, "--limit": now["limit"]}
    may_change = {name for name, option in ALL_OPTIONS.items() if option.may_change_on_resume}
    may_change.add("model")  # It may be moved or renamed, since its fingerprint is compared.
    if before["precision"] != now["precision"]:  # These follow from it, and would only lengthen the message.
        may_change |= {"quantization", "int8_graph"}
    if before["quoting"] == "auto":
        # A message may have asked for --quoting. The saved rows are then read again, to see that they stand.
        may_change.add("quoting")
    if before["chat_template"] is None:  # Without one, no conversation has been scored.
        may_change.add("chat_template")
    # A setting that this version lacks may have decided which rows the run holds.
    changes = [
        f"a later fastppl has set {name}, which needs an upgrade" for name in before if name not in now
    ]
    for name, value in now.items():
        if name in may_change or before.get(name) == value:
            continue
        if name.endswith("_fingerprint") or name == "chat_template":
            changes.append(f"the {name.removesuffix('_fingerprint').replace('_', ' ')} is another")
        else:
            changes.append(f"{name} was {before.get(name)} and is now {value}")
    if now["limit"] and not now["joined"] and (before["limit"] is None or now["limit"] < before["limit"]):
        changes.append(f"limit was {before['limit'] or 'unset'}, and may only be raised")
    return changes


class _StoredRun:
    """The run in a folder, as a job finds it. Its parts are opened only if a question needs them."""

    def __init__(self, job: Job, folder: RunFolder, manifest: RunManifest) -> None:
        self._job = job
        self._folder = folder
        self._manifest = manifest

    @cached_property
    def _parts(self) -> Parts:
        return self._folder.parts()

    @property
    def ledger(self) -> Ledger:
        return self._parts.ledger

    def changed_and_repaired(
        self, inputs: Sequence[Input], to_read: set[str], untouched: set[str]
    ) -> tuple[list[str], set[str]]:
        """Returns the names of the inputs that have changed, and apart from those, of the repaired ones."""
        stored = self._manifest.inputs

        def looks_the_same(source: Input) -> bool:
            return _looks_unchanged(source, stored[source.name], by_content=source.name in to_read)

        changed = []
        repaired = set()
        suspects = []
        for source, is_alike in zip(inputs, map_inputs(looks_the_same, inputs), strict=True):
            if is_alike and (source.name in untouched or source.pipe or source.name not in to_read):
                continue  # A pipe is checked as it is read.
            if self.ledger.corruption(source.name):
                continue  # It is not read again.
            if is_alike:
                suspects.append(source)
            elif self.is_dispensable(source.name) or self._completes(source):
                repaired.add(source.name)
                suspects.append(source)
            else:
                changed.append(source.name)
        if suspects:
            saved = self._parts.saved
            found = edited_inputs(
                suspects, self._job, self._manifest, self.ledger, lambda name: in_bitmap(saved(name))
            )
            changed += [source.name for source in found]
        return changed, repaired.difference(changed)

    def is_dispensable(self, name: str) -> bool:
        """Tells whether the input is empty or unreadable, and has given no row."""
        size = self._manifest.inputs[name].size
        return not self.ledger.rows[name] and (not size or bool(self.ledger.failure(name, size)))

    def refuse_moved_limit(self, new: Sequence[Input], dropped: set[str]) -> None:
        """Raises OutputError if a new input would push the saved rows of later ones past the limit."""
        places = {source.name: place for place, source in enumerate(self._job.inputs)}
        last = max((places.get(name, 0) for name in self.ledger.rows if name not in dropped), default=0)
        early = [source.name for source in new if places[source.name] < last]
        if early:
            raise _another_run(
                self._folder,
                [f"the input {name} would change which records are within --limit" for name in early],
                "Leave out --limit, or name a new folder",
            )

    def refuse_counted_unknown_text(self, inputs: Sequence[Input]) -> None:
        """Raises OutputError if the run, under the first rules, counted text that the tokenizer lacks."""
        if self.ledger.totals.bytes is None:
            return
        schema = document_schema(self._manifest.kept)
        unknown = 0
        for source in inputs:
            rows = self.ledger.rows[source.name]
            if rows and source.pipe:
                unknown += rows  # They cannot be read again to find out.
            elif rows:
                saved = in_bitmap(self._parts.saved(source.name))
                try:
                    batches = reread(source, self._job.reading, schema, saved, rows)
                    unknown += sum(map(self._job.scorer.count_unknown, batches))
                except UnreadableError as damage:
                    raise InputError(f"{source.location} could not be read: {damage}.") from None
        if unknown > self.ledger.totals.without_bytes:
            raise OutputError(
                f"{self._folder.path} was begun by an earlier fastppl, which counted the bytes of text that "
                "the tokenizer does not know. So its bits per byte may be too low. Name a new folder."
            )

    def refusal(self, faults: dict[str, str]) -> OutputError:
        """Returns the error for these inputs. `faults` says of each what has become of it."""
        rows = sum(self.ledger.rows[name] for name in faults)
        names = sorted(faults) if len(faults) <= _MOST_NAMED else ["*"]
        options = " ".join(f"--drop-rows {shlex.quote(name)}" for name in names)
        return _another_run(
            self._folder,
            [f"the input {name} {faults[name]}" for name in sorted(faults)],
            f"Name the same inputs in the same --format, or add {options} to discard {rows:,} saved row(s) "
            f"of {len(faults):,} input(s) and go on with the inputs as they are now",
        )

    def _completes(self, source: Input) -> bool:
        """Tells whether this looks like the whole of a file that was cut short."""
        stored = self._manifest.inputs[source.name]
        return (
            self.ledger.failure(source.name, stored.size) is not None
            and source.format == stored.format
            and source.size > stored.size
            and source.fingerprint(stored.size) == stored.fingerprint
        )


def _named_for_dropping(job: Job, manifest: RunManifest) -> set[str]:
    """Returns the run's inputs that --drop-rows gives by name, by a pattern of names, or by path."""
    locations = {*job.options.drop_rows, *(str(Path(given).absolute()) for given in job.options.drop_rows)}
    return {
        name
        for name, stored in manifest.inputs.items()
        if stored.location in locations
        or any(given == name or fnmatchcase(name, given) for given in job.options.drop_rows)
    }


def _renamed(inputs: Sequence[Input], name: str, stored_name: str) -> list[Input]:
    """Returns the inputs under the root that gives one of them its `stored_name` in place of `name`."""
    up = name.removesuffix(stored_name) if len(name) > len(stored_name) else ""
    down = "" if up else stored_name.removesuffix(name)
    return [
        source if source.pipe else replace(source, name=posixpath.relpath(f"/{down}{source.name}", f"/{up}"))
        for source in inputs
    ]


def _looks_unchanged(source: Input, stored: StoredInput, by_content: bool = True) -> bool:
    if source.format != stored.format or source.size != stored.size:
        return False
    return not by_content or source.fingerprint() == stored.fingerprint


def _another_run(folder: RunFolder, differences: list[str], advice: str = "Name a new folder") -> OutputError:
    return OutputError(f"{folder.path} holds another run: {'; '.join(differences[:_MOST_NAMED])}. {advice}.")
