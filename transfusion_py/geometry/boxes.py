"""Labelled 3D boxes: detections, tracks and ground truth."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Literal, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from transfusion_py.geometry.transforms import Transform, euler_to_quaternion, rotation_to_euler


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


# The kind of each label, named by its commonest one: vehicles, two-wheelers and people.
KINDS = np.array(
    [Label.UNKNOWN, *[Label.CAR] * 4, *[Label.BICYCLE] * 2, Label.PEDESTRIAN], np.uint8
)

GEOMETRY = ("x", "y", "z", "length", "width", "height", "yaw")
X, Y, Z, LENGTH, WIDTH, HEIGHT, YAW = range(len(GEOMETRY))  # column indices, for kernels
UNCOUNTED = -1  # a box's number of points, if they were not counted
NO_ID = -1
VelocityReference = Literal["ground", "sensor"]
Labeller = Literal["model", "person"]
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
    """Return a label's name. Labels that Autoware added later count as UNKNOWN."""
    return Label(label if label < len(Label) else Label.UNKNOWN).name


def id_from_token(token: bytes) -> int:
    """Hash an external id, such as a UUID, into a 53-bit integer, which is exact in JSON."""
    return int.from_bytes(hashlib.blake2b(token, digest_size=8).digest(), "big") >> 11


class _BoxFields(NamedTuple):
    label: str
    score: float
    x: float
    y: float
    z: float
    length: float
    width: float
    height: float
    yaw: float


class Box(_BoxFields):
    """One box: its centre and size in metres, and its heading in radians from +x towards +y.

    A track also has an `id`, and a velocity `vx`, `vy` in m/s along the frame's axes. They are None
    for a detection. They are not part of the tuple, so every box unpacks into the same nine fields.
    Equality, `repr`, `_asdict` and `_replace` keep them.
    """

    id: int | None = None
    vx: float | None = None
    vy: float | None = None

    def __new__(
        cls,
        *fields: Any,
        id: int | None = None,
        vx: float | None = None,
        vy: float | None = None,
        **named: Any,
    ) -> "Box":
        box = super().__new__(cls, *fields, **named)
        vars(box).update({k: v for k, v in (("id", id), ("vx", vx), ("vy", vy)) if v is not None})
        return box

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and vars(self) == getattr(other, "__dict__", {})

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def __repr__(self) -> str:
        return f"Box({', '.join(f'{name}={value!r}' for name, value in self._asdict().items())})"

    def _asdict(self) -> dict[str, Any]:
        return {**super()._asdict(), **vars(self)}

    def _replace(self, **changes: Any) -> "Box":
        return Box(**self._asdict() | changes)


@dataclass(frozen=True, eq=False)
class Boxes:
    """The boxes of one frame, as arrays. Iterating or indexing with an integer gives a `Box`.

    Attributes:
        geometry: N x 7 values in the order of GEOMETRY, in metres and radians.
        labels: Each box's `Label`.
        scores: Each box's confidence.
        points: The number of lidar points on each object, or UNCOUNTED.
        oriented: Whether Autoware's `orientation_availability` is SIGN_UNKNOWN. It follows from the
            label before remapping.
        tilts: N x 2 angles, roll and pitch in radians. They are 0 in a level frame.
        ids: Each object's id, which is the same in every frame, or NO_ID.
        velocities: N x 3 values in m/s along the frame's axes, or NaN if unknown.
        doubtful: Whether the box is a label that may be wrong. Training computes no loss for it.
    """

    geometry: NDArray[np.float64]
    labels: NDArray[np.uint8]
    scores: NDArray[np.float64]
    points: NDArray[np.int64]
    oriented: NDArray[np.bool_]
    tilts: NDArray[np.float64]
    ids: NDArray[np.int64]
    velocities: NDArray[np.float64]
    doubtful: NDArray[np.bool_]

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
        *,
        ids: ArrayLike = NO_ID,
        velocities: ArrayLike = math.nan,
        doubtful: ArrayLike = False,
    ) -> "Boxes":
        """Build boxes from array-likes. A single value in place of a column holds for every box."""
        codes = np.asarray(labels, np.uint8)
        return cls(
            np.asarray(geometry, np.float64).reshape(-1, len(GEOMETRY)),
            codes,
            np.full(len(codes), scores, np.float64),
            np.full(len(codes), points, np.int64),
            (codes >= Label.CAR) & (codes <= Label.TRAILER),
            np.zeros((len(codes), 2)) if tilts is None else np.asarray(tilts, float).reshape(-1, 2),
            np.full(len(codes), ids, np.int64),
            np.full((len(codes), 3), velocities, np.float64),
            np.full(len(codes), doubtful, np.bool_),
        )

    @classmethod
    def concatenate(cls, parts: Iterable["Boxes"]) -> "Boxes":
        """Join the boxes of several frames, in order."""
        columns = zip(*(part._arrays() for part in (cls.empty(), *parts)), strict=True)
        return cls(*(np.concatenate(column) for column in columns))

    def _arrays(self) -> list[NDArray[Any]]:
        return list(vars(self).values())

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Box]:
        return (self[i] for i in range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Boxes):
            return False
        return list(self) == list(other) and all(
            np.array_equal(getattr(self, column), getattr(other, column), equal_nan=True)
            for column in ("tilts", "ids", "velocities", "doubtful")
        )

    @overload
    def __getitem__(self, which: int) -> Box: ...
    @overload
    def __getitem__(self, which: slice | NDArray[Any]) -> "Boxes": ...
    def __getitem__(self, which: int | slice | NDArray[Any]) -> "Box | Boxes":
        if isinstance(which, int | np.integer):
            return self._make_box(which)
        if isinstance(which, slice):
            return Boxes(*(array[which] for array in self._arrays()))
        # A mask is read once, and `take` copies rows several times faster than indexing.
        rows = np.arange(len(self))[which]
        return Boxes(*(array.take(rows, axis=0) for array in self._arrays()))

    def _make_box(self, row: int) -> Box:
        name = label_name(int(self.labels[row]))
        box = Box(name, float(self.scores[row]), *self.geometry[row].tolist())
        if self.ids[row] != NO_ID:
            box.id = int(self.ids[row])
        if not math.isnan(self.velocities[row, 0]):
            box.vx, box.vy = self.velocities[row, :2].tolist()
        return box

    @property
    def has_ids(self) -> bool:
        """Whether any box has an id."""
        return bool((self.ids != NO_ID).any())

    @property
    def centres(self) -> NDArray[np.float64]:
        """The centres as N x 3: x, y and z."""
        return self.geometry[:, :LENGTH]

    @property
    def sizes(self) -> NDArray[np.float64]:
        """The sizes as N x 3: length, width and height."""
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
        """The orientations, with roll and pitch, as N x 4 quaternions: x, y, z and w."""
        if np.count_nonzero(self.tilts):
            angles = np.column_stack([self.tilts, self.yaws]).tolist()
            return np.array([euler_to_quaternion(*row) for row in angles])
        # The same numbers for level boxes, several times faster.
        quaternions, halves = np.zeros((len(self), 4)), (self.yaws / 2).tolist()
        quaternions[:, 2] = np.fromiter(map(math.sin, halves), float, len(halves))
        quaternions[:, 3] = np.fromiter(map(math.cos, halves), float, len(halves))
        return quaternions

    def outlines(self) -> NDArray[np.float64]:
        """Return N x 7 x 2 polylines to draw: from the centre to the front, then the footprint."""
        unit = np.array([(0, 0), (1, 0), (1, 1), (-1, 1), (-1, -1), (1, -1), (1, 0)]) / 2
        ahead, left = (unit * self.sizes[:, None, :2]).transpose(2, 0, 1)
        cos, sin = np.cos(self.yaws[:, None]), np.sin(self.yaws[:, None])
        turned = np.stack([ahead * cos - left * sin, ahead * sin + left * cos], axis=2)
        return turned + self.centres[:, None, :2]

    def transformed(self, transform: Transform) -> "Boxes":
        """Return the boxes under a 4 x 4 transform, which may also mirror and scale.

        Velocities turn with the axes. The motion of the two frames against each other is not added.
        """
        linear, scale = transform[:3, :3], np.cbrt(np.linalg.det(transform[:3, :3]))
        rotations = linear @ self.rotations()
        if scale < 0:  # a mirrored box is the same box with its left and right exchanged
            rotations[:, :, 1] *= -1
        angles = rotation_to_euler(rotations)
        centres = self.centres @ linear.T + transform[:3, 3]
        geometry = np.column_stack([centres, self.sizes * abs(scale), angles[:, 2]])
        tilts, velocities = angles[:, :2].round(9) + 0.0, self.velocities @ linear.T
        return replace(self, geometry=geometry, tilts=tilts, velocities=velocities)

    def rotations(self) -> NDArray[np.float64]:
        """Return N x 3 x 3 matrices, whose columns are each box's axes: ahead, left and up."""
        (sr, sp), (cr, cp) = np.sin(self.tilts.T), np.cos(self.tilts.T)
        sy, cy = np.sin(self.yaws), np.cos(self.yaws)
        rows = [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
            [-sp, cp * sr, cp * cr],
        ]
        return np.array(rows).transpose(2, 0, 1)

    def upright(self) -> "Boxes":
        """Return the boxes without roll and pitch."""
        return replace(self, tilts=np.zeros_like(self.tilts))

    def rounded(self) -> "Boxes":
        """Return the boxes at float32's precision, in which all detections are stored."""
        geometry, tilts, velocities = (
            column.astype(np.float32).astype(float)
            for column in (self.geometry, self.tilts, self.velocities)
        )
        return replace(self, geometry=geometry, tilts=tilts, velocities=velocities)


@dataclass(frozen=True, eq=False)
class TrackedBoxes:
    """One frame's tracks with their uncertainties: all that a message of tracks holds.

    The covariances are along each box's own axes, ahead and left, so they hold in any frame.
    """

    frame_id: str
    boxes: Boxes  # with ids and velocities
    position_covariances: NDArray[np.float64]  # N x 2 x 2, in m²
    velocity_covariances: NDArray[np.float64]  # N x 2 x 2, in (m/s)²
    yaw_variances: NDArray[np.float64]  # in rad²
    yaw_rates: NDArray[np.float64]  # in rad/s
    stationary: NDArray[np.bool_]  # known to stand still on the ground


@dataclass(frozen=True)
class BoxesAtStamp:
    """The boxes of one cloud, or why there are none: one line of a JSON Lines file.

    Attributes:
        stamp_ns: The cloud's stamp in nanoseconds.
        frame_id: The frame that the boxes are in.
        boxes: The detections or labels. With tracking on, these are still the detections.
        status: "ok", or the reason why the frame was skipped.
        points: The number of points in the densified cloud, if known.
        pillars: The number of pillars, if known.
        file: The cloud's file, if it came from one.
        tracks: The tracks, or None if tracking is off.
        velocity_relative_to: Whether velocities are relative to the ground or to the sensor.
        labelled_by: Whether a model or a person made the boxes, or None if that was not stored.
        published_tracks: The tracks as the node publishes them, in the world frame.
        world_from_cloud: The cloud's 4 x 4 pose in the world, or None if it had none.
        obstacles: The points that stand above the ground, or None if they were not looked for.
    """

    stamp_ns: int
    frame_id: str
    boxes: Boxes
    status: str = "ok"
    points: int | None = None
    pillars: int | None = None
    file: str | None = None
    tracks: Boxes | None = None
    velocity_relative_to: VelocityReference = "ground"
    labelled_by: Labeller | None = None
    published_tracks: TrackedBoxes | None = None
    world_from_cloud: Transform | None = field(default=None, compare=False, repr=False)
    obstacles: NDArray[np.void] | None = field(default=None, compare=False, repr=False)
