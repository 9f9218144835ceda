"""A graph as optimum wrote it.

What optimum's graphs take beside the ids, for windows that begin at position 0 with an empty cache.
"""

import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from ..decoder import Array
from ..errors import ModelError
from ..graph.builder import Builder, Value
from ..probe import Probe
from ..runtime import allowed_cpus, session_options

_OLDEST_OPSET = 13  # that our head's operators are written for
_REDUCED = {ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.INT8, ir.DataType.INT4, ir.DataType.UINT4}


class Original:
    """`files` are the graph and its data."""

    def __init__(self, files: list[Path], name: str, work: Path) -> None:
        if any(path.is_symlink() for path in files):  # onnxruntime follows no link to data.
            files = [Path(shutil.copy(path, work)) for path in files]
        self._path, self._name = files[0], name
        try:
            self.model = _load(self._path)
        except Exception as error:  # protobuf and onnx have error classes of their own.
            raise ModelError(f"{self._path} is damaged or not an ONNX graph: {error}") from None
        graph = self.model.graph
        self._inputs = [each for each in graph.inputs if not each.is_initializer()]
        if not (logits := [each for each in graph.outputs if each.name == "logits"]):
            raise ModelError(
                f"The graph of {name} returns no logits. Export it with the task text-generation."
            )
        self.logits = logits[0]
        tensors = [each.const_value for part in self.model.graphs() for each in part.initializers.values()]
        quantizes = any(
            word in node.op_type for node in graph.all_nodes() for word in ("Quant", "NBits", "Bnb4")
        )
        if quantizes or any(each and each.dtype in _REDUCED and each.size > 64 for each in tensors):
            raise ModelError(
                f"The graph of {name} is not in fp32, so its scores would be off. Export it in fp32."
            )
        for each in tensors:
            if isinstance(each, ir.ExternalTensor) and str(each.location) not in [
                path.name for path in files
            ]:
                raise ModelError(
                    f"{self._path} needs {each.location}, and not {self._path.name}_data beside it."
                )

    @cached_property
    def vocabulary(self) -> int:
        size = self.logits.shape[-1] if self.logits.shape else None
        return size if isinstance(size, int) else int(self._run([0, 0]).shape[-1])

    def probe(self, ids: list[int]) -> Probe:
        rows = zip(self._run(ids[:-1])[0], ids[1:], strict=True)
        return Probe(ids=ids, log_probs=[_log_softmax(row.astype(np.float64), at) for row, at in rows])

    def close(self) -> None:
        """Frees the weights that onnxruntime holds."""
        vars(self).pop("_session", None)

    @cached_property
    def _session(self) -> ort.InferenceSession:
        return ort.InferenceSession(
            self._path, session_options(allowed_cpus()), providers=["CPUExecutionProvider"]
        )

    def _run(self, ids: list[int]) -> Array:
        feed = {each.name: for_one_window(each, ids) for each in self._inputs}
        try:
            return np.asarray(self._session.run(["logits"], feed)[0])
        except Exception as error:
            raise ModelError(
                f"The graph of {self._name} does not run on {len(ids)} tokens: {error}"
            ) from None


def _load(path: Path) -> ir.Model:
    model = ir.load(path)
    if model.opset_imports[""] < _OLDEST_OPSET:
        proto = onnx.version_converter.convert_version(ir.to_proto(model), _OLDEST_OPSET)
        ir.external_data.set_base_dir((model := ir.from_proto(proto)).graph, path.parent)
    return model


def _log_softmax(row: Array, at: int) -> float:
    row -= row.max()
    return float(row[at] - np.log(np.exp(row).sum()))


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
