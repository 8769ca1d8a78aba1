"""Starts pre-processing on the GPU, and checks its results against the CPU's before it is used."""

from typing import TYPE_CHECKING

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import InferenceError, SetupError, summarize_error
from transfusion_py.geometry import transforms
from transfusion_py.network.hardware import suggest_cuda_install
from transfusion_py.network.spec import POINT_COLUMNS
from transfusion_py.preprocess.decode import DecodedCloud
from transfusion_py.preprocess.densify import DensifiedCloud, PosedSweep
from transfusion_py.preprocess.pillars import Voxelizer

if TYPE_CHECKING:  # importing these loads ONNX Runtime and numba's CUDA target
    from transfusion_py.network.network import Network
    from transfusion_py.preprocess.cuda.voxelizer import CudaVoxelizer

_USE_CPU_ADVICE = "Set preprocess_device to cpu"
_TRIAL_POINTS = 8000


def start_voxelizer(config: Config, reuse: bool) -> "CudaVoxelizer":
    """Return a GPU voxelizer, after checking that it gives exactly the CPU's tensors for a test cloud.

    `reuse` lets the voxelizer overwrite its output buffers at each call.
    Raises SetupError if the kernels do not start, or if their tensors differ.
    """
    try:
        from transfusion_py.preprocess.cuda.voxelizer import CudaVoxelizer

        voxelize = CudaVoxelizer(config, reuse)
        on_gpu = voxelize(make_trial_cloud(config)).tensors
    except Exception as error:  # numba, its CUDA target and the driver raise different types
        raise SetupError(
            f"The CUDA kernels do not start ({summarize_error(error, 200)}). They need an NVIDIA GPU and "
            f"its libraries ({suggest_cuda_install()}). {_USE_CPU_ADVICE} to run without them."
        ) from error
    on_host = Voxelizer(config, reuse=False)(make_trial_cloud(config)).tensors
    if wrong := [name for name in on_host if on_host[name].tobytes() != on_gpu[name].tobytes()]:
        raise SetupError(
            f"On this GPU, the tensors {', '.join(wrong)} differ from the CPU's, but they must be "
            f"equal. {_USE_CPU_ADVICE}, and report this as a bug."
        )
    return voxelize


def check_binding(network: "Network", config: Config) -> None:
    """Check I/O binding: the network must give the same outputs for GPU inputs as for host inputs.

    Raises SetupError if it does not.
    """
    pillars = start_voxelizer(config, reuse=False)(make_trial_cloud(config))
    assert pillars.device_tensors is not None
    try:
        on_gpu = network.session.run_bound(pillars.device_tensors)
    except InferenceError as error:
        raise SetupError(
            f"The network cannot read input tensors from GPU memory. {error} {_USE_CPU_ADVICE}."
        ) from error
    on_host = network(pillars.tensors)
    if wrong := [
        name for name in on_host if not np.allclose(on_host[name], on_gpu[name], 1e-3, 1e-3)
    ]:
        raise SetupError(
            f"The network's outputs {', '.join(wrong)} differ between inputs in GPU memory and the "
            f"same inputs in host memory. {_USE_CPU_ADVICE}, and report this as a bug."
        )


def make_trial_cloud(config: Config) -> DensifiedCloud:
    """Return a test cloud of two sweeps, with full pillars, sparse pillars and points out of range."""
    low, high = np.reshape(config.point_cloud_range, (2, 3))
    count, rng = min(_TRIAL_POINTS, config.cloud_capacity // 2), np.random.default_rng(0)
    rows = np.zeros((count, POINT_COLUMNS), np.float32)
    spread = rng.choice([0.002, 1.1], (count, 1), p=[0.2, 0.8]) * rng.uniform(-0.5, 0.5, (count, 3))
    rows[:, :3], rows[:, 3] = (low + high) / 2 + spread * (high - low), rng.integers(0, 256, count)
    cloud = DecodedCloud.from_rows(rows)
    past = PosedSweep(cloud, 0.1, transforms.from_euler(0.3, 0.1, 0, 0.5, 1, 2))
    return DensifiedCloud([PosedSweep(cloud, 0.0, None), past])
