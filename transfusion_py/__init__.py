"""Finds road users in lidar clouds with TransFusion-L.

The names exported here, and the classes of `transfusion_py.errors`, are the public Python API.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transfusion_py.config import Config
    from transfusion_py.detector import Detector
    from transfusion_py.offline.replay.job import detect_recording
    from transfusion_py.pipeline import Pipeline
    from transfusion_py.preprocess.densify import Sweep
    from transfusion_py.preprocessor import Preprocessor
    from transfusion_py.sensor.streams import Stream

__version__ = "0.2.0"
__all__ = ["Config", "Detector", "Pipeline", "Preprocessor", "Stream", "Sweep", "detect_recording"]

# These are imported on first use, so that `--help` does not wait for numba and ONNX Runtime.
_MODULES = {
    "Config": "config",
    "Detector": "detector",
    "Pipeline": "pipeline",
    "Preprocessor": "preprocessor",
    "Stream": "sensor.streams",
    "Sweep": "preprocess.densify",
    "detect_recording": "offline.replay.job",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
