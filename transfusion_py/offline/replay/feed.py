"""Feeds a recording's clouds to a pipeline, in the order and with the tf that the node would have."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import FrameError
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import Transform
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud, read_ahead
from transfusion_py.offline.replay.perturb import Perturbation
from transfusion_py.offline.replay.selection import CloudSelector
from transfusion_py.preprocess.decode import read_raw_points
from transfusion_py.preprocess.layout import INTENSITY
from transfusion_py.sensor.frames import CloudFrames, StampedCloud
from transfusion_py.sensor.sensor import Sensor

_SPARE_SWEEPS = 8  # this many extra past sweeps are kept, in case some are refused


class DroppedError(FrameError):
    """The perturbation `frame-drop` has removed the frame."""

    reason = "dropped"


class LoadedCloud(NamedTuple):
    """A cloud that is ready for the pipeline, and the transform by which it was perturbed, if any."""

    cloud: StampedCloud
    perturbed_from_cloud: Transform | None = None

    def perturb_boxes(self, boxes: Boxes, frames: CloudFrames) -> Boxes:
        """Move boxes of the network's frame as the perturbation has moved the points."""
        move = self._find_network_move(frames)
        return boxes if move is None else boxes.transformed(move)

    def restore_boxes(self, boxes: Boxes, frames: CloudFrames) -> Boxes:
        """Move published boxes back to where the unperturbed ground truth has them."""
        if self.perturbed_from_cloud is None or (move := self._find_network_move(frames)) is None:
            return boxes
        if frames.network_from_output is not None:  # they are in the cloud's frame, and may lean
            return boxes.transformed(np.linalg.inv(self.perturbed_from_cloud)).rounded()
        return boxes.transformed(np.linalg.inv(move)).upright().rounded()

    def _find_network_move(self, frames: CloudFrames) -> Transform | None:
        move = frames.network_from_cloud
        if move is None or self.perturbed_from_cloud is None:
            return self.perturbed_from_cloud
        return move @ self.perturbed_from_cloud @ np.linalg.inv(move)


def adapt_config(source: CloudSource, config: Config) -> Config:
    """Add the parameters that a source needs, unless the user has set them or given a mount."""
    if source.forced_parameters:
        return config.replace(**source.forced_parameters)
    if config.mount:
        return config
    given = config.as_dict(only_given=True)
    return config.replace(**{k: v for k, v in source.parameters.items() if not given.get(k)})


class CloudFeeder:
    """Reads a source once, for one sensor. `reset` is called at each new scene."""

    def __init__(
        self,
        sensor: Sensor,
        source: CloudSource,
        perturbation: Perturbation | None = None,
        reset: Callable[[], None] | None = None,
    ) -> None:
        self._sensor, self._source, self._perturbation = sensor, source, perturbation
        self._reset = reset or sensor.reset
        self._sequence: str | None = None
        source.adapt_to(sensor.config)

    def select(self, selector: CloudSelector) -> Iterator[RecordedCloud]:
        """Yield the selected clouds. The others go to the pipeline as past sweeps."""
        sensor = self._sensor
        past_frames = sensor.config.densification_num_past_frames
        passed: deque[RecordedCloud] = deque(maxlen=past_frames + _SPARE_SWEEPS)
        with closing(read_ahead(self._source.clouds())) as clouds:
            for cloud, is_selected in selector.select(clouds):
                if is_selected:
                    while passed:
                        self._add_without_detecting(passed.popleft())
                    yield cloud
                elif sensor.mount_estimator.is_searching:  # the first clouds give the mount
                    self._add_without_detecting(cloud)
                elif past_frames and cloud.sequence is not None:
                    passed.append(cloud)
        sensor.mount_estimator.finish_search()

    def load(self, recorded: RecordedCloud) -> LoadedCloud:
        """Read a cloud and perturb it. Raises FrameError."""
        if recorded.sequence != self._sequence:
            self._reset()
            self._sequence = recorded.sequence
        cloud = StampedCloud(
            recorded.load(),
            recorded.stamp_ns,
            recorded.frame_id,
            self._source.get_tf(recorded),
            is_alone=recorded.sequence is None,
        )
        return (
            self._perturb(cloud, self._perturbation) if self._perturbation else LoadedCloud(cloud)
        )

    def _add_without_detecting(self, recorded: RecordedCloud) -> None:
        with suppress(FrameError):
            self._sensor.pass_over(self.load(recorded).cloud)

    def _perturb(self, cloud: StampedCloud, perturbation: Perturbation) -> LoadedCloud:
        config = self._sensor.config
        sweep = perturbation(read_raw_points(cloud.points, config), cloud.stamp_ns)
        if sweep.dropped:
            raise DroppedError("The perturbation frame-drop has removed this frame.")
        message = cdr.build_cloud_message(cloud.stamp_ns, cloud.frame_id or "", sweep.points)
        if config.intensity_field and len(message.fields) > INTENSITY:
            message.fields[INTENSITY].name = config.intensity_field
        cloud = replace(cloud, points=message, pose_correction=sweep.pose_correction)
        has_moved = not np.array_equal(sweep.transform, np.eye(4))
        return LoadedCloud(cloud, sweep.transform if has_moved else None)
