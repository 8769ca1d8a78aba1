"""Labels one input: detects in every view of its clouds, then tracks, and writes JSON Lines.

The input is read twice. The first pass runs the network and fills the cache. The second is quick:
it takes the detections from the cache, and needs the clouds only for the points in the boxes.
The cache is a hidden file beside the output, from which a run that was killed goes on.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from transfusion_py import __version__
from transfusion_py.errors import InputError
from transfusion_py.geometry import Points
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.network.files import PARTIAL_PREFIX, describe_write_error, replacing
from transfusion_py.network.models import Model
from transfusion_py.offline.labelling.labeller import Labeller
from transfusion_py.offline.labelling.scene import DetectedFrame
from transfusion_py.offline.labelling.views import VIEWS, ViewDetector
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.jsonl import format_frame
from transfusion_py.offline.recordings.run_record import (
    FrameCounter,
    RunRecord,
    describe_input,
    hash_values,
    writing_record,
)
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.job import Progress, ReplayJob, describe_pipeline, load_pipeline
from transfusion_py.offline.replay.loop import PerturbedFrames, Replay, ReplayStep
from transfusion_py.offline.replay.options import CloudSelector, FrameNumbers
from transfusion_py.sensor.frames import CloudFrames

log = logging.getLogger(__name__)

_HEADER_FIELDS = ("stamp_ns", "frame_id", "status", "points", "pillars", "file")
_TRANSFORMS = ("network_from_cloud", "world_from_cloud")


class CachedFrame(NamedTuple):
    """The cached result for one cloud: its detections before tracking, in the network's frame."""

    line: BoxesAtStamp  # the header of the output line, and the boxes fused from all views
    sequence: str | None  # the drive or scene of a data set
    frames: CloudFrames | None  # the cloud's coordinate frames; None if the cloud was skipped


class FrameCache:
    """The cache file that belongs to one output file.

    `settings` must hold everything that affects the detections. Other settings use another file.
    """

    def __init__(self, output: Path, settings: dict[str, Any]) -> None:
        self._output, self._prefix = output, f"{PARTIAL_PREFIX}label-{hash_values(output.name)}-"
        self._path = output.with_name(self._prefix + hash_values([__version__, settings]))

    def resume(self) -> int:
        """Prepare the cache of an earlier run for appending, and return how many frames it keeps.

        The file is truncated before the last frame that was not skipped. So every run detects in
        at least one cloud, which gives it the sensor's mount and shows that the input is usable.
        """
        kept = kept_bytes = size = 0
        with suppress(FileNotFoundError), self._path.open("r+b") as file:
            with suppress(ValueError):  # a line that was cut off ends the cache
                for number, text in enumerate(file):
                    if json.loads(text)["frames"]:
                        kept, kept_bytes = number, size
                    size += len(text)
            file.truncate(kept_bytes)
        return kept

    def append(self, frame: CachedFrame) -> None:
        """Add the next frame. Raises OutputError if it cannot be written."""
        boxes = frame.line.boxes
        stored = {
            "header": {name: getattr(frame.line, name) for name in _HEADER_FIELDS},
            "boxes": [boxes.geometry, boxes.labels, boxes.scores],
            "sequence": frame.sequence,
            "frames": frame.frames and vars(frame.frames),
        }
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write(json.dumps(stored, default=lambda array: array.tolist()) + "\n")
        except OSError as error:
            raise describe_write_error(self._output, error) from error

    def __iter__(self) -> Iterator[CachedFrame]:
        with self._path.open() as file:
            for stored in map(json.loads, file):
                line = BoxesAtStamp(boxes=Boxes.from_arrays(*stored["boxes"]), **stored["header"])
                frames = stored["frames"] and _parse_frames(stored["frames"])
                yield CachedFrame(line, stored["sequence"], frames)

    def remove(self) -> None:
        """Remove this cache, and any that runs with other settings have left for the same output."""
        for path in self._path.parent.glob(f"{self._prefix}*"):
            path.unlink()


def _parse_frames(stored: dict[str, Any]) -> CloudFrames:
    frames = CloudFrames(**stored)
    arrays: dict[str, Any] = {name: np.array(stored[name]) for name in _TRANSFORMS if stored[name]}
    return replace(frames, mount=tuple(frames.mount), **arrays)


@dataclass(frozen=True)
class LabelJob(ReplayJob):
    """A job that writes labels in place of detections. Its output is JSON Lines."""

    views: int = len(VIEWS)  # The number of augmented copies of each cloud that the network sees.
    cloud_numbers: tuple[int, ...] | None = None  # if given, these replace `selection`

    def settings(self, model: Model) -> dict[str, Any]:
        """Return the settings that decide the output. They never equal those of a `detect` run."""
        settings = {**super().settings(model), "views": self.views}
        if self.cloud_numbers is not None:
            settings["cloud_numbers"] = list(self.cloud_numbers)
        return settings

    def run(self, progress: Progress | None = None) -> RunRecord:
        """Label the input, write the output and its record, and return the record."""
        with open_source(self.inputs, self.options.reading) as source:
            return _LabelRun(self, source, progress).run()


@dataclass(frozen=True)
class _SkipFirstSelector:
    """A selector that drops the first `count` clouds that another selector selects."""

    selector: CloudSelector
    count: int

    def select(self, clouds: Iterator[RecordedCloud]) -> Iterator[tuple[RecordedCloud, bool]]:
        """Yield each cloud, and whether it is selected."""
        seen = 0
        for cloud, is_selected in self.selector.select(clouds):
            seen += is_selected
            yield cloud, is_selected and seen > self.count


class _PointReader:
    """Gives the labeller each frame's own points, from a second pass over the selected clouds."""

    def __init__(self, steps: Iterator[ReplayStep]) -> None:
        self._steps = enumerate(steps)
        self._unwritten: dict[int, PerturbedFrames] = {}

    def read(self, frame: DetectedFrame) -> Points:
        """Return a frame's points in the network's frame. Frames must be asked for in order."""
        step = next((step for number, step in self._steps if number == frame.number), None)
        if step is None or step.prepared is None or step.cloud.stamp_ns != frame.stamp_ns:
            raise InputError(
                "The input has changed while it was labelled. Label it again when nothing writes to it."
            )
        self._unwritten[frame.number] = step.perturbed
        return step.prepared.densified.own_rows

    def to_output_frame(self, number: int, boxes: Boxes) -> Boxes:
        """Move the boxes of a frame that was read to the output frame of `detect`."""
        perturbed = self._unwritten.pop(number)
        return perturbed.restore_boxes(perturbed.frames.to_output_frame(boxes))


class _LabelRun:
    """The two passes over an opened input."""

    def __init__(self, job: LabelJob, source: CloudSource, progress: Progress | None) -> None:
        self._job, self._source, self._progress = job, source, progress
        # A pipeline that tracks also looks the poses up, and keeps the weak boxes.
        parameters = {**job.options.parameters, "tracking": True}
        self._pipeline = load_pipeline(source, job.model, parameters, job.threads)
        self._settings = job.settings(self._pipeline.detector.model)
        self._origin = describe_input(job.inputs, source.topic, job.options.reading)
        self._cache = FrameCache(
            job.output.path, {**self._settings, "input": self._origin["fingerprint"]}
        )
        self._perturbation = job.options.perturbation
        self._selector: CloudSelector = job.options.selection
        self._total = job.options.count_frames(source)
        if job.cloud_numbers is not None:
            self._selector, self._total = FrameNumbers(job.cloud_numbers), len(job.cloud_numbers)

    def run(self) -> RunRecord:
        """Make both passes, and return the run record."""
        job, origin, counter = self._job, self._origin, FrameCounter()
        try:
            frame_id = self._detect_in_views()
        except InputError:  # the same input would be refused again
            self._cache.remove()
            raise
        if self._pipeline.mount:
            origin["frame_id"] = frame_id
        with (
            writing_record(job.output.path) as write_record,
            replacing(job.output.path) as partial,
            partial.open("w", newline="\n") as file,
        ):
            for line in self._label_frames():
                file.write(format_frame(line))
                counter.add(line, {})
                self._report_progress(self._total or 0, counter.frames)
            record = RunRecord(input=origin, settings=self._settings)
            record = write_record(
                {**record, **describe_pipeline(self._pipeline), **counter.results()}
            )
        self._cache.remove()
        return record

    def _detect_in_views(self) -> str:
        """Detect in the clouds that the cache does not hold yet, and return their frame id."""
        if done := self._cache.resume():
            log.info("Going on after the %d frames that an earlier run has detected in.", done)
        views, frame_id = ViewDetector(self._pipeline.detector, VIEWS[: self._job.views]), ""
        replay = Replay(self._pipeline, self._source, self._perturbation)
        for step in replay.run(_SkipFirstSelector(self._selector, done)):
            cloud, line, result = step.cloud, step.frame, step.result
            frame = CachedFrame(line, cloud.sequence, None)
            if result and result.candidates is not None:
                boxes = views.detect(result.prepared.points, result.candidates)
                frame = CachedFrame(replace(line, boxes=boxes), cloud.sequence, result.frames)
            self._cache.append(frame)
            done, frame_id = done + 1, cloud.frame_id
            self._report_progress(done, 0)
        self._total = done
        return frame_id

    def _label_frames(self) -> Iterator[BoxesAtStamp]:
        """Yield each cloud's line of output. A skipped cloud keeps its status and has no boxes."""
        detected = (
            DetectedFrame(number, line.stamp_ns, sequence, frames.world_from_network, line.boxes)
            for number, (line, sequence, frames) in enumerate(self._cache)
            if frames
        )
        config = self._pipeline.config
        single = config.replace(densification_num_past_frames=0)
        replay = Replay.without_model(single, self._source, self._perturbation)
        with closing(replay.run(self._selector)) as steps:
            reader = _PointReader(steps)
            labelled = Labeller(config, reader.read).label(detected)
            for line, _, frames in self._cache:
                if frames:
                    number, boxes, has_pose = next(labelled)
                    line = replace(
                        line,
                        boxes=reader.to_output_frame(number, boxes),
                        velocity_relative_to="ground" if has_pose else "sensor",
                    )
                yield replace(line, labelled_by="model")

    def _report_progress(self, detected: int, written: int) -> None:
        """Report the work done, in whole frames. The second pass counts as one more view."""
        if self._progress:
            views = self._job.views
            self._progress((views * detected + written) // (views + 1), self._total)
