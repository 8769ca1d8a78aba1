"""The points that go behind boxes in a picture."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import FrameError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.geometry.transforms import Transform
from transfusion_py.offline.evaluation.frame_matcher import FrameMatcher
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.preprocess.decode import read_raw_points

Points = NDArray[np.float32]

# From the ground up: metres above it, and red, green, blue.
_SHADES = {0.1: (72, 84, 104), 0.5: (150, 175, 195), 1.8: (235, 235, 225), 4.0: (120, 135, 110)}


def load_points(
    cloud: RecordedCloud, frame_id: str, source: CloudSource, mount: Transform | None = None
) -> Points:
    """A cloud's x, y and z in this frame: by the mount if there is one, else by tf.

    Raises FrameError.
    """
    points, move = read_raw_points(cloud.load(), Config())[:, :3], mount
    if move is None:
        if frame_id in ("", cloud.frame_id):
            return points
        move = source.lookup_for(cloud, clamp=True)(frame_id, cloud.frame_id, cloud.stamp_ns)
    return np.asarray(points @ move[:3, :3].T + move[:3, 3], np.float32)


def load_frame_points(
    frames: Sequence[BoxesAtStamp], source: CloudSource, mount: Transform | None
) -> dict[int, Points]:
    """By a frame's index, the points of its cloud, where the source has one."""
    find = FrameMatcher(frames)
    best: dict[int, tuple[int, Points]] = {}
    for cloud in source.clouds():
        if (i := find(cloud.stamp_ns, cloud.file)) is not None:
            gap = abs(frames[i].stamp_ns - cloud.stamp_ns)
            if i not in best or gap < best[i][0]:
                with suppress(FrameError):
                    best[i] = gap, load_points(cloud, frames[i].frame_id, source, mount)
    return {i: points for i, (_, points) in best.items()}


def estimate_ground_level(z: NDArray[np.floating[Any]]) -> float:
    """Roughly where the ground is, which is enough for shading."""
    return float(np.percentile(z, 15)) if len(z) else 0.0


def colour_by_height(
    z: NDArray[np.floating[Any]], ground: float | None = None
) -> NDArray[np.uint8]:
    """Greys that are dim on the ground and bright at the height of road users."""
    above = z - (estimate_ground_level(z) if ground is None else ground)
    channels = [
        np.interp(above, list(_SHADES), part) for part in zip(*_SHADES.values(), strict=True)
    ]
    return np.stack(channels, axis=1).astype(np.uint8)
