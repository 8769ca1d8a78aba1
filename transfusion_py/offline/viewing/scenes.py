"""Gathers what is to be shown of each frame: its points, and each source's boxes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import FrameError, InputError, PoseError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes, Frame
from transfusion_py.offline.evaluation.labels import LabelTable, unfolded
from transfusion_py.offline.evaluation.pairing import TOLERANCE_NS, nearest
from transfusion_py.offline.evaluation.sides import Side, read_side
from transfusion_py.offline.recordings.source import Cloud, Source
from transfusion_py.offline.replay.frames import Replay, Selection
from transfusion_py.offline.replay.job import detector_for
from transfusion_py.offline.viewing.points import points_in

TRUTH = "truth"


class Scene(NamedTuple):
    """One frame, with the ground near z = 0 if the parameters say how."""

    stamp_ns: int
    points: NDArray[np.float32]
    boxes: dict[str, Boxes]  # by where they come from


class Scenes:
    """A source's frames with stored boxes, or with boxes detected on the way."""

    def __init__(
        self,
        source: Source,
        detections: Sequence[str],
        truth: str | None,
        model: str | None,
        parameters: Mapping[str, Any],
        min_score: float,
    ) -> None:
        self._source, self._min_score = source, min_score
        self._sides = {name: read_side(name, unfolded) for name in detections}
        if truth:
            self._sides[TRUTH] = read_side(truth, LabelTable())
        self._stamps = {
            name: [f.stamp_ns for f in side.frames] for name, side in self._sides.items()
        }
        self._detector = None if detections else detector_for(source.parameters, model, parameters)
        self._config = Config(
            **{**({} if parameters.get("mount") else source.parameters), **parameters}
        )

    def all(self) -> Iterator[Scene]:
        """Every frame that can be read."""
        for cloud, found in self._clouds(Selection()):
            with suppress(FrameError):
                yield self._scene(cloud, found)

    def one(self, index: int) -> Scene:
        """One frame, by its number."""
        # A stride of `index` chooses frame 0 and that frame, with its past sweep.
        chosen = list(islice(self._clouds(Selection(stride=max(index, 1))), 2 if index else 1))
        if len(chosen) < (2 if index else 1):
            raise InputError(f"There is no frame {index}. Choose a lower --frame; the first is 0.")
        return self._scene(*chosen[-1])

    def _clouds(self, selection: Selection) -> Iterator[tuple[Cloud, Frame | None]]:
        if self._detector:
            return (
                (step.cloud, step.frame)
                for step in Replay(self._detector, self._source).steps(selection)
            )
        return ((cloud, None) for cloud in islice(self._source.clouds(), 0, None, selection.stride))

    def _scene(self, cloud: Cloud, found: Frame | None) -> Scene:
        frame_id, mount = (
            self._config.model_frame_id or cloud.frame_id,
            transforms.from_euler(*self._config.mount),
        )
        boxes = {"detections": found.boxes} if found else {}
        for name, side in self._sides.items():
            if (i := nearest(self._stamps[name], cloud.stamp_ns, TOLERANCE_NS)) is not None:
                boxes[name] = self._placed(side.frames[i], frame_id, side)
        shown = {
            name: b[(b.scores >= self._min_score) | (name == TRUTH)].moved(mount)
            for name, b in boxes.items()
        }
        points = points_in(cloud, frame_id, self._source) @ mount[:3, :3].T + mount[:3, 3]
        return Scene(cloud.stamp_ns, points.astype(np.float32), shown)

    def _placed(self, frame: Frame, frame_id: str, side: Side) -> Boxes:
        if frame.frame_id in ("", frame_id):
            return frame.boxes
        for buffer in (self._source.poses, *side.tf):
            with suppress(PoseError):
                return frame.boxes.moved(
                    buffer.lookup(frame_id, frame.frame_id, frame.stamp_ns, clamp=True)
                )
        raise InputError(
            f"The boxes of {side.name} are in '{frame.frame_id}' and the clouds in '{frame_id}', "
            "and no tf links the two. Use a bag that holds /tf."
        )
