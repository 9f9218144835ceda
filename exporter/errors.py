"""The errors that the exporter raises on purpose."""


class ModelError(Exception):
    """A model cannot be found, exported or run. The message says what to do."""


class UnsupportedDeviceError(ModelError):
    """A model has no graph for the device that was asked for, though it has one for a CPU."""


def quantized_weights(name: str, kind: str) -> ModelError:
    """Returns the error for weights in a quantized format that only another runtime can compute with."""
    return ModelError(
        f"{name} has quantized weights ({kind}), which fastppl cannot score. It can score the unquantized "
        "model that they were made from, also with --precision int8, or a quantized ONNX export of that."
    )
