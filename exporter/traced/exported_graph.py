"""A graph as optimum wrote it, and its inputs for windows that begin at position 0 with an empty cache."""

import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ..decoder import Array
from ..errors import ModelError
from ..graph.builder import BundleGraph, Value
from ..probe import Probe, log_softmax
from ..runtime import allowed_cpus, cpu_session

_OLDEST_OPSET = 13  # Our head's operators are written for this one and later ones.
_REDUCED = {ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.INT8, ir.DataType.INT4, ir.DataType.UINT4}
_QUANTIZED_OPERATORS = "Quant", "NBits", "Bnb4"


class ExportedGraph:
    """An fp32 graph that returns logits, for the model `name`. `files` are the graph and its data."""

    def __init__(self, files: list[Path], name: str, work: Path) -> None:
        if any(path.is_symlink() for path in files):  # onnxruntime follows no link to data.
            files = [Path(shutil.copy(path, work)) for path in files]
        self._path = files[0]
        self._name = name
        self.model = _load(self._path)
        outputs = {value.name: value for value in self.model.graph.outputs}
        if "logits" not in outputs:
            raise ModelError(
                f"The graph of {name} returns no logits. Export it with the task text-generation."
            )
        self.logits = outputs["logits"]
        self._check_weights([path.name for path in files])

    @cached_property
    def vocabulary(self) -> int:
        """The number of logits for each token."""
        size = self.logits.shape[-1] if self.logits.shape else None
        return size if isinstance(size, int) else int(self._run([0, 0]).shape[-1])

    def probe(self, ids: list[int]) -> Probe:
        """Scores one window by the graph's own logits."""
        rows = zip(self._run(ids[:-1])[0], ids[1:], strict=True)
        log_probs = [float(log_softmax(logits.astype(np.float64))[target]) for logits, target in rows]
        return Probe(ids=ids, log_probs=log_probs)

    def close(self) -> None:
        """Frees the weights that onnxruntime holds."""
        vars(self).pop("_session", None)

    def _check_weights(self, file_names: list[str]) -> None:
        values = [value for graph in self.model.graphs() for value in graph.initializers.values()]
        tensors = [value.const_value for value in values if value.const_value is not None]
        operators = {node.op_type for node in self.model.graph.all_nodes()}
        quantizes = any(word in operator for operator in operators for word in _QUANTIZED_OPERATORS)
        if quantizes or any(tensor.dtype in _REDUCED and tensor.size > 64 for tensor in tensors):
            raise ModelError(
                f"The graph of {self._name} is not in fp32, so its scores would be off. Export it in fp32."
            )
        for tensor in tensors:
            if isinstance(tensor, ir.ExternalTensor) and str(tensor.location) not in file_names:
                usual = f"{self._path.name}_data"
                raise ModelError(f"{self._path} needs {tensor.location}, and not {usual} beside it.")

    @cached_property
    def _session(self) -> Any:
        return cpu_session(self._path, allowed_cpus())

    def _run(self, ids: list[int]) -> Array:
        inputs = [value for value in self.model.graph.inputs if not value.is_initializer()]
        feed = {value.name: _input_array(value, ids) for value in inputs}
        try:
            return np.asarray(self._session.run(["logits"], feed)[0])
        except Exception as error:
            message = f"The graph of {self._name} does not run on {len(ids)} tokens: {error}"
            raise ModelError(message) from None


def derive_input(graph: BundleGraph, wanted: Value) -> Value:
    """Computes one of the exported graph's inputs from our `input_ids`."""
    shape = graph.Shape(graph.input_ids)
    match wanted.name:
        case "input_ids":
            value = graph.input_ids
        case "attention_mask":  # Padding lies to the right, where no real token looks, so nothing is masked.
            value = graph.Expand(1, shape)
        case "position_ids":
            value = graph.Expand(graph.Range(0, graph.Gather(shape, 1), 1), shape)
        case _:
            array = _input_array(wanted, [])
            if not array.size:  # This is an empty cache, which needs a row for each window.
                cache_shape = graph.Concat(graph.Gather(shape, [0]), list(array.shape[1:]), axis=0)
                return graph.ConstantOfShape(cache_shape)
            value = graph.constant(array)
    return graph.Cast(value, to=wanted.dtype)


def _input_array(wanted: Value, ids: Sequence[int]) -> Array:
    """Returns one of the exported graph's inputs for a batch of the one window `ids`."""
    name = wanted.name or ""
    dtype = (wanted.dtype or ir.DataType.INT64).numpy()
    known: dict[str, Any] = {
        "input_ids": [ids],
        "attention_mask": [[1] * len(ids)],
        "position_ids": [range(len(ids))],
        "use_cache_branch": [False],
    }
    if name in known:
        return np.array(known[name], dtype)
    if name.startswith("past_key_values") and wanted.shape and str(wanted.shape[0]) == "batch_size":
        sizes = [size if isinstance(size, int) else 0 for size in wanted.shape[1:]]
        if sizes.count(0) == 1:
            return np.zeros([1, *sizes], dtype)
    raise ModelError(
        f"The graph has the input {name} {wanted.shape}, which fastppl cannot supply. Score the checkpoint "
        "itself, or export it with optimum's task text-generation."
    )


def _load(path: Path) -> ir.Model:
    try:
        model = ir.load(path)
        if model.opset_imports[""] < _OLDEST_OPSET:
            model = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), _OLDEST_OPSET))
            ir.external_data.set_base_dir(model.graph, path.parent)
    except Exception as error:  # protobuf and onnx have error classes of their own.
        raise ModelError(f"{path} is damaged or not an ONNX graph: {error}") from None
    return model
