"""The work of `transfusion export`: reads the boxes, picks frames, and calls a format's writer."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.offline.evaluation.detection_sets import (
    DetectionSet,
    read_detection_set,
    split_topic,
)
from transfusion_py.offline.evaluation.labels import parse_label
from transfusion_py.offline.exporting.csv_table import write_csv
from transfusion_py.offline.exporting.level_clouds import CloudLeveller, LevelFrame
from transfusion_py.offline.exporting.picking import pick_frames
from transfusion_py.offline.exporting.tool_export import describe_export, write_tool_folder
from transfusion_py.offline.recordings.bags.reader import is_bag
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.label_tools.tool import LabelTool
from transfusion_py.offline.recordings.label_tools.tool_folder import ExportedFolder
from transfusion_py.offline.recordings.run_record import get_recorded_input, writing_record
from transfusion_py.offline.recordings.source import CloudSource, ReadOptions
from transfusion_py.offline.replay.job import Progress


@dataclass(frozen=True)
class ExportJob:
    """One run of `export`. Both methods return the frames that they wrote, or raise InputError.

    Attributes:
        boxes: The boxes to export, in any form that `evaluate` takes.
        pick: How many frames to keep. None keeps all.
        min_score: A model's boxes below this score are left out.
        clouds: `INPUT[:/topic]`, to use instead of the input that the run record names.
        reading: Options that override those in the run record.
        parameters: Parameters that override those in the run record.
    """

    boxes: str
    pick: int | None = None
    min_score: float = 0.0
    clouds: str | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    parameters: Mapping[str, Any] = field(default_factory=dict)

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
        with self._open_clouds(boxes) as source:
            leveller = CloudLeveller(boxes, source, self.parameters)
            pairs = list(leveller.find_clouds().items())
            picked = pick_frames([frame for _, frame in pairs], self.pick or len(pairs))

            def level_frames() -> Iterator[LevelFrame]:
                for done, frame in enumerate(leveller.level(dict(pairs[i] for i in picked))):
                    progress(done, len(picked))
                    yield frame

            # When a levelled export is exported again, keep its transform to the original frame.
            if isinstance(source, ExportedFolder) and "mount" in source.forced_parameters:
                return write_tool_folder(target, tool, level_frames(), lambda _: source.settings)
            describe = partial(describe_export, config=leveller.config)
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

    def _open_clouds(self, boxes: DetectionSet) -> CloudSource:
        paths, reading = get_recorded_input(boxes.record)
        if self.clouds:
            path, topic = split_topic(self.clouds)
            was_bag = bool(reading.topic)
            if is_bag(path) != was_bag:  # so the recorded options do not apply
                reading = ReadOptions()
            paths, reading = [path], replace(reading, topic=topic or reading.topic)
        elif boxes.data_set or (boxes.bag_topic and not paths):
            paths = [split_topic(self.boxes)[0]]
        elif not paths:
            raise InputError(
                f"{self.boxes} has no run record that names its clouds. Name them with --clouds INPUT."
            )
        elif gone := next((path for path in paths if not path.exists()), None):
            raise InputError(
                f"{self.boxes} was made from {gone}, which is no longer there. Name its new place "
                "with --clouds INPUT."
            )
        given = {name: value for name, value in asdict(self.reading).items() if value}
        return open_source(paths, replace(reading, **given))
