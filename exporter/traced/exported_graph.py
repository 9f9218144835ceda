"""A graph that returns logits, and its inputs for windows that begin at position 0 with an empty cache."""

import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ..checkpoint.config import common_size
from ..checkpoint.locate import Checkpoint
from ..decoder import Array
from ..errors import ModelError
from ..graph.builder import GraphBuilder, Value
from ..probe import Probe, log_softmax
from ..runtime import allowed_cpus, cpu_session

_OLDEST_OPSET = 13  # Our head's operators are written for this one and later ones.
_SMALLEST_WEIGHT = 65  # A smaller constant says nothing about a graph's precision.
# The first of these that a graph has weights in names its precision.
_PRECISIONS = {
    "int2": (ir.DataType.INT2, ir.DataType.UINT2),
    "int4": (ir.DataType.INT4, ir.DataType.UINT4),
    "int8": (ir.DataType.INT8,),
    "fp16": (ir.DataType.FLOAT16,),
    "bf16": (ir.DataType.BFLOAT16,),
}


class ExportedGraph:
    """A checkpoint's graph, as an exporter wrote it. `files` are the graph and its data."""

    def __init__(self, files: list[Path], checkpoint: Checkpoint, work: Path) -> None:
        if any(path.is_symlink() for path in files):  # onnxruntime follows no link to data.
            files = [Path(shutil.copy(path, work)) for path in files]
        self._path = files[0]
        self._name = checkpoint.name
        config = checkpoint.text_config
        usual_head_size = common_size(config, "width", 0) // common_size(config, "heads", 1)
        self._head_size = common_size(config, "head size", usual_head_size)
        self.model = _load(self._path)
        outputs = {value.name: value for value in self.model.graph.outputs}
        if "logits" not in outputs:
            raise ModelError(
                f"The graph of {self._name} returns no logits. Export it for text generation, with its head."
            )
        self.logits = outputs["logits"]
        file_names = [path.name for path in files]
        for tensor in self._weights():
            if isinstance(tensor, ir.ExternalTensor) and str(tensor.location) not in file_names:
                raise ModelError(
                    f"{self._path} keeps its weights in {tensor.location}. That file must lie beside it, and "
                    "have the graph's name with _data or .data added. Restore any name that was changed."
                )

    @cached_property
    def precision(self) -> str:
        """The narrowest type that the graph has weights in, such as int4 or fp32."""
        types = {tensor.dtype for tensor in self._weights() if tensor.size >= _SMALLEST_WEIGHT}
        found = {name for name, members in _PRECISIONS.items() if types.intersection(members)}
        for node in self.model.graph.all_nodes():  # These operators keep their weights in plain bytes.
            if node.op_type in ("MatMulNBits", "MatMulBnb4"):
                found.add(f"int{node.attributes.get_int('bits', 4)}")
            elif "Quant" in node.op_type:
                found.add("int8")
        return next((name for name in _PRECISIONS if name in found), min(found, default="fp32"))

    @cached_property
    def vocabulary(self) -> int:
        """The number of logits for each token."""
        size = self.logits.shape[-1] if self.logits.shape else None
        return size if isinstance(size, int) else int(self._run([0, 0]).shape[-1])

    def probe(self, ids: list[int]) -> Probe:
        """Scores one window by the graph's own logits."""
        (logits,) = self._run(ids[:-1])
        if len(logits) != len(ids) - 1:
            raise ModelError(
                f"The graph of {self._name} gives logits only for the last token. Export it with the logits "
                "of all tokens, which in genai's builder means without prune_lm_head."
            )
        rows = zip(logits, ids[1:], strict=True)
        log_probs = [float(log_softmax(row.astype(np.float64))[target]) for row, target in rows]
        return Probe(ids=ids, log_probs=log_probs)

    def close(self) -> None:
        """Frees the weights that onnxruntime holds."""
        vars(self).pop("_session", None)

    def derive_input(self, graph: GraphBuilder, ids: Value, wanted: Value) -> Value:
        """Computes one of the exported graph's inputs from `ids` [windows, length], within `graph`."""
        shape = graph.Shape(ids)
        array = self._input_array(wanted, [])
        match wanted.name:
            case "input_ids":
                value = ids
            case "attention_mask":  # Padding lies to the right, where no real token looks.
                value = graph.Expand(1, shape)
            case "position_ids":
                positions = graph.Range(0, graph.Gather(shape, 1), 1)
                leading_axes = np.array(array.shape[:-2], np.int64)
                value = graph.Expand(positions, graph.Concat(leading_axes, shape, axis=0))
            case _ if _is_state(wanted):  # It needs a row for each window.
                state_shape = graph.Concat(graph.Gather(shape, [0]), list(array.shape[1:]), axis=0)
                value = graph.ConstantOfShape(state_shape)
            case _:
                value = graph.constant(array)
        return graph.Cast(value, to=wanted.dtype)

    def _weights(self) -> list[ir.TensorProtocol]:
        values = [value for graph in self.model.graphs() for value in graph.initializers.values()]
        return [value.const_value for value in values if value.const_value is not None]

    @cached_property
    def _session(self) -> Any:
        """The graph as its user would run it. The optimizer changes how a quantized graph rounds."""
        return cpu_session(self._path, allowed_cpus(), optimize=self.precision != "fp32")

    def _run(self, ids: list[int]) -> Array:
        inputs = [value for value in self.model.graph.inputs if not value.is_initializer()]
        feed = {value.name: self._input_array(value, ids) for value in inputs}
        try:
            return np.asarray(self._session.run(["logits"], feed)[0])
        except Exception as error:
            message = f"The graph of {self._name} does not run on {len(ids)} tokens on a CPU: {error}"
            raise ModelError(message) from None

    def _input_array(self, wanted: Value, ids: Sequence[int]) -> Array:
        """Returns one of the exported graph's inputs for a batch of the one window `ids`."""
        dtype = (wanted.dtype or ir.DataType.INT64).numpy()
        axes = list(wanted.shape or ())
        positions = [range(len(ids))]
        known: dict[str | None, Any] = {
            "input_ids": [ids],
            "attention_mask": [[1] * len(ids)],
            # A multimodal model has positions in time, height and width, which are the same for text.
            "position_ids": [positions] * 3 if len(axes) == 3 else positions,
            "use_cache_branch": [False],
            "num_logits_to_keep": 0,  # This keeps them all.
        }
        if wanted.name in known:
            return np.array(known[wanted.name], dtype)
        if _is_state(wanted):
            return np.zeros([1, *map(self._state_size, axes[1:])], dtype)
        raise ModelError(
            f"The graph of {self._name} has the input {wanted.name} {wanted.shape}, which fastppl cannot "
            "supply. Export the text model alone, with its embeddings, or score the checkpoint itself."
        )

    def _state_size(self, axis: int | ir.SymbolicDim) -> int:
        """Returns the length of an axis of a cache before the first token."""
        if isinstance(axis, int):
            return axis
        if "sliding" in str(axis):  # genai gives such a layer a buffer, which must have room for its window.
            return max(node.attributes.get_int("local_window_size", 0) for node in self.model.graph)
        return self._head_size if "dim" in str(axis) else 0


def _is_state(wanted: Value) -> bool:
    """Tells whether an input is a layer's cache of keys or values, or its recurrent state."""
    first_axis = next(iter(wanted.shape or ()), None)
    return str(wanted.name).startswith("past") and str(first_axis) == "batch_size"


def _load(path: Path) -> ir.Model:
    try:
        model = ir.load(path)
        if model.opset_imports[""] < _OLDEST_OPSET:
            model = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), _OLDEST_OPSET))
            ir.external_data.set_base_dir(model.graph, path.parent)
        InlinePass()(model)
    except Exception as error:  # protobuf and onnx have error classes of their own.
        raise ModelError(f"{path} is damaged or not an ONNX graph: {error}") from None
    return model
