"""Run by test_cuda.py in a process of its own: numba picks its simulator at import."""

import numpy as np
import pytest
from numba import cuda
from support import models, twins
from support.clouds import scatter

from transfusion_py import Config, Detector, Preprocessor, Stream
from transfusion_py.errors import SetupError
from transfusion_py.geometry.transforms import from_euler
from transfusion_py.preprocess.cuda import kernels, start, voxelizer
from transfusion_py.preprocess.pillars import Voxelizer

GRID = {
    "point_cloud_range": [-12, -10, -1, 12, 10, 3],
    "voxel_size": [0.24, 0.25, 4],
    "voxels_num": [1, 1, 60000],
}
SMALL = Config(**GRID, cloud_capacity=1500, densification_num_past_frames=2)


@pytest.fixture(autouse=True)
def _short_trial(monkeypatch):
    monkeypatch.setattr(start, "_TRIAL_POINTS", 200)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"sampling_mode": "autoware_compat"},
        {"mount": [1, 0, 1, 2, 3, 40]},
        {"pillar_sampling": "spread"},
    ],
)
def test_the_tensors_and_counts_are_the_cpus(parameters):
    config = SMALL.replace(**parameters)
    cpu, gpu = (
        Preprocessor(config),
        Preprocessor(config.replace(preprocess_device="cuda"), reuse_buffers=True),
    )
    for i, count in enumerate((400, 300, 0, 350)):
        points, stream = (
            scatter(i, count, reach=14),
            Stream("a", i * 10**8, from_euler(1e5 + i, 0, 0, 1, 2, 5 * i)),
        )
        ours, theirs = cpu(points, stream=stream), gpu(points, stream=stream)
        twins.assert_same_bits(theirs.onnx_inputs(), ours.onnx_inputs())
        twins.assert_same_bits(theirs.points, ours.points)
        assert (theirs.stats(), theirs.skipped) == (ours.stats(), ours.skipped)


def test_overflow_keeps_the_first_pillars(monkeypatch):
    for module in (kernels, voxelizer):
        monkeypatch.setattr(module, "MAX_PILLARS", 50)
    sweeps = start.make_trial_cloud(SMALL)
    expected = Voxelizer(SMALL, False)(start.make_trial_cloud(SMALL)).tensors
    twins.assert_same_bits(
        voxelizer.CudaVoxelizer(SMALL, False)(sweeps).tensors,
        {k: v[:50] for k, v in expected.items()},
    )


def test_only_the_new_cloud_is_uploaded(monkeypatch):
    gpu, uploads, upload = Preprocessor(SMALL.replace(preprocess_device="cuda")), [], cuda.to_device
    monkeypatch.setattr(cuda, "to_device", lambda rows: uploads.append(len(rows)) or upload(rows))
    sizes = [
        gpu(scatter(i, 50 + i, 9), stream=Stream("a", i, np.eye(4))).stats()["points_densified"]
        for i in range(3)
    ]
    assert (uploads, sizes) == ([50, 51, 52], [50, 101, 153])


def test_the_detector_gives_the_same_boxes_and_refuses_faulty_kernels(tmp_path, monkeypatch):
    folder, points = models.probe(tmp_path, **GRID), scatter(0, 300, 9)
    options = {"cloud_capacity": 1500, "preprocess_device": "cuda"}
    assert Detector.load(folder, **options)(points).boxes == Detector.load(folder)(points).boxes
    monkeypatch.setattr(kernels, "fma", lambda a, b, c: a * b + c)
    with pytest.raises(SetupError, match="voxels differ"):
        Detector.load(folder, **options)
