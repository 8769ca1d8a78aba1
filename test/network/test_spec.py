"""network/spec.py alone describes the tensors, and does so without ONNX Runtime."""

import ast
import re
import subprocess
import sys
from pathlib import Path

from transfusion_py.network import spec

PACKAGE = Path(spec.__file__).parents[1]


def test_no_other_module_spells_a_tensors_name():
    """As a key, or, for the outputs, as a variable or in a message. PyTorch's layers have their own."""
    outputs, spelled = re.compile("|".join(spec.OUTPUTS)), set()
    for path in PACKAGE.rglob("*.py"):
        if "training" in path.parts and path.name != "export.py":
            continue
        text = path.read_text("utf-8")
        constants = {n.value for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Constant)}
        if constants & set(spec.INPUTS) or outputs.search(text):
            spelled.add(path.relative_to(PACKAGE).as_posix())
    assert spelled == {"network/spec.py"}


def test_preprocessing_does_not_load_onnx_runtime():
    code = (
        "import sys, numpy, transfusion_py; transfusion_py.Preprocessor()(numpy.ones((9, 4))); "
        "print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    loaded = set(done.stdout.split())
    assert "transfusion_py.network.spec" in loaded
    assert not loaded & {"onnxruntime", "onnx"}
