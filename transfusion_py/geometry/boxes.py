"""Labelled 3D boxes: what the detector finds, and what truth files hold."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Label(IntEnum):
    """The labels of Autoware's ObjectClassification."""

    UNKNOWN = 0
    CAR = 1
    TRUCK = 2
    BUS = 3
    TRAILER = 4
    MOTORCYCLE = 5
    BICYCLE = 6
    PEDESTRIAN = 7


GEOMETRY = ("x", "y", "z", "length", "width", "height", "yaw")
UNCOUNTED = -1
# Red, green and blue of each label, wherever boxes are drawn.
COLOURS = {
    "UNKNOWN": (170, 170, 170),
    "CAR": (60, 170, 255),
    "TRUCK": (255, 150, 40),
    "BUS": (250, 220, 60),
    "TRAILER": (200, 120, 70),
    "MOTORCYCLE": (170, 130, 255),
    "BICYCLE": (70, 220, 140),
    "PEDESTRIAN": (255, 90, 150),
}


def label_name(label: int) -> str:
    """A label's name. Labels that Autoware added later count as UNKNOWN."""
    return Label(label if label < len(Label) else Label.UNKNOWN).name


class Box(NamedTuple):
    """One box: its centre and size in metres, and its heading in radians from +x towards +y."""

    label: str
    score: float
    x: float
    y: float
    z: float
    length: float
    width: float
    height: float
    yaw: float


@dataclass(frozen=True, eq=False)
class Boxes:
    """The boxes of one frame, as arrays. Iterating or indexing with an integer gives a `Box`."""

    geometry: NDArray[np.float64]  # N x 7, in the order of GEOMETRY
    labels: NDArray[np.uint8]
    scores: NDArray[np.float64]
    points: NDArray[np.int64]  # returns from the object, or UNCOUNTED
    oriented: NDArray[np.bool_]  # Autoware's SIGN_UNKNOWN, which it decides before remapping

    @classmethod
    def of(
        cls,
        geometry: ArrayLike = (),
        labels: ArrayLike = (),
        scores: ArrayLike = 1.0,
        points: ArrayLike = UNCOUNTED,
    ) -> "Boxes":
        """Boxes from anything array-like; with no argument, none."""
        codes = np.asarray(labels, np.uint8)
        return cls(
            np.asarray(geometry, np.float64).reshape(-1, len(GEOMETRY)),
            codes,
            np.full(len(codes), scores, np.float64),
            np.full(len(codes), points, np.int64),
            (codes >= Label.CAR) & (codes <= Label.TRAILER),
        )

    @classmethod
    def joined(cls, parts: Iterable["Boxes"]) -> "Boxes":
        """All the boxes of several frames, in order."""
        columns = zip(*(part._arrays() for part in (cls.of(), *parts)), strict=True)
        return cls(*(np.concatenate(column) for column in columns))

    def _arrays(self) -> list[NDArray[Any]]:
        return [getattr(self, field.name) for field in fields(self)]

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Box]:
        return (self[i] for i in range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Boxes) and list(self) == list(other)

    @overload
    def __getitem__(self, which: int) -> Box: ...
    @overload
    def __getitem__(self, which: slice | NDArray[Any]) -> "Boxes": ...
    def __getitem__(self, which: int | slice | NDArray[Any]) -> "Box | Boxes":
        if isinstance(which, int | np.integer):
            name = label_name(int(self.labels[which]))
            return Box(name, float(self.scores[which]), *self.geometry[which].tolist())
        return Boxes(*(array[which] for array in self._arrays()))

    @property
    def ranges(self) -> NDArray[np.float64]:
        """Each centre's distance from the origin, seen from above."""
        return np.hypot(self.geometry[:, 0], self.geometry[:, 1])

    def outlines(self) -> NDArray[np.float64]:
        """N x 7 x 2: a line from each centre to its front, and once around the footprint."""
        unit = np.array([(0, 0), (1, 0), (1, 1), (-1, 1), (-1, -1), (1, -1), (1, 0)]) / 2
        ahead, left = (unit * self.geometry[:, None, 3:5]).transpose(2, 0, 1)
        cos, sin = np.cos(self.geometry[:, 6:]), np.sin(self.geometry[:, 6:])
        return (
            np.stack([ahead * cos - left * sin, ahead * sin + left * cos], 2)
            + self.geometry[:, None, :2]
        )

    def moved(self, transform: NDArray[Any]) -> "Boxes":
        """The boxes under a 4 x 4 transform, which may mirror and scale. They stay upright."""
        linear, yaw = transform[:3, :3], self.geometry[:, 6]
        heading = np.column_stack([np.cos(yaw), np.sin(yaw)]) @ linear[:2, :2].T
        centres = self.geometry[:, :3] @ linear.T + transform[:3, 3]
        sizes = self.geometry[:, 3:6] * np.cbrt(abs(np.linalg.det(linear)))
        yaws = np.arctan2(heading[:, 1], heading[:, 0])
        return replace(self, geometry=np.column_stack([centres, sizes, yaws]))

    def rounded(self) -> "Boxes":
        """The boxes at float32's precision, in which all detections are stored."""
        return replace(self, geometry=self.geometry.astype(np.float32).astype(np.float64))


@dataclass(frozen=True)
class Frame:
    """The boxes of one cloud, or why there are none: one line of a JSON Lines file."""

    stamp_ns: int
    frame_id: str
    boxes: Boxes
    status: str = "ok"
    points: int | None = None
    pillars: int | None = None
    file: str | None = None
