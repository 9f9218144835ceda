"""The bridge to onnxruntime, which runs the kernels as its custom operators."""
