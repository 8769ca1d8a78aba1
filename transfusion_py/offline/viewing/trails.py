"""Remembers where each tracked object has been, to draw a trail behind it."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import NO_ID
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.viewing.scenes import Scene

# Maps (name of a set of boxes, track id) to N x 3 positions of the box's bottom, the oldest first.
Trails = dict[tuple[str, int], NDArray[np.float64]]

_TRAIL_NS = 2 * NS_PER_S


class TrailRecorder:
    """Follows the boxes that have ids through scenes in order of time.

    With poses, a trail stays on the ground, so a parked car has none. Without them, it shows the
    motion relative to the sensor.
    """

    def __init__(self) -> None:
        self._positions: dict[tuple[str, int], deque[tuple[int, NDArray[np.float64]]]] = {}
        self._previous: Scene | None = None

    def add_scene(self, scene: Scene) -> Trails:
        """Add the next scene, and return the trails of its boxes in its own frame."""
        if not self._follows_previous_scene(scene):
            self._positions.clear()
        self._previous = scene
        self._forget_before(scene.stamp_ns - _TRAIL_NS)
        pose = np.eye(4) if scene.world_from_scene is None else scene.world_from_scene
        rotation, origin = pose[:3, :3], pose[:3, 3]
        trails = {}
        for name, all_boxes in scene.boxes.items():
            boxes = all_boxes[all_boxes.ids != NO_ID]
            bottoms = boxes.centres - boxes.sizes * (0, 0, 0.5)
            for track, position in zip(
                boxes.ids.tolist(), bottoms @ rotation.T + origin, strict=True
            ):
                positions = self._positions.setdefault((name, track), deque())
                positions.append((scene.stamp_ns, position))
                trails[name, track] = (
                    np.array([position for _, position in positions]) - origin
                ) @ rotation
        return trails

    def _follows_previous_scene(self, scene: Scene) -> bool:
        previous = self._previous
        return (
            previous is not None
            and previous.stamp_ns < scene.stamp_ns
            and previous.sequence == scene.sequence
            and (previous.world_from_scene is None) == (scene.world_from_scene is None)
        )

    def _forget_before(self, stamp_ns: int) -> None:
        for positions in self._positions.values():
            while positions and positions[0][0] < stamp_ns:
                positions.popleft()
        self._positions = {
            key: positions for key, positions in self._positions.items() if positions
        }
