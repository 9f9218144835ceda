"""What optimum's graphs take beside the ids, for windows that begin at position 0 with an empty cache."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..builder import Builder, Value
from ..decoder import Array
from ..errors import ModelError


def in_graph(g: Builder, wanted: Value, ids: Value) -> Value:
    """Padding lies to the right, where no real token looks, so the mask hides nothing."""
    size = g.op("Shape", ids)
    match wanted.name:
        case "input_ids":
            value = ids
        case "attention_mask":
            value = g.op("Expand", 1, size)
        case "position_ids":
            value = g.op("Expand", g.op("Range", 0, g.op("Gather", size, 1), 1), size)
        case _:
            one = for_one_window(wanted, [])
            if not one.size:
                sizes = g.op("Concat", g.op("Gather", size, [0]), list(one.shape[1:]), axis=0)
                return g.op("ConstantOfShape", sizes)
            value = g.constant(one)
    return g.op("Cast", value, to=wanted.dtype)


def for_one_window(wanted: Value, ids: Sequence[int]) -> Array:
    name, kind = wanted.name or "", (wanted.dtype or ir.DataType.INT64).numpy()
    plain: dict[str, Any] = {
        "input_ids": [ids],
        "attention_mask": [[1] * len(ids)],
        "position_ids": [range(len(ids))],
        "use_cache_branch": [False],
    }
    if name in plain:
        return np.array(plain[name], kind)
    if name.startswith("past_key_values") and wanted.shape and str(wanted.shape[0]) == "batch_size":
        sizes = [each if isinstance(each, int) else 0 for each in wanted.shape[1:]]
        if sizes.count(0) == 1:
            return np.zeros([1, *sizes], kind)
    raise ModelError(
        f"The graph has the input {name} {wanted.shape}, which fastppl cannot supply. Score the checkpoint "
        "itself, or export it with optimum's task text-generation."
    )
