"""Runs batches through onnxruntime, on the CPUs or on GPUs."""
