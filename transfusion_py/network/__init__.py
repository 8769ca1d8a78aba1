"""Finds, downloads and runs the ONNX model."""
