"""Brings a recording's clouds to a preprocessor, as the node would get them in lock step."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import FrameError
from transfusion_py.geometry.frames import Frames, Poses
from transfusion_py.geometry.transforms import Transform
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.background import read_ahead
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.perturb import Perturbation
from transfusion_py.offline.replay.selection import CloudSelector
from transfusion_py.preprocess.decode import read_raw_points
from transfusion_py.preprocess.densify import Stream, stream_of
from transfusion_py.preprocess.layout import INTENSITY
from transfusion_py.preprocess.preprocessor import Preprocessor

_STREAM = "replay"
_SPARE_SWEEPS = 8  # kept beyond those needed, in case some are refused


class DroppedError(FrameError):
    """The perturbation `frame-drop` took the frame."""

    reason = "dropped"


class Call(NamedTuple):
    """What to call a preprocessor or a detector with."""

    points: Any
    stream: Stream | None
    model_from_cloud: Transform | None
    perturbed_from_cloud: Transform | None = None  # if a perturbation has moved the points

    def perturbation_in_network_frame(self, frames: Frames) -> Transform | None:
        """How a perturbation has moved the points, as the network sees it."""
        move = frames.network_from_cloud(self.model_from_cloud)
        if move is None or self.perturbed_from_cloud is None:
            return self.perturbed_from_cloud
        return move @ self.perturbed_from_cloud @ np.linalg.inv(move)


def adapt_config(source: CloudSource, config: Config) -> Config:
    """The parameters, with those that a source needs. The user's own, or a mount, replace them."""
    if config.mount:
        return config
    given = config.as_dict(only_given=True)
    return config.replace(**{k: v for k, v in source.parameters.items() if not given.get(k)})


class Feed:
    """One pass over one source."""

    def __init__(
        self, preprocess: Preprocessor, source: CloudSource, perturbation: Perturbation | None
    ) -> None:
        self._preprocess, self._source, self._perturbation = preprocess, source, perturbation
        self._sequence: str | None = None
        source.adapt_to(preprocess.config)

    def chosen(self, selection: CloudSelector) -> Iterator[RecordedCloud]:
        """The chosen clouds. By the time that each comes, those before it are its past sweeps."""
        past_frames = self._preprocess.config.densification_num_past_frames
        passed: deque[RecordedCloud] = deque(maxlen=past_frames + _SPARE_SWEEPS)
        with closing(read_ahead(self._source.clouds())) as clouds:
            for cloud, is_chosen in selection.select(clouds):
                if not is_chosen:
                    passed.append(cloud)
                    if self._preprocess.frames.is_searching:  # the first clouds give the mount
                        self._remember(passed.pop())
                    continue
                while passed:
                    self._remember(passed.popleft())
                yield cloud
        self._preprocess.frames.end_search()

    def call_for(self, cloud: RecordedCloud) -> Call:
        """Load a cloud, look up its poses and perturb it. Raises FrameError."""
        points, moved = cloud.load(), None
        lookup, is_alone = self._source.lookup_for(cloud), cloud.sequence is None
        poses = self._preprocess.frames.locate(
            cloud.frame_id, cloud.stamp_ns, lookup, alone=is_alone
        )
        if self._perturbation:
            points, poses, moved = self._perturbed(self._perturbation, cloud, points, poses)
        if cloud.sequence != self._sequence:
            self._preprocess.forget(_STREAM)
            self._sequence = cloud.sequence
        return Call(
            points, stream_of(_STREAM, cloud.stamp_ns, poses), poses.model_from_cloud, moved
        )

    def _remember(self, cloud: RecordedCloud) -> None:
        preprocess, config = self._preprocess, self._preprocess.config
        can_be_past = cloud.sequence is not None and config.densification_num_past_frames
        if can_be_past or preprocess.frames.is_searching:
            with suppress(FrameError):
                call = self.call_for(cloud)
                if call.stream:
                    preprocess.remember(call.points, call.stream, call.model_from_cloud)
                else:
                    preprocess.frames.look_at(read_raw_points(call.points, config))

    def _perturbed(
        self, chain: Perturbation, cloud: RecordedCloud, points: Any, poses: Poses
    ) -> tuple[Any, Poses, Transform | None]:
        config = self._preprocess.config
        sweep = chain(read_raw_points(points, config), cloud.stamp_ns)
        if sweep.dropped:
            raise DroppedError("frame-drop took it.")
        message = cdr.cloud_message(cloud.stamp_ns, cloud.frame_id, sweep.points)
        if config.intensity_field and len(message.fields) > INTENSITY:
            message.fields[INTENSITY].name = config.intensity_field
        if poses.world_from_cloud is not None:
            poses = poses._replace(world_from_cloud=sweep.pose(poses.world_from_cloud))
        has_moved = not np.array_equal(sweep.transform, np.eye(4))
        return message, poses, sweep.transform if has_moved else None
