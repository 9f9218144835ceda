"""The machine's MatMul ceiling: a bare onnxruntime MatMul, in the cache, on every thread."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

ROWS, INNER, COLUMNS = 240, 768, 256


def matmul_rate(threads: int, seconds: float = 1.0) -> float:
    """Floating-point operations a second."""
    rng = np.random.default_rng(0)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "ceiling",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(rng.random((INNER, COLUMNS), np.float32), "w")],
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    session = ort.InferenceSession(model.SerializeToString(), options)
    feed = {"x": rng.random((ROWS, INNER), np.float32)}

    def stream(_: int) -> float:
        started, runs = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            session.run(None, feed)
            runs += 1
        return 2 * ROWS * INNER * COLUMNS * runs / elapsed

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(stream, range(threads)))
