"""network/spec.py alone describes the tensors, and does so without ONNX Runtime."""

import subprocess
import sys


def test_preprocessing_does_not_load_onnx_runtime():
    code = (
        "import sys, numpy, transfusion_py; transfusion_py.Preprocessor()(numpy.ones((9, 4))); "
        "print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = set(done.stdout.split())
    assert "transfusion_py.network.spec" in loaded
    assert not loaded & {"onnxruntime", "onnx"}
