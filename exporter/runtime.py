"""How onnxruntime is to run our graphs."""

import onnxruntime as ort

ort.disable_telemetry_events()  # For a program that imported onnxruntime before fastppl.


def session_options(threads: int, optimize: bool = False) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Our own graphs are written as they should run; the optimizer's fusions of them are slower.
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False  # It would keep a plan for every shape of batch.
    return options
