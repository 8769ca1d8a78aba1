"""ONNX Runtime, imported with its telemetry off. Import it from here and nowhere else."""

import os
from importlib import import_module
from types import ModuleType

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

onnxruntime.disable_telemetry_events()

VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))

__all__ = ["VERSION", "onnxruntime", "quantization_tools"]


def quantization_tools() -> ModuleType:
    """`onnxruntime.quantization`, which is slow to import."""
    return import_module("onnxruntime.quantization")
