"""ONNX Runtime, imported with its telemetry off. Import it from here and nowhere else."""

import os
from importlib import import_module
from types import ModuleType

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

onnxruntime.disable_telemetry_events()

VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))

__all__ = ["VERSION", "import_quantization_tools", "onnxruntime"]


def import_quantization_tools() -> ModuleType:
    """Import and return `onnxruntime.quantization`, which is too slow to import at every start."""
    return import_module("onnxruntime.quantization")
