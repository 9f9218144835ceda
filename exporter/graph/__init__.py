"""The building blocks of the ONNX graphs: layers, attention and the head."""
