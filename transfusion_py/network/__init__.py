"""Finding, fetching and running the ONNX model."""
