import pyarrow as pa
import pyarrow.compute as pc
import pytest

from fastppl.arrow_utils import map_leaves

KINDS = {
    "list": (pa.list_, lambda a, b: [a, None, b]),
    "large list": (pa.large_list, lambda a, b: [a, b]),
    "list view": (pa.list_view, lambda a, b: [b, a]),
    "fixed list": (lambda leaf: pa.list_(leaf, 2), lambda a, b: [a, b]),
    "map": (lambda leaf: pa.map_(leaf, pa.list_(leaf)), lambda a, b: [(a, [b]), (b, None)]),
    "struct": (lambda leaf: pa.struct({"x": leaf, "y": pa.list_(leaf)}), lambda a, b: {"x": a, "y": [b]}),
}


@pytest.mark.parametrize("name", KINDS)
def test_a_slice_keeps_its_nulls_and_its_shape_around_leaves_of_a_new_type(name):
    kind, value = KINDS[name]
    column = pa.array([None if at % 3 else value(at, -at) for at in range(20)], kind(pa.int64()))[5:17]
    changed = map_leaves(column, lambda leaf: pc.multiply(leaf, 2).cast(pa.string()))
    changed.validate(full=True)
    assert changed.type == kind(pa.string())
    assert changed.to_pylist() == [
        None if at % 3 else value(str(2 * at), str(-2 * at)) for at in range(5, 17)
    ]
