"""Turns the detections of a whole recording into labels. It runs no network.

It works on one window of frames at a time, so that memory does not grow with the recording. A
window also looks at some frames before and after it, and passes its tracks on to the next window.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.geometry import Points, Values
from transfusion_py.geometry.boxes import LENGTH, NO_ID, YAW, Boxes
from transfusion_py.offline.labelling.scene import (
    SURE_SCORE,
    DetectedFrame,
    Scene,
    build_scenes,
    link_detections,
)
from transfusion_py.offline.labelling.track_fitting import (
    Track,
    differentiate,
    fit_track,
    make_lone_track,
)
from transfusion_py.offline.labelling.track_scores import BoxSelector, score_frames, score_track

WINDOW_FRAMES = 400
OVERLAP_FRAMES = 100
_STAYED_M = 0.8  # a parked object keeps its box if the next window finds it this near

# Returns a frame's own points in the network's frame. It is called once for each frame, in order.
ReadPoints = Callable[[DetectedFrame], Points]
_DetectionKey = tuple[int, int]  # a frame's number, and a row of its boxes


class FrameLabels(NamedTuple):
    """One frame's labels, in the network's frame.

    If `has_pose` is False, their velocities are relative to the sensor.
    """

    number: int
    boxes: Boxes
    has_pose: bool


class _EarlierTrack(NamedTuple):
    """What a window has settled about a track that the next window may continue."""

    id: int
    # The track's class, size and position, in the network's frame at the window's last cloud.
    box: Boxes
    is_parked: bool


class Labeller:
    """Labels one recording."""

    def __init__(self, config: Config, read_points: ReadPoints) -> None:
        self._config, self._read_points = config, read_points
        self._selector = BoxSelector(config)
        self._new_ids = count(1)
        self._earlier_tracks: dict[_DetectionKey, _EarlierTrack] = {}

    def label(self, frames: Iterable[DetectedFrame]) -> Iterator[FrameLabels]:
        """Yield the labels of each frame, in order."""
        unread, window, done = iter(frames), list[DetectedFrame](), 0
        while True:
            wanted = done + WINDOW_FRAMES + OVERLAP_FRAMES
            window += islice(unread, wanted - len(window))
            is_last = len(window) < wanted
            end, offset = len(window) if is_last else done + WINDOW_FRAMES, 0
            for scene in build_scenes(window, self._config):
                if part := range(max(done - offset, 0), min(end - offset, len(scene.frames))):
                    yield from self._label_scene(scene, part)
                offset += len(scene.frames)
            if is_last:
                return
            done = min(OVERLAP_FRAMES, end)
            del window[: end - done]

    def _label_scene(self, scene: Scene, part: range) -> Iterator[FrameLabels]:
        """Yield the labels of the frames in `part`. The scene's other frames give only context."""
        tracks, scores, ids = self._find_tracks(scene, part)
        table = FrameBoxes(scene, tracks, scores)
        for frame in part:
            points = self._read_points(scene.frames[frame])
            boxes = self._selector.select(table.get_boxes(frame), points)
            new = boxes.ids[ids[boxes.ids] == NO_ID]
            ids[new] = list(islice(self._new_ids, len(new)))
            boxes = replace(boxes, ids=ids[boxes.ids])
            yield FrameLabels(scene.frames[frame].number, boxes, scene.has_poses)
        self._remember_tracks(scene, part[-1], tracks, ids)

    def _find_tracks(
        self, scene: Scene, part: range
    ) -> tuple[list[Track], list[Values], np.ndarray]:
        """Return the tracks that seem real, their scores per frame, and their earlier ids."""
        tracks, scores, ids = [], [], list[int]()
        is_alone = len(scene.frames) == 1
        for rows in [] if is_alone else sorted(link_detections(scene), key=len, reverse=True):
            if not self._selector.may_pass(scene.detections.scores[rows].max()):
                continue
            earlier = self._find_earlier_track(scene, rows) if part.start else None
            if earlier and earlier.id not in ids:
                track = _continue_track(scene, rows, earlier, part.start - 1)
            else:
                earlier, track = None, fit_track(scene, rows)
            if self._selector.is_real(track.label, score := score_track(scene, track)):
                tracks.append(track)
                scores.append(score_frames(scene, track, score))
                ids.append(earlier.id if earlier else NO_ID)
        # A sure detection is a label even without a track, and so is any in a frame on its own.
        is_left = is_alone | (scene.detections.scores >= SURE_SCORE)
        for track in tracks:
            is_left[track.rows] = False
        for rows in np.flatnonzero(is_left)[:, None]:
            tracks.append(make_lone_track(scene, rows))
            scores.append(scene.detections.scores[rows])
            ids.append(NO_ID)
        return tracks, scores, np.array(ids, np.int64)

    def _find_earlier_track(self, scene: Scene, rows: np.ndarray) -> _EarlierTrack | None:
        """Return the track of the previous window that had most of these detections."""
        known = [self._earlier_tracks.get(key) for key in _list_detection_keys(scene, rows)]
        votes = Counter(track.id for track in known if track)
        return max(filter(None, known), key=lambda track: votes[track.id], default=None)

    def _remember_tracks(
        self, scene: Scene, frame: int, tracks: list[Track], ids: np.ndarray
    ) -> None:
        self._earlier_tracks = {}
        network_from_scene = np.linalg.inv(scene.scene_from_network[frame])
        for track, track_id in zip(tracks, ids.tolist(), strict=True):
            rows = track.rows[scene.frame_indices[track.rows] > frame - OVERLAP_FRAMES]
            if track_id != NO_ID and len(rows):
                box = Boxes.from_arrays(track.geometry[0], [track.label])
                earlier = _EarlierTrack(
                    track_id, box.transformed(network_from_scene), track.is_parked
                )
                self._earlier_tracks.update(
                    dict.fromkeys(_list_detection_keys(scene, rows), earlier)
                )


def _list_detection_keys(scene: Scene, rows: np.ndarray) -> list[_DetectionKey]:
    """Return each detection's frame number and row, which are the same in every window."""
    frames = scene.frame_indices[rows]
    within = rows - np.searchsorted(scene.frame_indices, frames)
    return [(scene.frames[f].number, row) for f, row in zip(frames, within.tolist(), strict=True)]


def _continue_track(scene: Scene, rows: np.ndarray, earlier: _EarlierTrack, frame: int) -> Track:
    """Fit a track that keeps its class and size and, if it is still parked, its position."""
    box = earlier.box.transformed(scene.scene_from_network[frame])
    track = fit_track(scene, rows, int(box.labels[0]), earlier.box.geometry[0, LENGTH:YAW])
    has_stayed = np.linalg.norm(box.centres[0] - track.geometry[0, :LENGTH]) < _STAYED_M
    if track.is_parked and earlier.is_parked and has_stayed:
        track.geometry[:] = box.geometry
    return track


class FrameBoxes:
    """Looks up the boxes that the tracks have in a frame.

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
