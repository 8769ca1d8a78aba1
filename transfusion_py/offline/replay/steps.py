"""The replay's frame loop. It gives the boxes that the node would publish for the same clouds."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from transfusion_py.errors import FrameError, InputError, SetupError, SharedMountError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.network.session import OutOfMemoryError
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.feed import CloudFeeder, DroppedError, LoadedCloud
from transfusion_py.offline.replay.perturb import Perturbation
from transfusion_py.offline.replay.selection import CloudSelector
from transfusion_py.pipeline import Pipeline, PipelineResult
from transfusion_py.sensor.frames import CloudFrames

log = logging.getLogger(__name__)


class ReplayStep(NamedTuple):
    """One selected cloud, its line of output, and the pipeline's result unless it was refused."""

    cloud: RecordedCloud
    frame: BoxesAtStamp
    result: PipelineResult | None = None


class Replay:
    """Runs a pipeline once over a recording."""

    def __init__(
        self, pipeline: Pipeline, source: CloudSource, perturbation: Perturbation | None = None
    ) -> None:
        self._pipeline, self._source = pipeline, source
        self._feeder = CloudFeeder(pipeline.sensor, source, perturbation, pipeline.reset)
        self._first_refusals: dict[str, str] = {}  # the first error message for each reason
        self._refused_count = 0
        if pipeline.is_tracking and source.assumes_period:
            log.warning(
                "The clouds have no stamps, so they are taken to be 0.1 s apart, and all velocities "
                "depend on that. If the period is another, give --stamps SECONDS, names or FILE."
            )

    def run(self, selector: CloudSelector) -> Iterator[ReplayStep]:
        """Detect in the selected clouds. Raises InputError at the end if every one was refused."""
        count = 0
        for cloud in self._feeder.select(selector):
            count += 1
            yield self._detect(cloud)
        if count and self._refused_count == count:
            first = next(iter(self._first_refusals.values()))
            raise InputError(first if count == 1 else f"Every frame was refused. {first}")

    def _detect(self, cloud: RecordedCloud) -> ReplayStep:
        frame_id = CloudFrames.from_config(self._pipeline.config, cloud.frame_id).output_frame_id
        frame = BoxesAtStamp(
            cloud.stamp_ns,
            frame_id,
            Boxes.empty(),
            points=0,
            pillars=0,
            file=cloud.file,
            tracks=Boxes.empty() if self._pipeline.is_tracking else None,
        )
        try:
            loaded = self._feeder.load(cloud)
            result = self._pipeline.detect(loaded.cloud)
        except DroppedError as error:
            return ReplayStep(cloud, replace(frame, status=error.reason))
        except SharedMountError as error:
            raise InputError(str(error)) from error
        except OutOfMemoryError as error:
            raise SetupError(str(error)) from error
        except FrameError as error:
            self._count_refusal(error.reason, str(error))
            return ReplayStep(cloud, replace(frame, status=error.reason))
        if (skip := result.prepared.skip) and skip.is_misuse:
            self._count_refusal(skip.reason, skip.advice)
        frame = replace(
            frame,
            boxes=loaded.restore_boxes(result.boxes, result.frames),
            status=result.skipped or "ok",
            points=result.stats["points_densified"],
            pillars=result.prepared.num_pillars,
        )
        return ReplayStep(cloud, _add_tracks(frame, result, loaded), result)

    def _count_refusal(self, reason: str, text: str) -> None:
        self._refused_count += 1
        if reason not in self._first_refusals:
            self._first_refusals[reason] = text
            if self._source.count != 1:  # a lone cloud's error ends the run, and is shown then
                log.warning("Skipping a frame, and any like it, as %s: %s", reason, text)


def _add_tracks(frame: BoxesAtStamp, result: PipelineResult, loaded: LoadedCloud) -> BoxesAtStamp:
    """Add the result's tracks, if it has any, with a perturbation of the points undone."""
    if result.tracks is None or (published := result.published_tracks) is None:
        return frame
    tracks = loaded.restore_boxes(result.tracks, result.frames)
    if result.velocity_relative_to == "sensor":  # unlike the world frame, this one is perturbed
        published = replace(published, boxes=tracks)
    return replace(
        frame,
        tracks=tracks,
        velocity_relative_to=result.velocity_relative_to,
        published_tracks=published,
    )
