"""Gives each input its span, by which `store/shards.py` deals its rows to the shards."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from ..corpus.inputs.input import Input
from ..corpus.io.compression import is_compressed
from ..store.shards import WHOLE_SPAN, Portion, Shard, name_hash, random_sample

__all__ = ["WHOLE_SPAN", "Portion", "Shard", "assign_spans", "random_sample"]


def assign_spans(inputs: Sequence[Input]) -> dict[str, list[float]]:
    """Returns the spans of inputs that join a run together. Later inputs change none, and so move no row."""
    # Bytes stand for work only among files of one kind, and neighbours in name are often alike in content.
    by_kind = defaultdict(list)
    for source in sorted(inputs, key=lambda source: (name_hash(source.name), source.name)):
        compression = source.name.rpartition(".")[2] if is_compressed(source.name) else None
        by_kind[source.format, compression, source.pipe and source.name].append(source)
    spans = {}
    for files in by_kind.values():
        ends = list(accumulate(source.size + 1 for source in files))
        for source, start, end in zip(files, [0, *ends], ends, strict=False):
            spans[source.name] = [start / ends[-1], end / ends[-1]]
    return spans
