"""The frame loop: gives what the node publishes when it is fed the same clouds in lock step."""

import logging
import math
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.detector import Detector, Result, locate
from transfusion_py.errors import FrameError, InputError
from transfusion_py.geometry.boxes import Boxes, Frame
from transfusion_py.geometry.transforms import NS_PER_S, Transform
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.background import read_ahead
from transfusion_py.offline.recordings.source import Cloud, Source
from transfusion_py.offline.replay.perturb import Chain, Perturbed
from transfusion_py.preprocess.decode import raw_rows
from transfusion_py.preprocess.densify import Stream

log = logging.getLogger(__name__)

_SPARE_SWEEPS = 8  # kept beyond those needed, in case some are refused


@dataclass(frozen=True)
class Selection:
    """Which clouds to detect in. Times are seconds from the first cloud's stamp."""

    start_s: float = 0.0
    duration_s: float | None = None
    stride: int = 1


class Step(NamedTuple):
    """One chosen cloud, and what became of it. A refused one has an error and no result."""

    cloud: Cloud
    frame: Frame
    result: Result | None = None
    error: FrameError | None = None


class _DroppedError(FrameError):
    reason = "dropped"


class _Arguments(NamedTuple):
    points: Any
    stream: Stream | None
    model_from_cloud: Transform | None
    undo: Transform | None = None  # takes boxes out of the perturbed frame


class Replay:
    """One pass over one source."""

    def __init__(
        self, detector: Detector, source: Source, perturbation: Chain | None = None
    ) -> None:
        self._detector, self._source, self._perturbation = detector, source, perturbation
        self._sequence: str | None = None
        self._warned: set[str] = set()

    def steps(self, selection: Selection) -> Iterator[Step]:
        """Detect in the chosen clouds. The others still serve as past sweeps."""
        passed: deque[Cloud] = deque(
            maxlen=self._config.densification_num_past_frames + _SPARE_SWEEPS
        )
        with closing(read_ahead(self._source.clouds())) as clouds:
            for cloud, chosen in select(clouds, selection):
                if not chosen:
                    passed.append(cloud)
                    continue
                while passed:
                    self._remember(passed.popleft())
                yield self._detect(cloud)

    @property
    def _config(self) -> Config:
        return self._detector.config

    def _remember(self, cloud: Cloud) -> None:
        if cloud.sequence is not None and self._config.densification_num_past_frames:
            with suppress(FrameError):
                points, stream, *_ = self._arguments(cloud)
                assert stream is not None
                self._detector.preprocess.remember(points, stream)

    def _detect(self, cloud: Cloud) -> Step:
        frame_id = self._config.model_frame_id or cloud.frame_id
        frame = Frame(cloud.stamp_ns, frame_id, Boxes.of(), points=0, pillars=0, file=cloud.file)
        try:
            points, stream, model_from_cloud, undo = self._arguments(cloud)
            result = self._detector(points, stream=stream, model_from_cloud=model_from_cloud)
        except FrameError as error:
            if error.reason not in self._warned and not isinstance(error, _DroppedError):
                self._warned.add(error.reason)
                if self._source.count != 1:  # a lone cloud's error ends the run, and is shown then
                    log.warning("Skipping a frame, and any like it, as %s: %s", error.reason, error)
            return Step(cloud, replace(frame, status=error.reason), error=error)
        frame = replace(
            frame,
            boxes=result.boxes if undo is None else result.boxes.moved(undo).rounded(),
            status=result.skipped or "ok",
            points=result.stats["points_densified"],
            pillars=result.prepared.num_pillars,
        )
        return Step(cloud, frame, result)

    def _arguments(self, cloud: Cloud) -> _Arguments:
        config, stream = self._config, None
        points = cloud.load()
        world_from_cloud, model_from_cloud = locate(
            config, cloud.frame_id, cloud.stamp_ns, self._lookup, alone=cloud.sequence is None
        )
        undo = None
        if self._perturbation:
            sweep = self._perturbation(raw_rows(points, config), cloud.stamp_ns)
            if sweep.dropped:
                raise _DroppedError("frame-drop took it.")
            points = cdr.cloud_message(cloud.stamp_ns, cloud.frame_id, sweep.points)
            for field in points.fields[3:4]:
                field.name = config.intensity_field or field.name
            world_from_cloud = None if world_from_cloud is None else sweep.pose(world_from_cloud)
            undo = _undoing(sweep, model_from_cloud)
        if cloud.sequence is not None and config.densification_num_past_frames:
            if cloud.sequence != self._sequence:
                self._detector.preprocess.forget("replay")
            self._sequence = cloud.sequence
            stream = Stream("replay", cloud.stamp_ns, world_from_cloud)
        return _Arguments(points, stream, model_from_cloud, undo)

    def _lookup(self, target: str, source: str, stamp_ns: int) -> Transform:
        return self._source.poses.lookup(target, source, stamp_ns)  # tf is read at first need


def _undoing(sweep: Perturbed, model_from_cloud: Transform | None) -> Transform | None:
    if np.array_equal(sweep.transform, np.eye(4)):
        return None
    undo = np.linalg.inv(sweep.transform)
    return (
        undo
        if model_from_cloud is None
        else model_from_cloud @ undo @ np.linalg.inv(model_from_cloud)
    )


def select(clouds: Iterator[Cloud], selection: Selection) -> Iterator[tuple[Cloud, bool]]:
    """Each cloud up to the selection's end, and whether it is chosen."""
    start = round(selection.start_s * NS_PER_S)
    end = (
        math.inf if selection.duration_s is None else start + round(selection.duration_s * NS_PER_S)
    )
    first, elapsed, inside = None, 0, 0
    for cloud in clouds:
        first = cloud.stamp_ns if first is None else first
        elapsed = max(elapsed, cloud.stamp_ns - first)  # a stamp that goes back stays inside
        if elapsed >= end:
            break
        yield cloud, elapsed >= start and inside % selection.stride == 0
        inside += elapsed >= start
    if first is None:
        raise InputError("The input holds no clouds. Check the recording, or name another --topic.")
    if not inside:
        raise InputError(
            f"No cloud lies between --start and --duration; they were read up to "
            f"{elapsed / NS_PER_S:.1f} s after the first. Widen the window."
        )
