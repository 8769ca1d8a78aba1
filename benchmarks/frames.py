"""Loads the clouds that the benchmarks run on."""

from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.measure import Task
from transfusion_py.detector import Detector
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.postprocess.postprocessor import Postprocessor
from transfusion_py.preprocessor import Preprocessor
from transfusion_py.sensor.streams import Stream


def load_two_sweeps(bag: Path) -> list[tuple[Any, transforms.Transform]]:
    """Return a bag's first two clouds with their poses. A lone cloud is used again, 1 m ahead."""
    with open_source([bag]) as source:
        sweeps = [
            (cloud.load(), source.poses.lookup("map", cloud.frame_id, cloud.stamp_ns))
            for _, cloud in zip(range(2), source.clouds(), strict=False)
        ]
    if len(sweeps) == 1:
        ((cloud, pose),) = sweeps
        sweeps.append((cloud, pose @ transforms.from_euler(x=1)))
    return sweeps


def make_frame_task(detector: Detector, bag: Path, network: Any = None) -> Task:
    """Return a task that runs all stages on the bag's two sweeps in turn.

    If `network` is given, it runs in place of the detector's own.
    """
    sweeps, stamps = load_two_sweeps(bag), count(step=10**8)
    preprocess = Preprocessor(detector.config, reuse_buffers=True)
    postprocess = Postprocessor(detector.config)

    def run_frame(i: int) -> Boxes:
        cloud, pose = sweeps[i % 2]
        stream = Stream(id(run_frame), next(stamps), pose)
        if network is None:
            return detector(cloud, stream=stream).boxes
        return postprocess(*network(preprocess(cloud, stream=stream).onnx_inputs()))

    return run_frame
