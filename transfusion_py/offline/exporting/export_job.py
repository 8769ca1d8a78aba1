"""The work of `transfusion export`: reads the boxes, picks frames, and calls a format's writer."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from transfusion_py.config import Config
from transfusion_py.errors import InputError, UnlinkedError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.offline.exporting.csv_table import write_csv
from transfusion_py.offline.exporting.picking import pick_frames
from transfusion_py.offline.exporting.tool_export import describe_export, write_tool_folder
from transfusion_py.offline.recordings.detection_sets import (
    DetectionSet,
    read_detection_set,
)
from transfusion_py.offline.recordings.label_tools.tool import LabelTool
from transfusion_py.offline.recordings.label_tools.tool_folder import ExportedFolder
from transfusion_py.offline.recordings.labels import parse_label
from transfusion_py.offline.recordings.run_record import writing_record
from transfusion_py.offline.recordings.source import CloudSource
from transfusion_py.offline.replay.frames import Replay
from transfusion_py.offline.replay.job import Progress
from transfusion_py.offline.replay.options import FrameNumbers, InputOptions, TimeWindow
from transfusion_py.offline.replay.stored_boxes import (
    LabelledFrame,
    choose_config,
    list_clouds,
    open_clouds,
    pair_with_clouds,
    read_labelled,
)

log = logging.getLogger(__name__)

_CLOUDS_TO_FIND_GROUND = 30


@dataclass(frozen=True)
class ExportJob:
    """One run of `export`. Both methods return the frames that they wrote, or raise InputError.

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

    def write_folder(self, target: Path, tool: LabelTool, progress: Progress) -> list[BoxesAtStamp]:
        """Write a labelling tool's folder."""
        boxes = self._read_boxes()
        with open_clouds(boxes, self.clouds, self.options.reading) as source:
            replay = Replay.without_model(self._choose_config(boxes, source), source)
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
            describe = partial(describe_export, config=replay.sensor.config)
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

    def _choose_config(self, boxes: DetectionSet, source: CloudSource) -> Config:
        config = choose_config(boxes, self.options.parameters)
        is_chosen = boxes.config or "densification_num_past_frames" in self.options.parameters
        if is_chosen or config.mount or _has_poses(source, config):
            return config
        return config.replace(densification_num_past_frames=0)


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
