"""Converting a classifier to ONNX. It needs the `onnx` extra."""
