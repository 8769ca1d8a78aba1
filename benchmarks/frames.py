"""The frames that the benchmarks time."""

from itertools import count
from pathlib import Path
from typing import Any

from benchmarks.measure import Work
from transfusion_py.detector import Detector
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.postprocess.postprocessor import Postprocessor
from transfusion_py.preprocess.densify import Stream


def two_sweeps(bag: Path) -> list[tuple[Any, transforms.Transform]]:
    """Two clouds with their poses. A lone cloud is used again, a metre on."""
    with open_source([bag]) as source:
        sweeps = [
            (cloud.load(), source.poses.lookup("map", cloud.frame_id, cloud.stamp_ns))
            for _, cloud in zip(range(2), source.clouds(), strict=False)
        ]
    if len(sweeps) == 1:
        ((cloud, pose),) = sweeps
        sweeps.append((cloud, pose @ transforms.from_euler(x=1)))
    return sweeps


def whole_frames(detector: Detector, bag: Path, network: Any = None) -> Work:
    """Two sweeps that take turns, through all stages. `network` stands in for the detector's own."""
    sweeps, stamps = two_sweeps(bag), count(step=10**8)
    postprocess = Postprocessor(detector.config)

    def frame(i: int) -> Boxes:
        cloud, pose = sweeps[i % 2]
        stream = Stream(id(frame), next(stamps), pose)
        if network is None:
            return detector(cloud, stream=stream).boxes
        return postprocess(*network(detector.preprocess(cloud, stream=stream).onnx_inputs()))

    return frame
