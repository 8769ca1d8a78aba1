"""Turns one recording and its boxes into examples, by the detector's own pre-processing."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from transfusion_py.config import Config
from transfusion_py.config.files import MODEL
from transfusion_py.errors import CloudError, FrameError, GroundError, InputError, PoseError
from transfusion_py.geometry.boxes import UNCOUNTED, Boxes, BoxesAtStamp, Label
from transfusion_py.geometry.containment import count_points
from transfusion_py.geometry.ground import find_ground
from transfusion_py.geometry.mount import advise_on_ground, is_level
from transfusion_py.offline.evaluation.alignment import in_network_frame
from transfusion_py.offline.evaluation.detection_sets import DetectionSet, read_detection_set
from transfusion_py.offline.evaluation.frame_matcher import FrameMatcher
from transfusion_py.offline.evaluation.labels import LabelTable
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.feed import CloudFeeder, adapt_config
from transfusion_py.offline.replay.job import Progress
from transfusion_py.offline.replay.selection import FrameNumbers
from transfusion_py.offline.training.examples import LEAST_POINTS, Example
from transfusion_py.offline.training.recipe import MODEL_CONFIG, MODEL_PARAMETERS
from transfusion_py.offline.training.recorded import survey
from transfusion_py.offline.training.recorded.fit import Fit
from transfusion_py.offline.training.recorded.recordings import (
    InputOptions,
    Recording,
    list_clouds,
    stride_for,
)
from transfusion_py.offline.training.recorded.survey import Findings
from transfusion_py.offline.training.recorded.view import ViewFinder
from transfusion_py.pipeline import PreprocessingPipeline
from transfusion_py.preprocess.decode import Rows
from transfusion_py.preprocess.layout import TIME_LAG
from transfusion_py.preprocess.preprocessor import Preprocessor

log = logging.getLogger(__name__)

_CLASSES = [Label[name] for name in MODEL_CONFIG.class_names]


class RecordingPass:
    """One pass over one recording. `findings` is complete when `examples` has ended."""

    def __init__(self, recording: Recording, source: CloudSource, options: InputOptions) -> None:
        table = LabelTable(options.labels)
        # A box of a class that is not scored is still no background.
        self._truth = read_detection_set(recording.truth, lambda name: table(name) or Label.UNKNOWN)
        self._source, self._options = source, options
        self._pipeline = PreprocessingPipeline(
            Preprocessor(adapt_config(source, student_config(options)))
        )
        self._feeder = CloudFeeder(self._pipeline, source, options.perturbation)
        self._ground_advice: str | None = None
        self._has_teacher = recording.has_teacher
        names = recording.path.resolve().name, Path(recording.truth).name
        self.findings = Findings(*names, recording.has_teacher or _has_scores(self._truth))
        self._fit, self._views = Fit(self.findings.is_model_labelled), ViewFinder(self._truth)

    def examples(self, most: int, progress: Progress) -> Iterator[tuple[RecordedCloud, Example]]:
        """Raises InputError if none comes of it, or if the boxes do not lie on points."""
        findings, refusal = self.findings, ""
        truth_of = self._paired()
        numbers = sorted(truth_of)[:: stride_for(len(truth_of), most)]
        findings.left_out["to save time and room"] = len(truth_of) - len(numbers)
        for done, cloud in enumerate(self._feeder.select(FrameNumbers(numbers))):
            progress(done, len(numbers))
            try:
                example = self._example(cloud, truth_of[numbers[done]])
            except FrameError as error:
                findings.left_out[f"refused as {error.reason}"] += 1
                refusal = refusal or str(error)
            else:
                findings.frames += 1
                yield cloud, example
        if not findings.frames:
            raise InputError(f"Every frame of {findings.name} was refused. {refusal}")
        self._check_fit()
        findings.view = self._views.view()

    def _paired(self) -> dict[int, BoxesAtStamp]:
        """By a chosen cloud's number, its ground truth. A frame that was skipped has none."""
        clouds, chosen = list_clouds(self._source, self._options.selection)
        find = FrameMatcher(clouds)
        partners: dict[int | None, BoxesAtStamp] = {}
        for frame in self._truth.frames:
            if frame.status == "ok" and (number := find(frame.stamp_ns, frame.file)) is not None:
                offers = partners.get(number, frame), frame
                partners[number] = min(offers, key=partial(_gap_ns, clouds[number]))
        truth_of = {number: partners[number] for number in chosen if number in partners}
        if not truth_of:
            own = DetectionSet(self.findings.name, [clouds[number] for number in chosen])
            raise InputError(
                f"No frame of {self._truth.name} pairs with a cloud, by file name or within 75 ms: "
                f"{own.span}, and {self._truth.span}. Are they of the same recording?"
            )
        self.findings.clouds = len(chosen)
        self.findings.left_out["without ground truth"] = len(chosen) - len(truth_of)
        return truth_of

    def _example(self, cloud: RecordedCloud, frame: BoxesAtStamp) -> Example:
        loaded = self._feeder.load(cloud)
        prepared = self._pipeline.prepare(loaded.cloud)
        frames = prepared.frames
        if prepared.skip:
            raise CloudError(prepared.skip.advice)
        try:
            boxes = in_network_frame(frame, self._truth, cloud, self._source, frames)
        except PoseError as error:
            raise PoseError(
                f"The boxes are in '{frame.frame_id}' and the clouds in '{cloud.frame_id}'. {error} "
                "Use a bag that holds /tf, or give the sensor's --mount."
            ) from error
        boxes = loaded.perturb_boxes(boxes, frames)
        rows = prepared.points
        if not self.findings.frames:
            with suppress(GroundError):
                if not is_level(ground := find_ground(rows)):
                    self._ground_advice = advise_on_ground(ground, frames.mount)
        self._views.add(boxes.centres[:, :2])
        return Example(rows, *self._sorted_out(boxes.upright(), rows[rows[:, TIME_LAG] == 0]))

    def _sorted_out(self, boxes: Boxes, sweep: Rows) -> tuple[Boxes, Boxes]:
        """The boxes to learn, and those that are neither right nor wrong."""
        is_known = np.isin(boxes.labels, _CLASSES)
        is_sure = (boxes.scores >= survey.SURE_SCORE) | (not self.findings.is_model_labelled)
        self._fit.add(boxes[is_known & is_sure], sweep)
        # The truth's own count may be of other lidars, or of points that were cropped since.
        points = count_points(boxes, sweep)
        points = np.where(boxes.points == UNCOUNTED, points, np.minimum(boxes.points, 2 * points))
        is_clear = np.ones(len(boxes), np.bool_)
        for reason, passes in (
            (survey.OTHER_CLASS, is_known),
            (survey.LOW_SCORE, is_sure),
            (survey.FEW_POINTS, points >= LEAST_POINTS),
        ):
            self.findings.ignored[reason] += int((is_clear & ~passes).sum())
            is_clear &= passes
        self.findings.objects.update(box.label for box in boxes[is_clear])
        return boxes[is_clear], boxes[~is_clear]

    def _check_fit(self) -> None:
        if self._fit.is_poor and self._has_teacher:
            log.warning(
                "Only %d of the teacher's %d boxes nearby lie on points. Is it a trained model?",
                *(self._fit.fitting, self._fit.near),
            )
        elif self._fit.is_poor:
            cause = self._ground_advice or (
                "Are they in another frame than they say, do the clouds need a --mount, or are the "
                "stamps shifted? Look at them with `transfusion view --truth`."
            )
            raise InputError(
                f"The boxes of {self._truth.name} do not lie on the points of {self.findings.name}: "
                f"only {self._fit.fitting} of the {self._fit.near} nearby do. {cause}"
            )
        if self._ground_advice:
            log.warning("%s", self._ground_advice)


def student_config(options: InputOptions) -> Config:
    """The user's parameters, on the grid of the network that learns."""
    given = {name: value for name, value in options.parameters.items() if name != MODEL}
    return Config(**{**given, **MODEL_PARAMETERS, "preprocess_device": "cpu"})


def _gap_ns(cloud: BoxesAtStamp, frame: BoxesAtStamp) -> int:
    return abs(frame.stamp_ns - cloud.stamp_ns)


def _has_scores(truth: DetectionSet) -> bool:
    """Ground truth has no scores, or the same one throughout."""
    scores = (score for frame in truth.frames for score in frame.boxes.scores)
    first = next(scores, None)
    return any(score != first for score in scores)
