"""Finds the clouds of a set of boxes, and transforms both into the network's level frame."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from transfusion_py.config import Config
from transfusion_py.config.files import MODEL
from transfusion_py.errors import CloudError, FrameError, InputError, UnlinkedError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.offline.evaluation.alignment import move_to_network_frame
from transfusion_py.offline.evaluation.detection_sets import DetectionSet
from transfusion_py.offline.evaluation.frame_matcher import pair_with_clouds, strip_file_name
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.feed import CloudFeeder, adapt_config
from transfusion_py.offline.replay.selection import FrameNumbers
from transfusion_py.preprocess.decode import Rows
from transfusion_py.sensor.frames import CloudFrames
from transfusion_py.sensor.sensor import Sensor

log = logging.getLogger(__name__)

# The parameters of a run that decide which points the network got, and where.
_CLOUD_PARAMETERS = (
    "mount",
    "model_frame_id",
    "intensity_field",
    "intensity_scale",
    "ego_crop",
    "drop_zero_points",
    "densification_num_past_frames",
    "densification_world_frame_id",
)
_CLOUDS_TO_FIND_GROUND = 30


class LevelFrame(NamedTuple):
    """One frame's points and boxes in the network's frame."""

    name: str  # the cloud's file name without its suffix, or else the cloud's number
    rows: Rows  # x, y, z, intensity and time lag, with the past sweeps
    frame: BoxesAtStamp
    transforms: CloudFrames


class CloudLeveller:
    """Pre-processes clouds like the run that made the boxes. `parameters` override that run's."""

    def __init__(
        self, boxes: DetectionSet, source: CloudSource, parameters: Mapping[str, Any]
    ) -> None:
        self._boxes, self._source = boxes, source
        self.config = _choose_config(boxes, source, parameters)
        self._sensor = Sensor(self.config)
        self._feeder = CloudFeeder(self._sensor, source)

    def find_clouds(self) -> dict[int, BoxesAtStamp]:
        """Map each cloud's number to its boxes. Raises InputError if no frame has a cloud."""
        clouds = [
            BoxesAtStamp(cloud.stamp_ns, cloud.frame_id, Boxes.empty(), file=cloud.file)
            for cloud in self._source.clouds()
        ]
        pairs = pair_with_clouds(self._boxes, clouds, range(len(clouds)), "the recording")
        if lost := len(self._boxes.frames) - len(pairs):
            log.warning("%d frames of %s have no cloud, and are left out.", lost, self._boxes.name)
        return pairs

    def level(self, frames: Mapping[int, BoxesAtStamp]) -> Iterator[LevelFrame]:
        """Level and yield frames from `find_clouds`. Raises InputError if all are refused."""
        self._settle_mount()
        numbers, refusals = sorted(frames), []
        for number, cloud in zip(numbers, self._feeder.select(FrameNumbers(numbers)), strict=True):
            try:
                yield self._level_frame(number, cloud, frames[number])
            except FrameError as error:
                refusals.append(str(error))
        if len(refusals) == len(numbers):
            raise InputError(f"Every frame was refused. {refusals[0]}")
        if refusals:
            log.warning("%d frames are left out. The first: %s", len(refusals), refusals[0])

    def _settle_mount(self) -> None:
        """Let `mount: auto` finish first, so that all frames are levelled by one transform."""
        if self._sensor.mount_estimator.is_searching:
            list(self._feeder.select(FrameNumbers([_CLOUDS_TO_FIND_GROUND])))
            self._sensor.reset()
            if not self._sensor.mount:
                raise InputError(
                    "--mount auto finds no ground in the first clouds. Measure the mount, and give "
                    "it as --mount X,Y,Z,ROLL,PITCH,YAW."
                )

    def _level_frame(self, number: int, cloud: RecordedCloud, frame: BoxesAtStamp) -> LevelFrame:
        prepared = self._sensor.process(self._feeder.load(cloud).cloud)
        if prepared.skip:
            raise CloudError(prepared.skip.advice)
        boxes = move_to_network_frame(frame, self._boxes, cloud, self._source, prepared.frames)
        name = strip_file_name(cloud.file) if cloud.file else f"{number:06}"
        frame = replace(frame, stamp_ns=cloud.stamp_ns, boxes=boxes)
        return LevelFrame(name, prepared.points, frame, prepared.frames)


def _choose_config(boxes: DetectionSet, source: CloudSource, given: Mapping[str, Any]) -> Config:
    parameters = {name: value for name, value in given.items() if name != MODEL}
    if run := boxes.config:
        recorded = {name: getattr(run, name) for name in _CLOUD_PARAMETERS}
        parameters = {**recorded, **parameters}
    config = adapt_config(source, Config(**parameters))
    if "densification_num_past_frames" in parameters or config.mount or _has_poses(source, config):
        return config
    return config.replace(densification_num_past_frames=0)


def _has_poses(source: CloudSource, config: Config) -> bool:
    """Tell whether past sweeps can be used. A cloud outside any sequence needs no pose for that."""
    source.adapt_to(config)
    cloud = next(source.clouds(), None)
    if cloud is None or cloud.sequence is None:
        return True
    try:
        lookup = source.get_tf(cloud, clamp=True).lookup
        lookup(config.densification_world_frame_id, cloud.frame_id, cloud.stamp_ns)
    except UnlinkedError:
        return False
    return True
