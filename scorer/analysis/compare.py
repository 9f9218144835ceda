"""Compares runs with a baseline, over the documents that are ok in all of them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import OutputError, UsageError
from ..store.single_file import SUFFIXES, SingleFile
from . import pages
from .compare_files import differing_settings, refuse_two_context_rules
from .compare_queries import JoinedRuns
from .database import open_database
from .pages import Estimate
from .results import ComparedRun, Comparison
from .run import Run, refuse_inside_run
from .trainings import find_trainings

Location = str | os.PathLike[str]


def compare(
    *runs: Location | Iterable[Location] | Mapping[str, Location],
    by: str | None = None,
    html: Location | None = None,
    output: Location | None = None,
    inputs: Location | None = None,
) -> Comparison:
    """Compares runs of the same text with the first of them, as `fastppl compare` does.

    Args:
        runs: Two or more run folders, each as a path or as the string "LABEL=RUN". You may also give one list
            of those, or one mapping of labels to paths. A run without a label goes by its folder's name.
        by: A column of the baseline's inputs, or "file" or "folder", by which to group the documents.
        html: A file to write a page to, with charts and sample texts. It replaces only an earlier page.
        output: A new .csv, .jsonl or .parquet file, for each compared document's scores in all the runs.
        inputs: The folder or URL that the baseline's inputs have moved to, if they have.

    Returns:
        A `Comparison`, whose `to_dict()` is what `--json` prints. It covers the documents that are ok in all
        runs, by cross-entropy, or by bits per byte if the tokenizers differ.

    Raises:
        UsageError: There are fewer than two runs, two have one label, or `by` makes too many groups.
        InputError: A folder holds no run, or the runs are of different text or share no document.
        OutputError: A run is damaged, or the page or the output cannot be written.
    """
    paths = _paths_by_label(runs)
    if len(paths) < 2:
        raise UsageError("Name two runs or more.")
    if html and output and os.path.realpath(html) == os.path.realpath(output):
        raise UsageError("-o and --html name the same file.")
    if html:
        pages.check_page_path(Path(html))
    if output:
        _check_output(Path(output))
    opened = [Run(path, os.fspath(inputs) if inputs else None) for path in paths.values()]
    refuse_two_context_rules(opened)
    with open_database(*opened) as db:
        joined = JoinedRuns(db, opened, by, with_id=bool(output))
        entries = [_compare_run(joined, index, label) for index, label in enumerate(paths)]
        result = Comparison(entries, joined.metric, all(joined.same_tokenizer), by)
        if output:
            try:
                joined.write(Path(output), list(paths))
            except OSError as error:
                raise OutputError(f"{output} cannot be written: {error}.") from None
        if html:
            _write_page(Path(html), result, joined)
    return result


def _paths_by_label(runs: Sequence[Any]) -> dict[str, str]:
    """A run without a label goes by its folder's name, or by its path where that name is taken."""
    if len(runs) == 1 and isinstance(runs[0], Mapping):
        labelled = [(str(label), _as_path(path)) for label, path in runs[0].items()]
    else:
        is_one_list = len(runs) == 1 and isinstance(runs[0], Iterable) and not isinstance(runs[0], str)
        labelled = [_split_label(run) for run in (runs[0] if is_one_list else runs)]
    paths: dict[str, str] = {}
    for label, path in labelled:
        if not label:
            name = Path(os.path.realpath(path)).name
            label = path if name in paths else name
        if label in paths:
            raise UsageError(f"Two runs have the label {label}. Name them as LABEL=RUN.")
        paths[label] = path
    return paths


def _split_label(run: object) -> tuple[str, str]:
    if isinstance(run, str) and "=" in run and not Path(run).is_dir():  # A folder may be named step=100.
        label, path = run.split("=", 1)
        return label, path
    return "", _as_path(run)


def _as_path(run: object) -> str:
    if not isinstance(run, str | os.PathLike):
        raise UsageError(
            f"A run is given as a {type(run).__name__}. Give the paths of the run folders: as arguments, "
            "in one list, or in one mapping from their labels."
        )
    return os.fsdecode(run)


def _check_output(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"-o names a new file that ends in {', '.join(SUFFIXES)}.")
    refuse_inside_run(path)
    SingleFile.refuse_existing(path)


def _compare_run(joined: JoinedRuns, index: int, label: str) -> ComparedRun:
    run = joined.runs[index]
    is_other = index > 0
    return ComparedRun(
        label=label,
        run=run,
        totals=joined.totals[index],
        groups=joined.groups[index] if joined.by else {},
        left_out=sum(run.ledger.rows[name] for name in run.manifest.inputs) - joined.totals[index].documents,
        unpaired_files=sorted(run.ledger.rows.keys() - joined.paired_files[index].keys()),
        same_tokenizer=joined.same_tokenizer[index],
        same_windows=joined.same_windows(index),
        differing_settings=differing_settings(joined.runs[0], run),
        differences=joined.differences(index, by_group=False)[""] if is_other else {},
        group_differences=joined.differences(index, by_group=True) if is_other and joined.by else {},
        rank_correlation=joined.rank_correlation(index) if is_other else None,
        most_different=joined.most_different(index) if is_other else [],
    )


def _write_page(path: Path, comparison: Comparison, joined: JoinedRuns) -> None:
    baseline, *others = comparison.entries
    trainings = find_trainings({entry.label: entry.run for entry in comparison.entries})
    in_trainings = {label for training in trainings for label in training.steps}
    unrelated = [entry for entry in others if entry.label not in in_trainings]
    differing = [] if comparison.is_whole_text else [row for entry in others for row in entry.most_different]
    pages.write_page(
        path,
        "compare.html",
        comparison=comparison,
        trainings=trainings,
        levels=_levels(comparison),
        differences=[Estimate(entry.label, *entry.differences[comparison.metric]) for entry in unrelated],
        histograms=joined.histograms(),
        scatter_points=[joined.scatter_points(index) for index in range(1, len(comparison.entries))],
        excerpts=pages.read_excerpts(baseline.run, differing),
    )


def _levels(comparison: Comparison) -> dict[str, Estimate]:
    """Returns each run's metric by its label, with the paired interval of its difference laid around it."""
    baseline, *others = comparison.entries
    start = getattr(baseline.totals, comparison.metric)
    levels = {baseline.label: Estimate(baseline.label, start, None)}
    for entry in others:
        value, interval = entry.differences[comparison.metric].map(lambda change: start + change)
        levels[entry.label] = Estimate(entry.label, value, interval)
    return levels
