"""A graph of one product, to see whether a device starts before a model is exported for it."""

import numpy as np


def smallest_graph(half: bool) -> bytes:
    """From `x` [1, 8] in fp32 to `y`, which is twice that."""
    from .builder import ScratchBuilder  # onnx is slow to import, and scoring on a CPU does not need it.

    g = ScratchBuilder(half)
    x = g.narrow(g.input("x", np.float32, 1, 8))
    g.output("y", g.widen(g.op("Gemm", x, g.floats(2 * np.eye(8)))), 1, 8)
    return g.serialized()
