"""What the compiled kernels and the Python that prepares their arguments must agree on."""

from enum import IntEnum

import numpy as np

# Activations are [panels, channels, LANES]: a panel is LANES tokens, and each has one lane of a vector.
from ..exporter.bundle import LANES as LANES

ROWS = 8  # A tile is ROWS by LANES. Its sums take half of AVX-512's registers.
LOG2_E = 1.4426950408889634

# Attention's scratch memory begins with this many arrays of a head's channels. Rows over the batch's tokens
# follow: one for each of a head's channels, and some more for their steps. Each row has spare panels.
ATTENTION_ARRAYS = 3
ATTENTION_STEP_ROWS = 3
ATTENTION_SPARE_PANELS = 2


def attention_scratch(head_size: int) -> tuple[int, int]:
    """Returns the channels of attention's scratch memory: a fixed number, and a number for each panel."""
    size = ceil_div(head_size, ROWS) * ROWS
    rows = size + ATTENTION_STEP_ROWS
    return ATTENTION_ARRAYS * size + ATTENTION_SPARE_PANELS * rows, rows


def ceil_div(dividend: int, divisor: int) -> int:
    """Divides, and rounds up."""
    return (dividend + divisor - 1) // divisor


class Norm(IntEnum):
    """How a token's channels are normalized before their gain and bias."""

    NONE = 0
    RMS = 1
    LAYER = 2


class Activation(IntEnum):
    """The function that follows a linear layer."""

    GELU = 1
    GELU_TANH = 2
    RELU = 3
    SILU = 4
    SIGMOID = 5


class Role(IntEnum):
    """Where a kernel's argument comes from."""

    CONSTANT = 0  # It is a number or an array that is fixed when the session opens.
    INPUT = 1  # It is an input of the node, [panels, channels, LANES].
    OUTPUT = 2  # It is an output of the node, [panels, channels, LANES].
    SCRATCH = 3  # It is a worker's own memory, [channels + panels * channels_per_panel, LANES].


# This is one argument of a kernel. A number is held in `value`, and an array by its address and shape.
ARGUMENT = np.dtype(
    [
        ("value", np.int64),
        ("shape", np.int64, 3),
        ("role", np.int64),
        ("index", np.int64),  # It counts among the node's inputs or outputs.
        ("element_type", np.int64),  # This is ONNX's number for the type.
        ("channels", np.int64),
        ("channels_per_panel", np.int64),
    ]
)
MAX_ARGUMENTS = 24

# This is one node of a graph, as the compiled `compute` reads it.
NODE = np.dtype(
    [
        ("kernel", np.int64),  # This is the address of the kernel's entry point.
        ("api", np.int64),  # This is the address of onnxruntime's table of functions.
        ("shape_error", np.int64),  # This is the address of the message for an input of the wrong shape.
        ("workers", np.int64),
        ("argument_count", np.int64),
        ("arguments", np.int64),  # This is the address of an array of ARGUMENT.
    ]
)


class Api(IntEnum):
    """The indices of functions in onnxruntime's table `OrtApi`, which only ever grows at its end."""

    CreateStatus = 0
    GetErrorMessage = 2
    CreateEnv = 3
    DisableTelemetryEvents = 6
    CreateSession = 7
    Run = 9
    CreateSessionOptions = 10
    EnableProfiling = 14
    DisableMemPattern = 17
    SetSessionLogSeverityLevel = 22
    SetSessionGraphOptimizationLevel = 23
    SetIntraOpNumThreads = 24
    CreateCustomOpDomain = 26
    CustomOpDomain_Add = 27
    AddCustomOpDomain = 28
    CreateTensorWithDataAsOrtValue = 49
    GetTensorMutableData = 51
    CreateCpuMemoryInfo = 69
    KernelInfoGetAttribute_float = 85
    KernelInfoGetAttribute_int64 = 86
    KernelInfoGetAttribute_string = 87
    KernelContext_GetInput = 90
    KernelContext_GetOutput = 91
    ReleaseStatus = 93
    ReleaseSession = 95
    ReleaseValue = 96
    ReleaseSessionOptions = 100
    ReleaseCustomOpDomain = 101
    AddSessionConfigEntry = 130
    KernelInfo_GetInputCount = 230
    KernelInfo_GetOutputCount = 231
    KernelInfoGetConstantInput_tensor = 249
    KernelContext_ParallelFor = 274
    AddExternalInitializersFromFilesInMemory = 279
    GetTensorElementTypeAndShapeDataReference = 414


API_VERSION = 24  # This is the first version whose table has all those functions.
ORT_FAIL = 1  # This is the code of a status that reports an error.
