"""Starts the GPU kernels, and refuses them unless they prove themselves on this very machine."""

from typing import TYPE_CHECKING

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import InferenceError, SetupError, summarize_error
from transfusion_py.geometry import transforms
from transfusion_py.preprocess.decode import DecodedCloud
from transfusion_py.preprocess.densify import DensifiedCloud, PosedSweep
from transfusion_py.preprocess.pillars import Voxelizer

if TYPE_CHECKING:  # importing these loads ONNX Runtime and numba's CUDA target
    from transfusion_py.network.network import Network
    from transfusion_py.preprocess.cuda.voxelizer import CudaVoxelizer

CURE = "Set preprocess_device to cpu"
_TRIAL_POINTS = 8000


def start_voxelizer(config: Config, reuse: bool) -> "CudaVoxelizer":
    """A voxelizer that has given the CPU kernels' very bits on one cloud."""
    try:
        from transfusion_py.preprocess.cuda.voxelizer import CudaVoxelizer

        voxelize = CudaVoxelizer(config, reuse)
        theirs = voxelize(trial_sweeps(config)).tensors
    except Exception as error:  # numba, its CUDA target and the driver each have their own
        raise SetupError(
            f"The CUDA kernels do not start ({summarize_error(error, 200)}). They need an NVIDIA GPU and "
            f"pip install 'transfusion_py[cuda12]', or [cuda13] for CUDA 13. Or: {CURE}."
        ) from error
    ours = Voxelizer(config, reuse=False)(trial_sweeps(config)).tensors
    if wrong := [name for name in ours if ours[name].tobytes() != theirs[name].tobytes()]:
        raise SetupError(
            f"On this GPU, {', '.join(wrong)} differ from the CPU's. {CURE}, and report it."
        )
    return voxelize


def check_binding(network: "Network", config: Config) -> None:
    """Refuse a network that answers tensors on the GPU otherwise than the same ones on the host."""
    pillars = start_voxelizer(config, reuse=False)(trial_sweeps(config))
    assert pillars.device_tensors is not None
    try:
        theirs = network.session.run_bound(pillars.device_tensors)
    except InferenceError as error:
        raise SetupError(
            f"The network does not take tensors on the GPU. {error} {CURE}."
        ) from error
    ours = network(pillars.tensors)
    if wrong := [name for name in ours if not np.allclose(ours[name], theirs[name], 1e-3, 1e-3)]:
        raise SetupError(
            f"With the CUDA kernels, {', '.join(wrong)} differ. {CURE}, and report it."
        )


def trial_sweeps(config: Config) -> DensifiedCloud:
    """Two sweeps with full pillars, sparse ones, and points out of range."""
    low, high = np.reshape(config.point_cloud_range, (2, 3))
    count, rng = min(_TRIAL_POINTS, config.cloud_capacity // 2), np.random.default_rng(0)
    rows = np.zeros((count, 5), np.float32)
    spread = rng.choice([0.002, 1.1], (count, 1), p=[0.2, 0.8]) * rng.uniform(-0.5, 0.5, (count, 3))
    rows[:, :3], rows[:, 3] = (low + high) / 2 + spread * (high - low), rng.integers(0, 256, count)
    cloud = DecodedCloud.from_rows(rows)
    past = PosedSweep(cloud, 0.1, transforms.from_euler(0.3, 0.1, 0, 0.5, 1, 2))
    return DensifiedCloud([PosedSweep(cloud, 0.0, None), past])
