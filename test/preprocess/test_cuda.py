import json
import os
import sys
from pathlib import Path

import pytest
from support import installs, twins
from support.clouds import scatter

from transfusion_py import Config, Detector, Preprocessor, Sweep
from transfusion_py.errors import SetupError
from transfusion_py.geometry.transforms import from_euler
from transfusion_py.network.hardware import find_gpu

numba_cuda = pytest.importorskip("numba_cuda")


@pytest.mark.slow
def test_the_kernels_in_the_simulator():
    file, environment = (
        Path(__file__).with_name("in_cuda_simulator.py"),
        {**os.environ, "NUMBA_ENABLE_CUDASIM": "1"},
    )
    assert (
        "7 passed"
        in installs.run(sys.executable, "-m", "pytest", "-q", file, env=environment).stdout
    )


COMPILE = """
import json
from numba import cuda
from transfusion_py.preprocess.cuda.kernels import SIGNATURES
print(json.dumps({f.__name__: cuda.compile_ptx(f, t, cc=(8, 0))[0] for f, t in SIGNATURES.items()}))
"""


@pytest.mark.slow
def test_the_kernels_compile_to_exactly_rounded_ptx():
    # The compiler's libraries are found only from the environment that holds them, not from ROS's.
    python = Path(numba_cuda.__file__).parents[4] / "bin/python"
    code = json.loads(
        installs.run(python if python.exists() else sys.executable, "-c", COMPILE).stdout
    )
    assert all(".entry" in text for text in code.values())
    place = code["place_points"]
    assert all(step in place for step in ("mul.rn.f32", "add.rn.f32", "div.rn.f32"))
    assert place.count("fma.rn.f32") == 2 * place.count("mul.rn.f32")
    assert not any(step in place for step in (".ftz", "approx", "div.rn.f64"))
    assert "atom.global.min.s32" in code["select_first_points"]


def test_io_binding_gives_the_same_outputs_on_host_memory(probe):
    detector = Detector.load(probe)
    inputs = detector(scatter()).prepared.pillars.tensors
    twins.assert_same_bits(
        detector.network.session.run_bound(inputs, "cpu"), detector.network(inputs)
    )


@pytest.mark.skipif(find_gpu() is not None, reason="this machine has a GPU")
def test_without_a_gpu_it_is_refused():
    with pytest.raises(SetupError, match="NVIDIA GPU"):
        Preprocessor(Config(preprocess_device="cuda"))


@pytest.mark.skipif(find_gpu() is None, reason="this machine has no GPU")
@pytest.mark.parametrize("sampling", ["first", "spread"])
def test_on_a_real_gpu(sampling):
    points, sweeps = (
        scatter(0, 150_000, 95),
        [Sweep(scatter(1, 150_000), 0.1, from_euler(1, 0, 0, 1, 1, 3))],
    )
    cpu, gpu = (
        Preprocessor(Config(preprocess_device=device, pillar_sampling=sampling))(
            points, sweeps=sweeps
        )
        for device in ("cpu", "cuda")
    )
    twins.assert_same_bits(gpu.onnx_inputs(), cpu.onnx_inputs())
    assert gpu.stats() == cpu.stats()
