"""A run's rows as the table `scores` of a workspace, each with its group."""

import posixpath
from collections.abc import Mapping
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from ..corpus import as_strings
from ..errors import UsageError
from ..metrics import UNITS
from .runs import Run
from .workspace import Workspace

_NO_VALUE = "(none)"
_MAX_GROUPS = 100_000


def load(
    space: Workspace,
    run: Run,
    by: str | None = None,
    extra: Mapping[str, str] = {},
    renamed: Mapping[str, str] = {},
) -> None:
    """The columns are key, grp, status, the sums, and the run's `extra` ones under the names given.

    Without `by`, grp is "". `renamed` has the files that go by another name in the workspace.
    """
    by_path = by.lower() if by and by.lower() in ("file", "folder") else None
    by_column = None if by is None or by_path else run.column(by)
    columns = {name: name for name in ("status", "nll", *UNITS)} | dict(extra)

    def converted(batch: pa.RecordBatch) -> pa.Table:
        if by_path:
            groups = batch["file"] if by_path == "file" else _folders(batch["file"])
        else:
            groups = _group_names(batch[by_column]) if by_column else pa.repeat("", len(batch))
        own = {name: batch[column] for name, column in columns.items()}
        return pa.table({"key": space.keys(batch, renamed), "grp": groups, **own})

    batches = run.batches([*columns.values(), *([by_column] if by_column else [])])
    space.put("scores", map(converted, chain([pa.RecordBatch.from_pylist([], run.schema)], batches)))
    if by is None:
        return
    if not by_path and not by_column and space.value("select count(*) from scores"):
        _group_from_inputs(space, run, by, renamed)
    if space.value("select count(distinct grp) from scores") > _MAX_GROUPS:
        raise UsageError(f"--by {by} makes more than the limit of {_MAX_GROUPS:,} groups.")


def _group_from_inputs(space: Workspace, run: Run, by: str, renamed: Mapping[str, str]) -> None:
    tables = (
        pa.table({"key": space.keys(batch, renamed), "grp": _group_names(batch["value"])})
        for batch in run.sources.column(by)
    )
    space.put("reread", tables)
    space.ask(
        """create or replace table scores as
        select s.* replace (r.grp as grp) from scores s join reread r using (key);
        drop table reread"""
    )


def _group_names(column: pa.Array) -> pa.Array:
    """An empty string is no value either: it is how CSV writes a null."""
    names = as_strings(column).fill_null("")
    return pc.if_else(pc.equal(names, ""), _NO_VALUE, names)


def _folders(files: pa.Array) -> pa.Array:
    files = pc.dictionary_encode(files)
    folders = [posixpath.dirname(each) or "." for each in files.dictionary.to_pylist()]
    return pa.array(folders, pa.string()).take(files.indices)
