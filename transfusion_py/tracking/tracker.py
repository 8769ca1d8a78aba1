"""The online tracker: one frame's detections in, that frame's tracks out."""

import logging
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry import Indices, Values
from transfusion_py.geometry.boxes import GEOMETRY, NO_ID, Boxes, Label, TrackedBoxes
from transfusion_py.geometry.transforms import NS_PER_S, Transform
from transfusion_py.postprocess.score_thresholds import ScoreThresholds
from transfusion_py.tracking.association import UNMATCHED, associate
from transfusion_py.tracking.motion_filter import predict_motion, transform_tracks
from transfusion_py.tracking.scene_motion import SceneMotion
from transfusion_py.tracking.track_score import (
    choose_published,
    compute_scores,
    describe_tracks,
    find_near,
)
from transfusion_py.tracking.track_table import POSITION, STANDING, TRACK, VELOCITY, TrackTable
from transfusion_py.tracking.track_update import (
    correct_tracks,
    find_survivors,
    read_tracks,
    start_tracks,
)

log = logging.getLogger(__name__)

MAX_GAP_S = 2.0  # after a longer time without a frame, all tracks end

_BREAKS_TO_WARN = 3  # one break in time is a new scene; several in a row are a fault
_STATIONARY_FROM = 0.9  # A track is stationary if the weight of its model STANDING is above this.
# Without poses, a new track's speed has at least this uncertainty, in m/s, because the scene may
# consist of other traffic.
_MIN_SENSOR_SPEED_ERROR = 2.0


class Tracker:
    """Follows the objects of one sensor. A frame's tracks depend on no later frame.

    Ids count up from 1, and none is used twice, even after `reset`.

    Attributes:
        last_step: The transform from the frame before into the latest one, or None after a restart.
        last_serials: For each detection of the latest frame, the serial number of the track that
            took it. Unlike an id, every track has one, published or not. A box that cannot be
            tracked gets a number that no track has.
    """

    def __init__(self, config: Config) -> None:
        self._config, self._thresholds = config, ScoreThresholds(config)
        self._next_id = self._next_serial = 1
        self._breaks_in_a_row = 0
        self.reset()

    def set_thresholds(self, config: Config) -> None:
        """Use this configuration's score thresholds from now on. Tracks keep their ids."""
        if config is not self._config:
            self._config, self._thresholds = config, ScoreThresholds(config)

    def reset(self) -> None:
        """End all tracks, because a new scene begins."""
        self._tracks: TrackTable = np.zeros(0, TRACK)
        self._serials = self.last_serials = np.zeros(0, np.int64)
        self.last_step: Transform | None = None
        self._scene = SceneMotion()
        self._stamp_ns: int | None = None
        self._scene_key = ""
        # The pose of the last frame. It is an estimate if that frame had none.
        self._pose: Transform | None = None
        self._pose_stamp_ns = 0  # The stamp of the last frame that had a pose.

    def update(
        self,
        detections: Boxes,
        stamp_ns: int,
        world_from_network: Transform | None = None,
        scene_key: str = "",
    ) -> TrackedBoxes:
        """Take one frame's detections, and return the tracks that are published, best first.

        `detections` are upright boxes in the network's frame, the weak ones included. The tracks
        are in that frame too. With `world_from_network`, the frame's 4 x 4 pose, velocities are
        over the ground. Without it they are relative to the sensor. `scene_key` is any name for
        these two frames: if it changes, all tracks end.

        Do not call this for a frame that was skipped: no detections means a clear road.
        """
        has_pose = world_from_network is not None
        dt = self._advance_time(stamp_ns, scene_key, has_pose=has_pose)
        is_usable = _find_usable(detections)
        detections = detections if is_usable.all() else detections[is_usable]
        tracks = predict_motion(self._tracks, dt)
        if dt:
            self._move_into_new_frame(tracks, detections, dt, world_from_network)
        if has_pose:
            self._pose, self._pose_stamp_ns = world_from_network, stamp_ns
        self._tracks, rows = self._apply_detections(tracks, detections, dt, has_pose=has_pose)
        self.last_serials = self._serials[rows]
        if len(detections) < len(is_usable):
            serials = self._next_serial + np.arange(len(is_usable))
            serials[is_usable] = self.last_serials
            self.last_serials, self._next_serial = serials, self._next_serial + len(serials)
        return self._publish(detections, rows, has_pose=has_pose)

    def _advance_time(self, stamp_ns: int, scene_key: str, *, has_pose: bool) -> float:
        """Return the seconds since the last frame. After a break, reset and return 0."""
        dt = 0.0 if self._stamp_ns is None else (stamp_ns - self._stamp_ns) / NS_PER_S
        if self._stamp_ns is not None:
            self._watch_for_breaks(dt)
        if stamp_ns - self._pose_stamp_ns > MAX_GAP_S * NS_PER_S:
            self._pose = None
        # Velocities that were found without poses need not be over the ground.
        is_first_pose = has_pose and self._pose is None
        if not 0 < dt <= MAX_GAP_S or scene_key != self._scene_key or is_first_pose:
            self.reset()
            dt = 0.0
        self._stamp_ns, self._scene_key = stamp_ns, scene_key
        return dt

    def _watch_for_breaks(self, dt: float) -> None:
        """Warn if several frames in a row are too late or too early, which ends all tracks."""
        self._breaks_in_a_row = 0 if 0 < dt <= MAX_GAP_S else self._breaks_in_a_row + 1
        if self._breaks_in_a_row == _BREAKS_TO_WARN:
            log.warning(
                "The frames' stamps are %g s apart, but tracking needs more than 0 and at most %g s. "
                "So every frame gets new ids, and velocities of 0. Check the stamps, and use a lower "
                "--stride or a faster model.",
                dt,
                MAX_GAP_S,
            )

    def _move_into_new_frame(
        self, tracks: TrackTable, detections: Boxes, dt: float, pose: Transform | None
    ) -> None:
        """Take the sensor's own motion out of the tracks."""
        by_poses = None if pose is None or self._pose is None else np.linalg.solve(pose, self._pose)
        self.last_step = step = self._scene.find_step(tracks, detections, dt, by_poses)
        transform_tracks(tracks, step)
        if pose is None and self._pose is not None:
            # Keep an estimate of the pose, so that the tracks outlive a few missing ones.
            self._pose = self._pose @ np.linalg.inv(step)

    def _apply_detections(
        self, tracks: TrackTable, detections: Boxes, dt: float, *, has_pose: bool
    ) -> tuple[TrackTable, Indices]:
        """Correct the tracks, and start a new one for each detection that is left over.

        Return those that live on, and each detection's row among them.
        """
        columns = detections.geometry, detections.scores, detections.labels, detections.oriented
        association = associate(tracks, detections)
        correct_tracks(tracks, association.chosen, *columns, dt, self._scene.speed, has_pose)
        survivors = np.flatnonzero(find_survivors(tracks, *association, *columns[:2]))
        chosen, rows = association.chosen[survivors], np.full(len(detections), UNMATCHED)
        rows[chosen[chosen != UNMATCHED]] = np.flatnonzero(chosen != UNMATCHED)
        left_over = np.flatnonzero(rows == UNMATCHED)
        new = np.arange(len(left_over))
        rows[left_over] = len(survivors) + new
        table = np.zeros(len(survivors) + len(left_over), TRACK)
        tracks.take(survivors, out=table[: len(survivors)], mode="clip")  # "clip" copies only once
        speed_error = 0.0 if has_pose else max(self._scene.speed_error, _MIN_SENSOR_SPEED_ERROR)
        start_tracks(table[len(survivors) :], left_over, *columns, speed_error)
        self._serials = np.concatenate([self._serials[survivors], self._next_serial + new])
        self._next_serial += len(new)
        return table, rows

    def read_all(self) -> tuple[Boxes, Values, Values]:
        """Return all tracks, published or not, with the evidence for their scores and variances."""
        tracks, count = self._tracks, len(self._tracks)
        geometry, variances = np.empty((count, len(GEOMETRY))), np.empty((count, 2, 2))
        read_tracks(tracks, geometry, variances)
        evidence = describe_tracks(tracks, variances[:, VELOCITY].sum(axis=1))
        scores = np.where(tracks["is_covered"], 0, compute_scores(evidence)).astype(np.float32)
        return Boxes.from_arrays(geometry, tracks["label"], scores), evidence, variances

    def _publish(self, detections: Boxes, owners: Indices, *, has_pose: bool) -> TrackedBoxes:
        """Return the tracks that are near or sure enough. `owners` has each detection's track.

        A track gets its id when it is first published.
        """
        tracks, (boxes, _, variances) = self._tracks, self.read_all()
        is_published = choose_published(tracks, boxes, self._thresholds)
        is_published[owners[find_near(detections, self._thresholds)]] = True
        rows = np.flatnonzero(is_published)
        rows = rows[np.argsort(-boxes.scores[rows], kind="stable")]
        new = rows[tracks["id"][rows] == NO_ID]
        tracks["id"][new] = np.arange(self._next_id, self._next_id + len(new))
        self._next_id += len(new)

        means, variances = tracks["mean"][rows], variances[rows]
        velocities, yaw_rates = means[:, VELOCITY], tracks["yaw_rate"][rows]
        stationary = tracks["model_weights"][rows, STANDING] > _STATIONARY_FROM
        if not has_pose:
            velocities = velocities + self._scene.compute_velocities(means[:, POSITION])
            variances[:, VELOCITY] += self._scene.compute_velocity_variances(
                means[:, POSITION, None]
            )
            yaw_rates += self._scene.turn_rate
            stationary[:] = False
        boxes = replace(
            boxes[rows],
            oriented=tracks["oriented"][rows],
            ids=tracks["id"][rows],
            velocities=np.column_stack([velocities.real, velocities.imag, np.zeros(len(rows))]),
        )
        covariances = variances[:, :, :, None] * np.eye(2)
        return TrackedBoxes(
            "",  # the caller names the frame
            boxes,
            covariances[:, POSITION],
            covariances[:, VELOCITY],
            tracks["yaw_variance"][rows],
            yaw_rates,
            stationary,
        )


def _find_usable(detections: Boxes) -> NDArray[np.bool_]:
    """Mark the boxes on which the kernels neither divide by zero nor index out of bounds."""
    usable = (detections.scores > 0) & (detections.labels < len(Label))
    usable &= np.isfinite(detections.geometry.sum(axis=1)) & (detections.sizes.min(axis=1) > 0)
    return usable
