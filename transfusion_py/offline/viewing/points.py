"""The points that go behind boxes in a picture."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import FrameError
from transfusion_py.offline.evaluation.pairing import TOLERANCE_NS, nearest
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.source import Cloud, Source
from transfusion_py.preprocess.decode import raw_rows

Points = NDArray[np.float32]

# From the ground up: metres above it, and red, green, blue.
_SHADES = {0.1: (72, 84, 104), 0.5: (150, 175, 195), 1.8: (235, 235, 225), 4.0: (120, 135, 110)}


def points_in(cloud: Cloud, frame_id: str, source: Source) -> Points:
    """A cloud's x, y and z in this frame. Raises FrameError."""
    points = raw_rows(cloud.load(), Config())[:, :3]
    if frame_id in ("", cloud.frame_id):
        return points
    move = source.poses.lookup(frame_id, cloud.frame_id, cloud.stamp_ns, clamp=True)
    return np.asarray(points @ move[:3, :3].T + move[:3, 3], np.float32)


def points_at(paths: list[Path], topic: str | None, frames: Mapping[int, str]) -> dict[int, Points]:
    """For each stamp and frame id, the points of the nearest cloud, where there is one."""
    stamps = sorted(frames)
    best: dict[int, tuple[int, Points]] = {}
    with open_source(paths, topic) as source:
        for cloud in source.clouds():
            if (i := nearest(stamps, cloud.stamp_ns, TOLERANCE_NS)) is not None:
                stamp, gap = stamps[i], abs(stamps[i] - cloud.stamp_ns)
                if stamp not in best or gap < best[stamp][0]:
                    with suppress(FrameError):
                        best[stamp] = gap, points_in(cloud, frames[stamp], source)
    return {stamp: points for stamp, (_, points) in best.items()}


def ground_level(z: NDArray[np.floating]) -> float:
    """Roughly where the ground is, which is enough for shading."""
    return float(np.percentile(z, 15)) if len(z) else 0.0


def height_colours(z: NDArray[np.floating], ground: float | None = None) -> NDArray[np.uint8]:
    """Greys that are dim on the ground and bright at the height of road users."""
    above = z - (ground_level(z) if ground is None else ground)
    channels = [
        np.interp(above, list(_SHADES), part) for part in zip(*_SHADES.values(), strict=True)
    ]
    return np.stack(channels, axis=1).astype(np.uint8)
