"""Sorts the boxes of a scene's tracks by frame."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from transfusion_py.geometry.boxes import LENGTH, Boxes
from transfusion_py.offline.labelling.fusion import Values
from transfusion_py.offline.labelling.scene import Scene
from transfusion_py.offline.labelling.smoothing import differentiate
from transfusion_py.offline.labelling.track_fitting import Track


class FrameBoxes:
    """Looks up the boxes that the tracks have in a frame. It sees later changes to their geometry.

    `scores` has an array for each track, with a score for each of its frames.
    """

    def __init__(self, scene: Scene, tracks: Sequence[Track], scores: Sequence[Values]) -> None:
        self._tracks, self._scores = tracks, scores
        self._network_from_scene = np.linalg.inv(scene.scene_from_network)
        self._labels = np.array([track.label for track in tracks], np.uint8)
        self._firsts = np.array([track.frames[0] for track in tracks], np.int64)
        self._lasts = np.array([track.frames[-1] for track in tracks], np.int64)
        self._velocities = [
            track.velocities if scene.has_poses else self._find_relative_velocities(scene, track)
            for track in tracks
        ]

    def get_boxes(self, frame: int) -> Boxes:
        """Return a frame's upright boxes in the network's frame. A box's id is its track's index."""
        present = np.flatnonzero((self._firsts <= frame) & (frame <= self._lasts))
        places = list(zip(present.tolist(), (frame - self._firsts[present]).tolist(), strict=True))
        boxes = Boxes.from_arrays(
            [self._tracks[i].geometry[k] for i, k in places],
            self._labels[present],
            [self._scores[i][k] for i, k in places],
            ids=present,
            velocities=np.reshape([self._velocities[i][k] for i, k in places], (-1, 3)),
        ).transformed(self._network_from_scene[frame])
        return replace(boxes.upright(), velocities=boxes.velocities * (1, 1, 0) + 0.0)

    def _find_relative_velocities(self, scene: Scene, track: Track) -> Values:
        """Return a track's velocities relative to the sensor, along the scene's axes."""
        moves = self._network_from_scene[track.frames, :3]
        seen = np.einsum("fij,fj->fi", moves[:, :, :3], track.geometry[:, :LENGTH]) + moves[:, :, 3]
        velocities = differentiate(scene.times[track.frames], seen)
        return np.asarray(np.einsum("fji,fj->fi", moves[:, :, :3], velocities))
