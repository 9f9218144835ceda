"""What --by means: the column that it names, and the group that each value stands for."""

import posixpath

import pyarrow as pa
import pyarrow.compute as pc

from ..corpus.documents import as_strings
from ..errors import UsageError
from .run import Run

_MAX_GROUPS = 100_000


class Grouping:
    """The groups of a run by `by`. `column` is the run's own for that, or None if only the inputs have it."""

    def __init__(self, run: Run, by: str) -> None:
        if not isinstance(by, str):
            raise UsageError(f"`by` is {by!r}; give the name of one column.")
        self.by = by
        self.column = "file" if by.lower() in ("file", "folder") else run.column(by)

    def names(self, values: pa.Array) -> pa.Array:
        """Returns each value's group. An empty string is no value, because that is how CSV writes a null."""
        if self.by.lower() == "folder":
            files = pc.dictionary_encode(values)
            folders = [posixpath.dirname(file) or "." for file in files.dictionary.to_pylist()]
            return pa.array(folders, pa.string()).take(files.indices)
        names = as_strings(values).fill_null("")
        return pc.if_else(pc.equal(names, ""), "(none)", names)

    def check_count(self, groups: int) -> None:
        """Raises UsageError if these are too many groups."""
        if groups > _MAX_GROUPS:
            raise UsageError(f"--by {self.by} makes more than the limit of {_MAX_GROUPS:,} groups.")
