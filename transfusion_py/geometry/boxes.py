"""Labelled 3D boxes: what the detector finds, and what truth files hold."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from transfusion_py.geometry.transforms import Transform, euler_angles, euler_to_quaternion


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
X, Y, Z, LENGTH, WIDTH, HEIGHT, YAW = range(len(GEOMETRY))  # the columns, for kernels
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
    tilts: NDArray[np.float64]  # N x 2: roll and pitch in radians, in a frame that is not level

    @classmethod
    def empty(cls) -> "Boxes":
        """Return a set of no boxes."""
        return cls.from_arrays((), ())

    @classmethod
    def from_arrays(
        cls,
        geometry: ArrayLike,
        labels: ArrayLike,
        scores: ArrayLike = 1.0,
        points: ArrayLike = UNCOUNTED,
        tilts: ArrayLike | None = None,
    ) -> "Boxes":
        """Build boxes from array-likes. A single score or point count holds for every box."""
        codes = np.asarray(labels, np.uint8)
        return cls(
            np.asarray(geometry, np.float64).reshape(-1, len(GEOMETRY)),
            codes,
            np.full(len(codes), scores, np.float64),
            np.full(len(codes), points, np.int64),
            (codes >= Label.CAR) & (codes <= Label.TRAILER),
            np.zeros((len(codes), 2)) if tilts is None else np.asarray(tilts, float).reshape(-1, 2),
        )

    @classmethod
    def concatenate(cls, parts: Iterable["Boxes"]) -> "Boxes":
        """All the boxes of several frames, in order."""
        columns = zip(*(part._arrays() for part in (cls.empty(), *parts)), strict=True)
        return cls(*(np.concatenate(column) for column in columns))

    def _arrays(self) -> list[NDArray[Any]]:
        return [getattr(self, field.name) for field in fields(self)]

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Box]:
        return (self[i] for i in range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Boxes):
            return False
        return list(self) == list(other) and np.array_equal(self.tilts, other.tilts)

    @overload
    def __getitem__(self, which: int) -> Box: ...
    @overload
    def __getitem__(self, which: slice | NDArray[Any]) -> "Boxes": ...
    def __getitem__(self, which: int | slice | NDArray[Any]) -> "Box | Boxes":
        if isinstance(which, int | np.integer):
            name = label_name(int(self.labels[which]))
            return Box(name, float(self.scores[which]), *self.geometry[which].tolist())
        if isinstance(which, slice):
            return Boxes(*(array[which] for array in self._arrays()))
        # A mask is read once, and `take` copies rows several times faster than indexing.
        rows = np.arange(len(self))[which]
        return Boxes(*(array.take(rows, axis=0) for array in self._arrays()))

    @property
    def centres(self) -> NDArray[np.float64]:
        """N x 3: x, y and z."""
        return self.geometry[:, :LENGTH]

    @property
    def sizes(self) -> NDArray[np.float64]:
        """N x 3: length, width and height."""
        return self.geometry[:, LENGTH:YAW]

    @property
    def yaws(self) -> NDArray[np.float64]:
        """Each heading, in radians from +x towards +y."""
        return self.geometry[:, YAW]

    @property
    def ranges(self) -> NDArray[np.float64]:
        """Each centre's distance from the origin, seen from above."""
        return np.hypot(*self.centres[:, :2].T)

    @property
    def quaternions(self) -> NDArray[np.float64]:
        """N x 4: each box's whole orientation as x, y, z and w."""
        if np.count_nonzero(self.tilts):
            angles = np.column_stack([self.tilts, self.yaws]).tolist()
            return np.array([euler_to_quaternion(*row) for row in angles])
        # The same numbers for level boxes, several times faster.
        quaternions, halves = np.zeros((len(self), 4)), (self.yaws / 2).tolist()
        quaternions[:, 2] = np.fromiter(map(math.sin, halves), float, len(halves))
        quaternions[:, 3] = np.fromiter(map(math.cos, halves), float, len(halves))
        return quaternions

    def outlines(self) -> NDArray[np.float64]:
        """N x 7 x 2: a line from each centre to its front, and once around the footprint."""
        unit = np.array([(0, 0), (1, 0), (1, 1), (-1, 1), (-1, -1), (1, -1), (1, 0)]) / 2
        ahead, left = (unit * self.sizes[:, None, :2]).transpose(2, 0, 1)
        cos, sin = np.cos(self.yaws[:, None]), np.sin(self.yaws[:, None])
        turned = np.stack([ahead * cos - left * sin, ahead * sin + left * cos], axis=2)
        return turned + self.centres[:, None, :2]

    def transformed(self, transform: Transform) -> "Boxes":
        """The boxes under a 4 x 4 transform, which may also mirror and scale."""
        linear, scale = transform[:3, :3], np.cbrt(np.linalg.det(transform[:3, :3]))
        rotations = linear @ self._rotations()
        if scale < 0:  # a mirrored box is the same box with its left and right exchanged
            rotations[:, :, 1] *= -1
        angles = euler_angles(rotations)
        centres = self.centres @ linear.T + transform[:3, 3]
        geometry = np.column_stack([centres, self.sizes * abs(scale), angles[:, 2]])
        return replace(self, geometry=geometry, tilts=angles[:, :2].round(9) + 0.0)

    def _rotations(self) -> NDArray[np.float64]:
        (sr, sp), (cr, cp) = np.sin(self.tilts.T), np.cos(self.tilts.T)
        sy, cy = np.sin(self.yaws), np.cos(self.yaws)
        rows = [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
            [-sp, cp * sr, cp * cr],
        ]
        return np.array(rows).transpose(2, 0, 1)

    def upright(self) -> "Boxes":
        """The boxes with their yaw alone."""
        return replace(self, tilts=np.zeros_like(self.tilts))

    def rounded(self) -> "Boxes":
        """The boxes at float32's precision, in which all detections are stored."""
        geometry, tilts = (a.astype(np.float32).astype(float) for a in (self.geometry, self.tilts))
        return replace(self, geometry=geometry, tilts=tilts)


@dataclass(frozen=True)
class BoxesAtStamp:
    """The boxes of one cloud, or why there are none: one line of a JSON Lines file."""

    stamp_ns: int
    frame_id: str
    boxes: Boxes
    status: str = "ok"
    points: int | None = None
    pillars: int | None = None
    file: str | None = None
