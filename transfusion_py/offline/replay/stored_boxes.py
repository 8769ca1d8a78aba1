"""Brings stored boxes to their clouds: finds the recording, pairs the frames, and moves the boxes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.config.files import MODEL
from transfusion_py.errors import InputError, PoseError, UnlinkedError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.geometry.transforms import Transform, strip_slash
from transfusion_py.offline.recordings.bags.reader import is_bag
from transfusion_py.offline.recordings.detection_sets import DetectionSet, split_topic
from transfusion_py.offline.recordings.frame_matcher import FrameMatcher, check_stamps
from transfusion_py.offline.recordings.inputs import fingerprint_input, open_source
from transfusion_py.offline.recordings.run_record import get_recorded_input
from transfusion_py.offline.recordings.source import CloudSource, ReadOptions
from transfusion_py.offline.replay.loop import Replay, ReplayStep
from transfusion_py.offline.replay.options import FrameNumbers, TimeWindow
from transfusion_py.offline.replay.perturb import Perturbation
from transfusion_py.sensor.frames import SENSOR_FRAME
from transfusion_py.sensor.sensor import PreparedCloud
from transfusion_py.sensor.tf import TransformBuffer

# The parameters of a run that decide which points the network got, and where.
_CLOUD_PARAMETERS = (
    "auto_setup",
    "deskew",
    "mount",
    "model_frame_id",
    "intensity_field",
    "intensity_scale",
    "ego_crop",
    "drop_zero_points",
    "densification_num_past_frames",
    "densification_world_frame_id",
)


class LabelledFrame(NamedTuple):
    """A cloud's points and its stored boxes, both in the network's frame."""

    step: ReplayStep
    prepared: PreparedCloud
    labels: BoxesAtStamp


@dataclass(frozen=True)
class CloudInput:
    """What the user says of stored boxes' clouds: `INPUT[:/topic]`, and how it is read."""

    name: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)


def open_clouds(boxes: DetectionSet, given: CloudInput) -> CloudSource:
    """Open the recording that boxes belong to. What is `given` overrides their run record.

    Raises InputError if it is unknown, gone or changed.
    """
    paths, reading = get_recorded_input(boxes.record)
    if given.name:
        path, topic = split_topic(given.name)
        if is_bag(path) != bool(reading.topic):  # so the recorded options do not apply
            reading = ReadOptions()
        paths, reading = [path], replace(reading, topic=topic or reading.topic)
    elif boxes.data_set or (boxes.bag_topic and not paths):
        paths = [split_topic(boxes.name)[0]]
    elif not paths:
        raise InputError(
            f"{boxes.name} has no run record that names its clouds. Name them with --clouds INPUT."
        )
    elif gone := next((path for path in paths if not path.exists()), None):
        raise InputError(
            f"{boxes.name} was made from {gone}, which is no longer there. Name its new place "
            "with --clouds INPUT."
        )
    _check_unchanged(boxes, paths, is_named=bool(given.name))
    overrides = {name: value for name, value in asdict(given.reading).items() if value}
    return open_source(paths, replace(reading, **overrides))


def _check_unchanged(boxes: DetectionSet, paths: Sequence[Path], *, is_named: bool) -> None:
    """Refuse clouds that were rewritten. The user may name other files, such as converted ones."""
    if not (then := boxes.record.get("input", {}).get("fingerprint")):
        return
    now = fingerprint_input(paths)
    recorded, _ = get_recorded_input(boxes.record)
    is_in_place = list(map(Path.resolve, paths)) == list(map(Path.resolve, recorded))
    if not then.startswith(now.names):
        if is_named:
            return
        cure = " If files were only added or removed, give --clouds INPUT."
    elif not then.startswith(f"{now.names}:{now.clouds}"):
        cure = ""
    elif is_in_place and not then.endswith(now.times):
        cure = " If only their files' times have changed, move them and give --clouds INPUT."
    else:
        return
    raise InputError(
        f"The clouds of {paths[0]} have changed since {boxes.name} was made, so its boxes may "
        f"not fit them. Detect or label again.{cure}"
    )


def replay_like(
    boxes: DetectionSet,
    source: CloudSource,
    given: Mapping[str, Any],
    perturbation: Perturbation | None = None,
) -> Replay:
    """Prepare clouds as the run that made the boxes did, but for the parameters that are `given`."""
    run = boxes.config
    parameters = {name: getattr(run, name) for name in _CLOUD_PARAMETERS} if run else {}
    parameters.update({name: value for name, value in given.items() if name != MODEL})
    if "mount" not in given:
        boxes.name_frames(source)
    return Replay.without_model(Config(**parameters), source, perturbation)


def list_clouds(source: CloudSource, window: TimeWindow) -> tuple[list[BoxesAtStamp], list[int]]:
    """Return a frame without boxes for each cloud, and the numbers of the selected ones."""
    frames, selected, none = [], [], Boxes.empty()
    for number, (cloud, is_selected) in enumerate(window.select(source.clouds())):
        frames.append(BoxesAtStamp(cloud.stamp_ns, cloud.frame_id, none, file=cloud.file))
        if is_selected:
            selected.append(number)
    return frames, selected


def pair_with_clouds(
    truth: DetectionSet, clouds: list[BoxesAtStamp], selected: Sequence[int], name: str
) -> dict[int, BoxesAtStamp]:
    """Return the labels of the selected clouds, by cloud number. Raises InputError if none has any.

    A frame that a detector skipped counts as unlabelled. `name` is the recording's, for the error.
    """
    check_stamps(truth, DetectionSet(name, clouds))
    find_cloud, nearest = FrameMatcher(clouds), dict[int, BoxesAtStamp]()
    for frame in truth.frames:
        if frame.status == "ok" and (number := find_cloud(frame.stamp_ns, frame.file)) is not None:
            stamp_ns, rival = clouds[number].stamp_ns, nearest.get(number)
            if rival is None or abs(frame.stamp_ns - stamp_ns) < abs(rival.stamp_ns - stamp_ns):
                nearest[number] = frame
    labels = {number: nearest[number] for number in selected if number in nearest}
    if not labels:
        recording = DetectionSet(name, [clouds[number] for number in selected])
        raise InputError(
            f"No frame of {truth.name} pairs with a cloud, by file name or within 75 ms: "
            f"{recording.span}, and {truth.span}. Are they of the same recording?"
        )
    return labels


def read_labelled(
    replay: Replay, owner: DetectionSet, labels: Mapping[int, BoxesAtStamp]
) -> Iterator[LabelledFrame]:
    """Yield the usable clouds among those that `pair_with_clouds` has numbered, with their boxes.

    `owner` is the set that the labels come from. Raises InputError if every frame is refused.
    """
    for step, prepared in replay.read_points(FrameNumbers(labels)):
        frame = labels[step.number]
        try:
            boxes = move_to_network_frame(frame, owner, step, replay.source)
        except PoseError as error:
            replay.refuse(error.reason, str(error))
        else:
            yield LabelledFrame(step, prepared, replace(frame, boxes=boxes))


def move_to_network_frame(
    frame: BoxesAtStamp, owner: DetectionSet, step: ReplayStep, source: CloudSource
) -> Boxes:
    """Move a frame of the set `owner` to where the network sees the points of a step.

    Raises PoseError if no transform links the two.
    """
    boxes, cloud, frames = frame.boxes, step.cloud, step.perturbed.frames
    boxes_id = strip_slash(frame.frame_id) or frames.output_frame_id
    if owner.is_in_cloud_frame:
        boxes_id = cloud.frame_id
    if (own_mount := owner.detector_frames.network_from_cloud) is not None:
        boxes = owner.detector_frames.to_network_frame(boxes).transformed(np.linalg.inv(own_mount))
        boxes_id = cloud.frame_id

    def look_up(target: str) -> Transform:
        if strip_slash(target) == strip_slash(boxes_id):
            return np.eye(4)
        tf = [source.poses]
        return look_up_transform([owner], target, boxes_id, cloud.stamp_ns, clamp=True, more_tf=tf)

    def find_move() -> Transform:
        if frames.network_from_cloud is not None and (frames.mount or not frames.model_frame_id):
            with suppress(UnlinkedError):  # the boxes go the way of the points
                return frames.network_from_cloud @ look_up(cloud.frame_id)
        return look_up(frames.network_frame_id)

    try:
        return step.perturbed.perturb_boxes(boxes.transformed(find_move()))
    except PoseError as error:
        raise PoseError(
            f"The boxes of {owner.name} are in '{frame.frame_id}' and the clouds in "
            f"'{cloud.frame_id}'. {error} Use a bag that holds /tf, or give the sensor's --mount."
        ) from error


def look_up_transform(
    sets: Sequence[DetectionSet],
    target: str,
    source: str,
    stamp_ns: int,
    *,
    clamp: bool = False,
    more_tf: Sequence[TransformBuffer] = (),
) -> Transform:
    """Return the transform from `source` to `target`, using the sets' tf and sensor mounts."""
    buffers = [*more_tf, *(buffer for side in reversed(sets) for buffer in side.tf)]

    def look_up_in_tf(target: str, source: str) -> Transform:
        if target == source:
            return np.eye(4)
        failure: PoseError = UnlinkedError(f"There is no tf to bring '{source}' into '{target}'.")
        for buffer in buffers:
            try:
                return buffer.lookup(target, source, stamp_ns, clamp=clamp)
            except PoseError as error:
                failure = error if isinstance(failure, UnlinkedError) else failure
        raise failure

    try:
        return look_up_in_tf(target, source)
    except UnlinkedError:
        for side in sets:
            base, mount = (
                side.detector_frames.network_frame_id,
                side.detector_frames.network_from_cloud,
            )
            sensor = strip_slash(str(side.record.get("input", {}).get("frame_id", SENSOR_FRAME)))
            if mount is not None and source == sensor:
                return look_up_in_tf(target, base) @ mount
            if mount is not None and target == sensor:
                return np.linalg.inv(mount) @ look_up_in_tf(base, source)
        raise
