"""Starts onnxruntime on a GPU, or says why it cannot. It never settles for the CPU."""

import io
from contextlib import redirect_stdout
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import onnxruntime as ort

from ...errors import DeviceError, cause_of
from ...exporter.runtime import session_options

_CUDA = "CUDAExecutionProvider"
_WEBGPU = "WebGpuExecutionProvider"
_PROVIDERS = {"cuda": _CUDA, "webgpu": _WEBGPU}

# These operators are heavy wherever they occur. Sizes, indices and rotary angles may stay on the CPU.
_HEAVY_OPERATORS = frozenset(
    """Attention BiasGelu Conv Einsum Erf Exp FastGelu FusedGemm FusedMatMul Gelu Gemm GroupQueryAttention
    LayerNormalization LinearAttention LinearAttentionGate LogSoftmax MatMul MultiHeadAttention QuickGelu
    RMSNormalization ReduceMean Relu RotaryEmbedding Sigmoid SimplifiedLayerNormalization
    SkipLayerNormalization Softmax Tanh""".split()  # noqa: SIM905
)


def seems_present(kind: str) -> bool:
    """Tells whether such a device is at hand. A software adapter, which WebGPU lists as a CPU, is not."""
    if kind == "cuda":
        return _CUDA in ort.get_available_providers()
    if kind == "webgpu" and find_spec("onnxruntime_ep_webgpu"):
        try:
            return any(adapter.device.type == ort.OrtHardwareDeviceType.GPU for adapter in _adapters())
        except DeviceError:
            return False
    return kind == "cpu"


def start_session(kind: str, card: int, graph: Path | bytes, optimize: bool = False) -> ort.InferenceSession:
    """Loads a graph onto a GPU. Raises DeviceError if that fails, or leaves heavy operators on the CPU."""
    options = session_options(1, optimize)
    if optimize:  # The later levels fuse into operators that a device may lack.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    providers = None
    if kind == "cuda":
        _prepare_cuda(options)
        providers = [(_CUDA, {"device_id": card, "use_tf32": 0})]  # TF32 would round products to 10 bits.
    else:
        _add_webgpu(options)
    try:
        session = ort.InferenceSession(graph, options, providers=providers, enable_fallback=0)
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise DeviceError(f"{kind} cannot start: {cause_of(error)}.") from None
    if _PROVIDERS[kind] not in session.get_providers():
        raise DeviceError(
            f"{kind} cannot start: onnxruntime could not load it. Check the driver and its libraries."
        )
    heavy = sorted(_HEAVY_OPERATORS & operators_on_cpu(session))
    if heavy:
        raise DeviceError(f"{kind} has no kernel for this graph's {', '.join(heavy)}. Use --device cpu.")
    return session


def operators_on_cpu(session: ort.InferenceSession) -> set[str]:
    """Returns the types of the nodes that onnxruntime has left on the CPU."""
    parts = session.get_provider_graph_assignment_info()
    return {node.op_type for part in parts if part.ep_name.startswith("CPU") for node in part.get_nodes()}


def _prepare_cuda(options: ort.SessionOptions) -> None:
    if _CUDA not in ort.get_available_providers():
        raise DeviceError(
            "cuda cannot start: this onnxruntime is built without it. Replace it, by: pip uninstall -y "
            "onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'"
        )
    ort.set_default_logger_severity(3)  # It warns at each start that CUDA is not a plug-in.
    with redirect_stdout(io.StringIO()):
        ort.preload_dlls()  # It finds CUDA's libraries where pip has put them.
    # Weights outside the arena take their own size, and not the next power of two.
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")


def _add_webgpu(options: ort.SessionOptions) -> None:
    if not find_spec("onnxruntime_ep_webgpu"):
        raise DeviceError(
            "webgpu needs the webgpu extra. In this environment, run: pip install 'fastppl[webgpu]'"
        )
    if not _adapters():
        raise DeviceError(
            "webgpu cannot start: it finds no GPU. On Linux it needs libvulkan and a Vulkan driver."
        )
    settings = {"powerPreference": "high-performance", "enableMatmulFp32Accumulation": "1"}
    options.add_provider_for_devices(_adapters()[:1], settings)


@cache
def _adapters() -> list[Any]:
    import onnxruntime_ep_webgpu as plugin

    try:
        if not any(device.ep_name == _WEBGPU for device in ort.get_ep_devices()):
            ort.register_execution_provider_library("fastppl-webgpu", plugin.get_library_path())
    except Exception as error:
        raise DeviceError(f"webgpu cannot start: {cause_of(error)}.") from None
    return [device for device in ort.get_ep_devices() if device.ep_name == _WEBGPU]
