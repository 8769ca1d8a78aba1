"""The work of `transfusion export`: reads the boxes, picks frames, and writes a tool's folder."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from transfusion_py.errors import InputError, join_some
from transfusion_py.geometry import Points
from transfusion_py.geometry.boxes import BoxesAtStamp, Label
from transfusion_py.geometry.transforms import apply, from_euler
from transfusion_py.network.files import list_contents, replacing
from transfusion_py.offline.labelling.tables import (
    TrackRow,
    list_tracks,
    write_csv,
    write_track_csv,
)
from transfusion_py.offline.outputs import record_files
from transfusion_py.offline.recordings.detection_sets import (
    DetectionSet,
    list_results,
    read_detection_set,
)
from transfusion_py.offline.recordings.frame_matcher import strip_file_name
from transfusion_py.offline.recordings.label_tools import export_notes
from transfusion_py.offline.recordings.label_tools.export_notes import ExportSettings
from transfusion_py.offline.recordings.label_tools.formats import LabelTool
from transfusion_py.offline.recordings.label_tools.tool_folder import ExportedFolder
from transfusion_py.offline.recordings.labels import parse_label
from transfusion_py.offline.recordings.results import TRACKS_TOPIC
from transfusion_py.offline.recordings.run_record import writing_record
from transfusion_py.offline.replay.job import Progress
from transfusion_py.offline.replay.loop import Replay
from transfusion_py.offline.replay.options import FrameNumbers, InputOptions, TimeWindow
from transfusion_py.offline.replay.stored_boxes import (
    CloudInput,
    LabelledFrame,
    list_clouds,
    open_clouds,
    pair_with_clouds,
    read_labelled,
    replay_like,
)
from transfusion_py.preprocess.layout import TIME_LAG
from transfusion_py.sensor.frames import CloudFrames
from transfusion_py.sensor.sensor import Sensor

log = logging.getLogger(__name__)

# The frame id of clouds that a mount has levelled. tf's own base_link may lie elsewhere.
LEVEL_FRAME = "level"


_CLOUDS_TO_FIND_GROUND = 30

_CELL_M, _CELLS = 10.0, 12  # the grid on which the layouts of two frames are compared
_BASE_PRIORITY = 0.1  # added to each frame's doubt, so that frames without any are spread out too


def write_tool_folder(
    target: Path,
    tool: LabelTool,
    frames: Iterable[LabelledFrame],
    describe: Callable[[CloudFrames], ExportSettings],
) -> list[BoxesAtStamp]:
    """Write the folder whole or not at all, and return the frames that it holds.

    `describe` gives the export's settings for a frame's transforms. Raises InputError if two clouds
    have the same name, or their boxes are in different frames.
    """
    written: dict[str, BoxesAtStamp] = {}
    first: CloudFrames | None = None
    with replacing(target) as root:
        for folder in (tool.cloud_folder, tool.label_folder):
            (root / folder).mkdir(parents=True)
        for level in frames:
            file = level.step.cloud.file
            name = strip_file_name(file) if file else f"{level.step.number:06}"
            if name in written:
                raise InputError(
                    f"Two clouds are named {name}, but a labelling tool needs a name for each. "
                    "Detect and export each folder of clouds on its own."
                )
            own = level.prepared.frames
            first = first or own
            if own.output_frame_id != first.output_frame_id:
                raise InputError(
                    f"The clouds come in several frames, such as '{own.cloud_frame_id}'. "
                    "Bring them into one with -p model_frame_id:=base_link."
                )
            settings = describe(first)
            rows, labels = _move_to_level_frame(level, first)
            labels = replace(labels, frame_id=settings.cloud_frame_id)
            written[name] = _write_frame(root, tool, name, rows, labels)
        tool.write_project_files(root, {name: len(frame.boxes) for name, frame in written.items()})
        export_notes.write_notes(root, settings, list(written.values()))
        record_files(root, list_contents(root))
    return list(written.values())


def describe_export(transforms: CloudFrames, sensor: Sensor) -> ExportSettings:
    """Return the transform to the detections' frame, and the parameters applied to the clouds."""
    applied: list[export_notes.AppliedParameter] = ["intensity_field"]
    if sensor.setup.parameters.get("intensity_scale", sensor.config.intensity_scale) != 1:
        applied.append("intensity_scale")
    if transforms.network_from_cloud is not None:
        applied += ["mount", "model_frame_id"]
    boxes_frame = transforms.output_frame_id
    if (move := transforms.network_from_output) is None:
        return ExportSettings(boxes_frame, boxes_frame, [0, 0, 0, 0, 0, 0, 1], applied)
    pose = [*move[:3, 3].tolist(), *Rotation.from_matrix(move[:3, :3]).as_quat().tolist()]
    return ExportSettings(LEVEL_FRAME, boxes_frame, pose, applied)


def _move_to_level_frame(level: LabelledFrame, first: CloudFrames) -> tuple[Points, BoxesAtStamp]:
    """Return a frame's points and labels under the first frame's mount, since an export has one."""
    rows, own = level.prepared.points, level.prepared.frames
    labels = replace(level.labels, stamp_ns=level.step.cloud.stamp_ns)
    if own.mount == first.mount or own.model_frame_id:
        return rows, labels
    log.warning("The mount changes on the way, so some exported clouds are not quite level.")
    move = from_euler(*first.mount) @ np.linalg.inv(from_euler(*own.mount))
    rows = np.column_stack([apply(move, rows), rows[:, 3:]])
    return rows, replace(labels, boxes=labels.boxes.transformed(move))


def _write_frame(
    root: Path, tool: LabelTool, name: str, rows: Points, labels: BoxesAtStamp
) -> BoxesAtStamp:
    cloud_file = name + tool.cloud_suffix
    is_past = rows[:, TIME_LAG] > rows[:, TIME_LAG].min()
    tool.write_cloud(root / tool.cloud_folder / cloud_file, rows[~is_past, :TIME_LAG])
    if is_past.any():
        past_file = export_notes.find_past_sweeps(root, name)
        past_file.parent.mkdir(parents=True, exist_ok=True)
        np.save(past_file, rows[is_past])
    # The notes keep float32, and the labels must equal them to count as untouched.
    frame = replace(labels, boxes=labels.boxes.rounded(), file=cloud_file)
    labels_file = root / tool.label_folder / (name + tool.label_suffix)
    tool.write_labels(labels_file, frame.boxes, by_model=frame.labelled_by == "model")
    return frame


@dataclass(frozen=True)
class ExportJob:
    """One run of `export`. The methods return what they wrote, or raise InputError.

    Attributes:
        boxes: The boxes to export, in any form that `evaluate` takes.
        pick: How many frames to keep. None keeps all.
        min_score: A model's boxes below this score are left out.
        clouds: `INPUT[:/topic]`, to use instead of the input that the run record names.
        options: The options of the input. They override those in the run record.
    """

    boxes: str
    pick: int | None = None
    min_score: float = 0.0
    clouds: str | None = None
    options: InputOptions = field(default_factory=InputOptions)

    def write_table(self, target: Path) -> list[BoxesAtStamp]:
        """Write a CSV file, which needs no clouds, and its run record."""
        frames = self._read_boxes().frames
        frames = [frames[i] for i in pick_frames(frames, self.pick or len(frames))]
        with writing_record(target) as write_record:
            settings = {"boxes": self.boxes, "pick": self.pick, "min_score": self.min_score}
            write_record({"settings": settings, "frames": len(frames)})
            write_csv(target, frames)
        return frames

    def write_tracks(self, target: Path) -> list[TrackRow]:
        """Write a CSV file with a row for each track of one result, or of a folder of them."""
        results, rows = list_results(self.boxes, TRACKS_TOPIC), list[TrackRow]()
        if self.clouds and len(results) > 1:
            raise InputError(f"--clouds names one recording, but {self.boxes} holds several.")
        untracked = []
        for name, text in results.items():
            found = read_detection_set(text, parse_label)
            if any(len(f.boxes) for f in found.frames) and not any(
                f.boxes.has_ids for f in found.frames
            ):
                untracked.append(text)
            tracks = list_tracks(name, found, CloudInput(self.clouds, self.options.reading))
            rows += [track for track in tracks if track.score >= self.min_score]
        advice = "no ids, and so no tracks. Detect again with --track"
        if len(untracked) == len(results):
            raise InputError(f"The boxes of {self.boxes} have {advice}.")
        if untracked:
            log.warning("Leaving out %s, whose boxes have %s.", join_some(untracked), advice)
        with writing_record(target) as write_record:
            write_record({"settings": {"boxes": self.boxes, "min_score": self.min_score}})
            write_track_csv(target, rows)
        return rows

    def write_folder(self, target: Path, tool: LabelTool, progress: Progress) -> list[BoxesAtStamp]:
        """Write a labelling tool's folder."""
        boxes = self._read_boxes()
        with open_clouds(boxes, CloudInput(self.clouds, self.options.reading)) as source:
            replay = replay_like(boxes, source, self.options.parameters)
            clouds, selected = list_clouds(source, self.options.selection)
            pairs = list(pair_with_clouds(boxes, clouds, selected, "the recording").items())
            if (lost := len(boxes.frames) - len(pairs)) and self.options.selection == TimeWindow():
                log.warning("%d frames of %s have no cloud, and are left out.", lost, boxes.name)
            picked = pick_frames([frame for _, frame in pairs], self.pick or len(pairs))
            _settle_mount(replay)

            def level_frames() -> Iterator[LabelledFrame]:
                frames = read_labelled(replay, boxes, dict(pairs[i] for i in picked))
                for done, frame in enumerate(frames):
                    progress(done, len(picked))
                    yield frame

            # When a levelled export is exported again, keep its transform to the original frame.
            if isinstance(source, ExportedFolder) and "mount" in source.forced_parameters:
                return write_tool_folder(target, tool, level_frames(), lambda _: source.settings)
            describe = partial(describe_export, sensor=replay.sensor)
            return write_tool_folder(target, tool, level_frames(), describe)

    def _read_boxes(self) -> DetectionSet:
        """Read the frames that were not skipped, and mark each with who labelled it."""
        boxes = read_detection_set(self.boxes, parse_label)
        marked = (
            replace(frame, labelled_by=labeller)
            for frame, labeller in zip(boxes.frames, boxes.find_labellers(), strict=True)
            if frame.status == "ok"
        )
        boxes.frames = list(map(self._drop_low_scores, marked))
        if not boxes.frames:
            raise InputError(f"{self.boxes} has no frame that was not skipped. Detect again.")
        return boxes

    def _drop_low_scores(self, frame: BoxesAtStamp) -> BoxesAtStamp:
        if frame.labelled_by == "person":  # whatever scores are left in it mean nothing
            return frame
        return replace(frame, boxes=frame.boxes[frame.boxes.scores >= self.min_score])


def _settle_mount(replay: Replay) -> None:
    """Let the search for the mount finish first, so that one transform levels all frames."""
    if replay.sensor.mount_estimator.is_searching:
        with suppress(InputError):
            list(replay.run(FrameNumbers([_CLOUDS_TO_FIND_GROUND])))
        replay.sensor.reset()
        if not replay.sensor.mount:
            raise InputError(
                "--mount auto finds no ground in the first clouds. Measure the mount, and give "
                "it as --mount X,Y,Z,ROLL,PITCH,YAW."
            )


def pick_frames(frames: Sequence[BoxesAtStamp], count: int) -> list[int]:
    """Return the indices of `count` frames, in their order. The frames must be in order of time.

    Each round takes the frame with the greatest product of its doubt and its novelty. A frame loses
    its novelty if a chosen one is near it in time, or shows the same classes at the same places, as
    when the vehicle stands.
    """
    if count >= len(frames):
        return list(range(len(frames)))
    priority = _BASE_PRIORITY + np.array([_measure_doubt(frame) for frame in frames])
    layouts = np.array([_describe_layout(frame) for frame in frames])
    even_gap = len(frames) / count
    novelty, is_chosen = np.ones(len(frames)), np.zeros(len(frames), bool)
    for _ in range(count):
        best = np.where(is_chosen, -1, priority * novelty).argmax()
        is_chosen[best] = True
        apart_in_time = np.minimum(abs(np.arange(len(frames)) - best) / even_gap, 1)
        apart_in_layout = 1.01 - layouts @ layouts[best]  # never 0, so that time still counts
        novelty = np.minimum(novelty, apart_in_time * apart_in_layout)
    return list(np.flatnonzero(is_chosen).tolist())


def _measure_doubt(frame: BoxesAtStamp) -> float:
    """Return the square root of the number of boxes that are marked doubtful or score near 0.5."""
    if frame.labelled_by == "person":
        return 0.0
    scores = frame.boxes.scores.clip(0, 1)
    return float(np.sqrt(np.maximum(4 * scores * (1 - scores), frame.boxes.doubtful).sum()))


def _describe_layout(frame: BoxesAtStamp) -> NDArray[np.float32]:
    """Return a unit vector of the summed scores by class and grid cell."""
    boxes, grid = frame.boxes, np.zeros((len(Label), _CELLS, _CELLS), np.float32)
    # The grid wraps around, so it also serves boxes in a map frame.
    columns, rows = (boxes.centres[:, :2] // _CELL_M % _CELLS).astype(int).T
    np.add.at(grid, (boxes.labels % len(Label), columns, rows), boxes.scores.clip(0.01, 1))
    layout = np.append(grid, np.float32(not len(boxes)))  # empty frames are like each other
    return np.asarray(layout / np.linalg.norm(layout), np.float32)
