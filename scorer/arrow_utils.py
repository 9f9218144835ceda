"""Work on Arrow data that pyarrow has no call for."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

_LIST_TYPES = {
    pa.ListType: pa.list_,
    pa.LargeListType: pa.large_list,
    pa.ListViewType: pa.list_view,
    pa.LargeListViewType: pa.large_list_view,
}
_TIME_TYPES = (pa.TimestampType, pa.DurationType, pa.Time32Type, pa.Time64Type)


class TableBuffer:
    """Gathers small tables, so that they can be written as one of at least `full_bytes`."""

    def __init__(self, full_bytes: int) -> None:
        self._full_bytes = full_bytes
        self._tables: list[pa.Table] = []
        self._bytes = 0

    def add(self, table: pa.Table) -> bool:
        """Adds a table, and tells whether the buffer is now full."""
        self._tables.append(table)
        self._bytes += table.nbytes
        return self._bytes >= self._full_bytes

    def drain(self) -> list[pa.Table]:
        """Empties the buffer. The result holds its rows as one table, or nothing if none was added."""
        joined = [pa.concat_tables(self._tables)] if self._tables else []
        self._tables = []
        self._bytes = 0
        return joined


def rebatch(tables: Iterable[pa.Table], full_bytes: int) -> Iterator[pa.Table]:
    """Yields the same rows in tables of at least `full_bytes`, apart from the last."""
    buffer = TableBuffer(full_bytes)
    for table in tables:
        if buffer.add(table):
            yield from buffer.drain()
    yield from buffer.drain()


def map_leaves(column: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Applies `change` to each flat array inside a column of any type. It may return another type."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        storage = map_leaves(column.storage, change)
        return kind.wrap_array(storage) if storage.type == kind.storage_type else storage
    if isinstance(kind, pa.DictionaryType):
        values = map_leaves(column.dictionary, change)
        return pa.DictionaryArray.from_arrays(column.indices, values, ordered=kind.ordered)
    if isinstance(kind, pa.StructType) and kind.num_fields:
        children = [map_leaves(column.field(index), change) for index in range(kind.num_fields)]
        fields = [field.with_type(child.type) for field, child in zip(kind, children, strict=True)]
        return pa.StructArray.from_arrays(children, fields=fields, mask=column.is_null())
    if not isinstance(kind, (*_LIST_TYPES, pa.FixedSizeListType, pa.MapType)):
        return change(column)
    column = pa.concat_arrays([column])  # A slice has all the values of the array that it was cut from.
    if isinstance(kind, pa.MapType):
        keys = map_leaves(column.keys, change)
        items = map_leaves(column.items, change)
        item_field = kind.item_field.with_type(items.type)
        kind = pa.map_(kind.key_field.with_type(keys.type), item_field, kind.keys_sorted)
        return pa.MapArray.from_arrays(column.offsets, keys, items, kind, mask=column.is_null())
    values = map_leaves(column.values, change)
    field = column.type.value_field.with_type(values.type)
    make_list = _LIST_TYPES.get(type(kind))
    kind = make_list(field) if make_list else pa.list_(field, column.type.list_size)
    return pa.Array.from_buffers(kind, len(column), column.buffers()[: kind.num_buffers], children=[values])


def as_plain_data(value: pa.Scalar) -> Any:
    """Returns a value as JSON would hold it. A struct loses its nulls, which stand for absent keys."""
    if not value.is_valid:
        return None
    if isinstance(value, pa.ExtensionScalar):
        storage = as_plain_data(value.value)
        return json.loads(storage) if value.type.extension_name == "arrow.json" else storage
    if isinstance(value, pa.StructScalar):
        return {name: as_plain_data(item) for name, item in value.items() if item.is_valid}
    if isinstance(value, pa.MapScalar):
        return {str(pair[0].as_py()): as_plain_data(pair[1]) for pair in value.values or ()}
    if isinstance(value, pa.ListScalar):
        return list(map(as_plain_data, value.values))
    plain = value.as_py()
    if isinstance(plain, bytes):
        return plain.decode()
    return plain if isinstance(plain, str | int | float) else str(plain)


def times_as_strings(leaf: pa.Array) -> pa.Array:
    """Casts dates and times to strings, because Python's own have no nanoseconds and end in 9999."""
    is_time = isinstance(leaf.type, _TIME_TYPES) or pa.types.is_date(leaf.type)
    return leaf.cast(pa.string()) if is_time else leaf
