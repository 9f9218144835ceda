"""Exact quantiles of more values than fit in memory. `report` shows them, and `select` cuts at them."""

from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .disk_array import DiskArray

# Each call yields all values anew, in chunks. A chunk has the numbers of the values' groups, and the values.
ReadValues = Callable[[], Iterable[tuple[NDArray[np.integer], NDArray[np.float64]]]]


def group_quantiles(read: ReadValues, groups: int, levels: ArrayLike) -> NDArray[np.float64]:
    """Returns [groups, levels] quantiles, interpolated as in numpy. Those of an empty group are NaN."""
    bounds = np.append(0, np.cumsum(group_sizes(read, groups)))
    grouped = _in_order_of_groups(read, bounds).mapped()
    quantiles = np.full((groups, np.size(levels)), np.nan)
    for group, (start, end) in enumerate(pairwise(bounds)):
        if end > start:
            members = grouped[start:end]
            members.sort()
            ranks = np.round(np.multiply(levels, end - start - 1), 9)  # A whole rank must stay whole.
            below = members[np.floor(ranks).astype(np.intp)]
            above = members[np.ceil(ranks).astype(np.intp)]
            quantiles[group] = below + (above - below) * (ranks % 1)
    return quantiles


def group_sizes(read: ReadValues, groups: int) -> NDArray[np.int64]:
    """Returns the number of values in each group."""
    sizes = np.zeros(groups, np.int64)
    for numbers, _ in read():
        sizes += np.bincount(numbers, minlength=groups)
    return sizes


def _in_order_of_groups(read: ReadValues, bounds: NDArray[np.int64]) -> DiskArray:
    """Returns all values, with those of each group between its `bounds`. This is a counting sort."""
    grouped = DiskArray(int(bounds[-1]), np.float64)
    free_places = bounds[:-1].copy()
    for numbers, values in read():
        order = np.argsort(numbers.astype(np.min_scalar_type(len(bounds))), kind="stable")
        counts = np.bincount(numbers, minlength=len(free_places))
        free_places += counts
        places = np.repeat(free_places - np.cumsum(counts), counts) + np.arange(len(numbers))
        grouped.put(places, values[order])
    return grouped
