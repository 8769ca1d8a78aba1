import shutil
import sys

import numba
import pytest
from support import installs

SCRIPT = """
import logging, sys
logging.basicConfig(stream=sys.stdout, level="INFO", format="%(message).9s")
import numpy as np
from transfusion_py.postprocess.postprocessor import iou_nms
twice = np.array([[0, 0, 0, 4, 2, 1, 0]] * 2, float)
print(iou_nms(twice, np.ones(2, np.uint8), 10, 0.1).sum(), sum(iou_nms.stats.cache_hits.values()))
"""


@pytest.mark.slow
def test_a_kernel_is_compiled_again_when_any_of_its_sources_changes(tmp_path):
    package = shutil.copytree(
        installs.ROOT / "transfusion_py",
        tmp_path / "transfusion_py",
        ignore=shutil.ignore_patterns("__pycache__"),
    )

    def boxes_and_cache_hits():
        return installs.run(sys.executable, "-c", SCRIPT, cwd=tmp_path).stdout.split()

    assert boxes_and_cache_hits() == ["Compiling", "1", "0"]
    (package / "cli/main.py").write_text("")
    assert boxes_and_cache_hits() == ["1", "1"]
    overlap = package / "geometry/overlap.py"
    overlap.write_text(overlap.read_text().replace("min(1.0, shared / union)", "0.0"))
    assert boxes_and_cache_hits() == ["Compiling", "2", "0"]
    assert len(list(package.glob("postprocess/__pycache__/*.iou_nms-*.nbc"))) == 1


@pytest.mark.slow
@pytest.mark.skipif(numba.config.NUMBA_DEFAULT_NUM_THREADS < 2, reason="needs a second core")
def test_a_first_start_leaves_the_trackers_kernels_to_a_second_process(tmp_path):
    script = f"""
import os
os.environ["NUMBA_CACHE_DIR"] = {str(tmp_path)!r}
from transfusion_py.preprocess.decode import _read_rows
from transfusion_py.tracking.motion_filter import predict_motion
print(len(_read_rows.stats.cache_hits), len(predict_motion.stats.cache_hits))
"""
    assert installs.run(sys.executable, "-c", script, cwd=installs.ROOT).stdout.split() == [
        "0",
        "1",
    ]


def test_a_start_loads_neither_numbas_compiler_nor_the_other_models_kernels():
    script = """
import sys
from transfusion_py import Detector
from transfusion_py.kernels.jit import _late_kernels
Detector.load("builtin")
late = [each.cache_info().currsize for module in _late_kernels.values() for each in module]
print("numba.np.arraymath" in sys.modules, any(late))
"""
    *_, warm = [installs.run(sys.executable, "-c", script, cwd=installs.ROOT) for _ in range(2)]
    assert warm.stdout.split() == ["False", "False"]


def test_vector_operations_count_as_a_source():
    from transfusion_py.kernels.jit import _find_imported_files

    package = installs.ROOT / "transfusion_py"
    assert package / "kernels/simd.py" in _find_imported_files(package / "preprocess/pillars.py")
