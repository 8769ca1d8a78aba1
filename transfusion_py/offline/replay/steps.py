"""The frame loop: gives what the node publishes when it is fed the same clouds in lock step."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from transfusion_py.detector import DetectionResult, Detector
from transfusion_py.errors import FrameError, InferenceError, InputError, SetupError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.feed import Call, DroppedError, Feed
from transfusion_py.offline.replay.perturb import Perturbation
from transfusion_py.offline.replay.selection import CloudSelector

log = logging.getLogger(__name__)


class Step(NamedTuple):
    """One chosen cloud, and what became of it. A refused one has no result."""

    cloud: RecordedCloud
    frame: BoxesAtStamp
    result: DetectionResult | None = None


class Replay:
    """One pass of one detector over one source."""

    def __init__(
        self, detector: Detector, source: CloudSource, perturbation: Perturbation | None = None
    ) -> None:
        self._detector, self._source = detector, source
        self._feed = Feed(detector.preprocess, source, perturbation)
        self._refusals: dict[str, str] = {}  # the first of each reason
        self._refused = 0

    def steps(self, selection: CloudSelector) -> Iterator[Step]:
        """Detect in the chosen clouds. If every one is refused, that ends in an InputError."""
        frames = 0
        for cloud in self._feed.chosen(selection):
            frames += 1
            yield self._detect(cloud)
        if self._refused == frames:
            first = next(iter(self._refusals.values()))
            raise InputError(first if frames == 1 else f"Every frame was refused. {first}")

    def _detect(self, cloud: RecordedCloud) -> Step:
        frame_id = self._detector.frames.output_frame(cloud.frame_id)
        frame = BoxesAtStamp(
            cloud.stamp_ns, frame_id, Boxes.empty(), points=0, pillars=0, file=cloud.file
        )
        try:
            call = self._feed.call_for(cloud)
            result = self._detector(
                call.points, stream=call.stream, model_from_cloud=call.model_from_cloud
            )
        except DroppedError as error:
            return Step(cloud, replace(frame, status=error.reason))
        except FrameError as error:
            if isinstance(error, InferenceError) and "alloc" in str(error):
                raise SetupError(f"There is not enough memory for the network. {error}") from error
            self._note_refusal(error.reason, str(error))
            return Step(cloud, replace(frame, status=error.reason))
        if (skip := result.prepared.skip) and skip.is_misuse:
            self._note_refusal(skip.reason, skip.advice)
        frame = replace(
            frame,
            boxes=self._unperturbed(result.boxes, call),
            status=result.skipped or "ok",
            points=result.stats["points_densified"],
            pillars=result.prepared.num_pillars,
        )
        return Step(cloud, frame, result)

    def _note_refusal(self, reason: str, text: str) -> None:
        self._refused += 1
        if reason not in self._refusals:
            self._refusals[reason] = text
            if self._source.count != 1:  # a lone cloud's error ends the run, and is shown then
                log.warning("Skipping a frame, and any like it, as %s: %s", reason, text)

    def _unperturbed(self, boxes: Boxes, call: Call) -> Boxes:
        """Boxes that were found among moved points, back where the unchanged truth has them."""
        frames = self._detector.frames
        move = call.perturbation_in_network_frame(frames)
        if move is None or call.perturbed_from_cloud is None:
            return boxes
        if frames.network_from_output is not None:  # they are in the cloud's frame, and may lean
            return boxes.transformed(np.linalg.inv(call.perturbed_from_cloud)).rounded()
        return boxes.transformed(np.linalg.inv(move)).upright().rounded()
