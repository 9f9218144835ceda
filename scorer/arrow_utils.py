"""Changes the innermost values of an Arrow column of any type, and leaves all else to the bit."""

from collections.abc import Callable

import pyarrow as pa

_LISTS = {
    pa.ListType: pa.list_,
    pa.LargeListType: pa.large_list,
    pa.ListViewType: pa.list_view,
    pa.LargeListViewType: pa.large_list_view,
}
_TIMES = (pa.TimestampType, pa.DurationType, pa.Time32Type, pa.Time64Type)


def map_leaves(column: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """`change` is given each flat array in the column, and may return one of another type."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        storage = map_leaves(column.storage, change)
        return kind.wrap_array(storage) if storage.type == kind.storage_type else storage
    if isinstance(kind, pa.DictionaryType):
        values = map_leaves(column.dictionary, change)
        return pa.DictionaryArray.from_arrays(column.indices, values, ordered=kind.ordered)
    if isinstance(kind, pa.StructType) and kind.num_fields:
        children = [map_leaves(column.field(at), change) for at in range(kind.num_fields)]
        fields = [field.with_type(child.type) for field, child in zip(kind, children, strict=True)]
        return pa.StructArray.from_arrays(children, fields=fields, mask=column.is_null())
    if not isinstance(kind, (*_LISTS, pa.FixedSizeListType, pa.MapType)):
        return change(column)
    column = pa.concat_arrays([column])  # A slice has all the values of the array that it was cut from.
    if isinstance(kind, pa.MapType):
        keys, items = (map_leaves(each, change) for each in (column.keys, column.items))
        kind = pa.map_(
            kind.key_field.with_type(keys.type), kind.item_field.with_type(items.type), kind.keys_sorted
        )
        return pa.MapArray.from_arrays(column.offsets, keys, items, kind, mask=column.is_null())
    values = map_leaves(column.values, change)
    field = column.type.value_field.with_type(values.type)
    kind = _LISTS[type(kind)](field) if type(kind) in _LISTS else pa.list_(field, column.type.list_size)
    return pa.Array.from_buffers(kind, len(column), column.buffers()[: kind.num_buffers], children=[values])


def times_as_strings(leaf: pa.Array) -> pa.Array:
    """Python's own have no nanoseconds, and end with the year 9999."""
    return leaf.cast(pa.string()) if isinstance(leaf.type, _TIMES) or pa.types.is_date(leaf.type) else leaf
