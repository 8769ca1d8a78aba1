"""Decodes a cloud, and collects the past sweeps that go with it."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import CloudError, PoseError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.frames import CloudFrames, StampedCloud
from transfusion_py.geometry.mount import MountEstimator
from transfusion_py.preprocess.crop import crop_ego_points
from transfusion_py.preprocess.decode import CloudDecoder, DecodedCloud, Rows
from transfusion_py.preprocess.densify import PosedSweep, Sweep, SweepHistory

# Where a cloud's past sweeps come from: a sensor's history, or the caller's own list.
PastSweeps = SweepHistory | Sequence[Sweep]


class CollectedSweeps(NamedTuple):
    """A cloud and its past sweeps, before they are joined.

    Attributes:
        way_in: How the cloud was passed: `single` (alone), `densified` (with a time lag column),
            `sweeps` (with a list of past sweeps) or `stream` (as the next of a sequence).
        sweeps: The sweeps with their transforms into the cloud's frame, the current one first.
        frames: The frames of the cloud, the network and the boxes.
    """

    way_in: str
    sweeps: list[PosedSweep]
    frames: CloudFrames


class SweepCollector:
    """The first step of pre-processing: from a cloud's bytes to a list of decoded sweeps.

    With `reuse_buffers`, the next cloud reuses the memory of a sweep that is no longer needed,
    because new memory costs a page fault for every 200 points.
    """

    def __init__(self, config: Config, reuse_buffers: bool) -> None:
        self._config, self._reuse_buffers = config, reuse_buffers
        self._decode = CloudDecoder(config)
        self._spare_buffer: Rows | None = None

    def collect(
        self, cloud: StampedCloud, mount_estimator: MountEstimator, past: PastSweeps
    ) -> CollectedSweeps:
        """Decode the cloud and list its past sweeps. A `SweepHistory` also stores the cloud."""
        remembered = past.clouds if isinstance(past, SweepHistory) else []
        room = len(remembered[0].rows) if remembered and self._reuse_buffers else 0
        decoded = self._decode(cloud.points, room, self._spare_buffer)
        if past:
            _check_is_one_sweep(decoded)
        frames = self._find_frames(cloud, decoded, mount_estimator)
        decoded = self._select_rows(cloud.points, decoded, frames)

        if isinstance(past, SweepHistory):
            way_in, sweeps = "stream", past.add(decoded, cloud.stamp_ns, frames.world_from_cloud)
            unused = [old for old in (decoded, *remembered) if old not in past.clouds]
        else:
            way_in = "sweeps" if past else "densified" if decoded.has_lag else "single"
            given = [self._decode_sweep(sweep, frames) for sweep in past]
            sweeps, unused = [PosedSweep(decoded, 0.0, None), *given], [decoded]
        if self._reuse_buffers:
            self._spare_buffer = unused[0].storage if unused else None
        return CollectedSweeps(way_in, sweeps, frames)

    def _find_frames(
        self, cloud: StampedCloud, decoded: DecodedCloud, mount_estimator: MountEstimator
    ) -> CloudFrames:
        config = self._config
        frame_id = decoded.frame_id if cloud.frame_id is None else cloud.frame_id
        _check_reaches_model_frame(cloud, (frame_id or "").lstrip("/"), config)
        if cloud.model_from_cloud is None:
            mount_estimator.add_cloud(decoded.rows)
        frames = CloudFrames.from_config(config, frame_id, mount_estimator.mount)
        return frames.add_transforms(cloud)

    def _select_rows(self, points: Any, cloud: DecodedCloud, frames: CloudFrames) -> DecodedCloud:
        """Apply `ego_crop`. In `autoware_compat` mode, first bring back the filler rows."""
        if self._config.autoware_compat:
            cloud = self._decode.restore_fillers(points, cloud)
        box = self._config.ego_crop
        return crop_ego_points(cloud, box, frames.network_from_cloud) if box else cloud

    def _decode_sweep(self, sweep: Sweep, frames: CloudFrames) -> PosedSweep:
        lag, transform = sweep.time_lag_s, sweep.current_from_sweep
        if not (isinstance(lag, Real) and math.fabs(lag) <= float(np.finfo(np.float32).max)):
            raise CloudError(f"A sweep's time_lag_s is {lag!r}. Give its age in seconds.")
        if transform is not None:
            transform = transforms.check_transform(transform, "current_from_sweep")
        cloud = self._decode(sweep.points)
        _check_is_one_sweep(cloud)
        return PosedSweep(self._select_rows(sweep.points, cloud, frames), float(lag), transform)


def _check_is_one_sweep(cloud: DecodedCloud) -> None:
    if cloud.has_lag:
        raise CloudError(
            "Points with a time_lag column are densified already. "
            "Pass them without sweeps or a stream (densification_num_past_frames 0), or drop it."
        )


def _check_reaches_model_frame(cloud: StampedCloud, frame_id: str, config: Config) -> None:
    """Refuse a cloud with no transform into the network's frame, or with two that may disagree."""
    target = config.model_frame_id.lstrip("/")
    if cloud.model_from_cloud is not None and config.mount and not target:
        raise PoseError(
            "Both a mount and model_from_cloud were given, but no model_frame_id that says where "
            "the boxes belong. Leave one of the two out, or set model_frame_id."
        )
    has_transform = cloud.model_from_cloud is not None or config.mount
    if target and frame_id not in ("", target) and not has_transform:
        raise PoseError(
            f"The cloud is in '{frame_id}', but model_frame_id is '{target}', and no transform "
            "between them was given. Pass model_from_cloud, set a mount, or unset model_frame_id."
        )
