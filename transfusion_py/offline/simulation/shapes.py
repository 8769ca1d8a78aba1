"""Shapes: the prisms, ellipsoids and cylinders from which each simulated object is built."""

import math
import struct
from array import array
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from transfusion_py.geometry.boxes import Label

PRISM, ELLIPSOID, CYLINDER = range(3)

# A solid is one prism, ellipsoid or cylinder. It is stored as a row with the columns below, and its
# lengths are in the frame of its shape. `Shape.add_prism` explains LEAN, CORNER, TURN and the taper
# (FRONT, BACK, SIDE), and `Surface` explains OPACITY to REFLECTIVITY. SWING and PIVOT animate an arm
# or a leg: at full stride, the solid leans by SWING about the height PIVOT.
KIND, X, Y, Z, HALF_X, HALF_Y, HALF_Z, LEAN, FRONT, BACK, SIDE, CORNER = range(12)
TURN, OPACITY, DARKNESS, DEPTH, REFLECTIVITY, SWING, PIVOT = range(12, 19)
COLUMNS = 19

Span = tuple[float, float]
Point = tuple[float, float, float]

BURIED = -1.5  # the bottom z of long objects: below the ground, so that a slope leaves no gap
_NO_CUTS = (0.0, 0.0, 0.0, 0.0)
_ROW = struct.Struct(f"{COLUMNS}d")


class Surface(NamedTuple):
    """How the surface of a solid reflects a lidar's rays."""

    opacity: float = 1.0  # the share of rays that it stops; the rest pass through
    darkness: float = 0.0  # the share of stopped rays that give no return, at 30 m and beyond
    depth: float = 0.0  # how far a ray may enter before it stops (m), as in foliage
    reflectivity: float = 30.0


MATT = Surface()


def make_span(centre: float, size: float) -> Span:
    """Return the interval of this size around a centre."""
    return centre - size / 2, centre + size / 2


@dataclass
class Shape:
    """One object's solids, with its label and the size of its box.

    The object stands on the ground at the origin, and faces +x.
    """

    length: float
    width: float
    height: float = 0.0
    label: Label = Label.UNKNOWN  # UNKNOWN is scenery, and gets no box
    # The rows of all solids in one flat array, which costs the garbage collector less than lists.
    solids: "array[float]" = field(default_factory=lambda: array("d"))
    # The length and width of the body alone. Set it if other objects may overlap the rest of the box.
    core: Span | None = None

    @property
    def solid_count(self) -> int:
        """The number of solids."""
        return len(self.solids) // COLUMNS

    @property
    def footprint(self) -> Span:
        """The length and width of the area that other objects must not overlap."""
        return self.core or (self.length, self.width)

    def stretch(self, across: float, up: float) -> "Shape":
        """Scale the solids and the box, horizontally and vertically. Return the shape itself."""
        table = np.frombuffer(self.solids).reshape(-1, COLUMNS)
        table[:, X:TURN] *= (across, across, up) * 2 + (across,) * 5
        table[:, PIVOT] *= up
        self.length, self.width = self.length * across, self.width * across
        self.height *= up
        self.core = self.core and (self.core[0] * across, self.core[1] * across)
        return self

    def fade(self, share: float) -> None:
        """Let the solids so far stop only this share of the rays that they did."""
        np.frombuffer(self.solids)[OPACITY::COLUMNS] *= share

    def make_limb(self, first_solid: int, swing: float, pivot: float) -> None:
        """Turn solid number `first_solid` and all later ones into an arm or a leg.

        When the object walks, they lean by up to `swing` about the height `pivot`.
        """
        for start in range(first_solid * COLUMNS, len(self.solids), COLUMNS):
            self.solids[start + SWING], self.solids[start + PIVOT] = swing, pivot

    def add_prism(
        self,
        x: Span,
        y: Span,
        z: Span,
        surface: Surface = MATT,
        *,
        lean: float = 0.0,
        taper: tuple[float, float, float] = (0.0, 0.0, 0.0),
        corner: float = 0.0,
        turn: float = 0.0,
    ) -> None:
        """Add a box that spans the intervals `x`, `y` and `z`.

        Args:
            x: The interval along the object, in metres.
            y: The interval across the object.
            z: The interval of height.
            surface: How the box reflects rays.
            lean: How far the top is shifted along +x from the bottom.
            taper: How far the top is narrowed at the front, at the back and on each side.
            corner: How much is cut off each of the four vertical edges.
            turn: The yaw about the box's own centre, in radians. It is applied last.
        """
        self._add(PRISM, (x, y, z), surface, lean, (*taper, corner), turn)

    def add_ellipsoid(
        self, x: Span, y: Span, z: Span, surface: Surface = MATT, *, turn: float = 0.0
    ) -> None:
        """Add the ellipsoid that fills this box."""
        self._add(ELLIPSOID, (x, y, z), surface, 0.0, _NO_CUTS, turn)

    def add_lump(self, centre: Point, width: float, height: float, surface: Surface = MATT) -> None:
        """Add an ellipsoid that is round from above."""
        x, y, z = centre
        self.add_ellipsoid(make_span(x, width), make_span(y, width), make_span(z, height), surface)

    def add_cylinder(
        self, x: Span, y: Span, z: Span, surface: Surface = MATT, *, lean: float = 0.0
    ) -> None:
        """Add the upright cylinder that fills this box."""
        self._add(CYLINDER, (x, y, z), surface, lean, _NO_CUTS, 0.0)

    def add_post(
        self, diameter: float, z: Span, surface: Surface = MATT, at: Span = (0.0, 0.0)
    ) -> None:
        """Add a round, upright cylinder whose axis is at the x and y of `at`."""
        self.add_cylinder(make_span(at[0], diameter), make_span(at[1], diameter), z, surface)

    def add_rod(self, start: Point, end: Point, diameter: float, surface: Surface = MATT) -> None:
        """Add a limb, a branch or a tube between two points."""
        if start[2] > end[2]:
            start, end = end, start
        ahead, left, rise = end[0] - start[0], end[1] - start[1], end[2] - start[2]
        x, y, z = start[0] + ahead / 2, start[1] + left / 2, start[2] + rise / 2
        reach, turn = math.hypot(ahead, left), math.atan2(left, ahead)
        if rise < 0.35 * reach + 0.01:
            spans = (
                make_span(x, reach + diameter),
                make_span(y, diameter),
                make_span(z, diameter + rise / 2),
            )
            self._add(ELLIPSOID, spans, surface, 0.0, _NO_CUTS, turn)
        else:
            # The horizontal cross-section of a slanted rod is longer than its diameter.
            cut = diameter * math.hypot(reach, rise) / rise
            spans = make_span(x, cut), make_span(y, diameter), (start[2], end[2])
            self._add(CYLINDER, spans, surface, reach, _NO_CUTS, turn)

    def _add(
        self,
        kind: int,
        spans: tuple[Span, Span, Span],
        surface: Surface,
        lean: float,
        cuts: tuple[float, ...],
        turn: float,
    ) -> None:
        (x0, x1), (y0, y1), (z0, z1) = spans
        centre = (kind, (x0 + x1) / 2, (y0 + y1) / 2, (z0 + z1) / 2)
        halves = (abs(x1 - x0) / 2 + 1e-3, abs(y1 - y0) / 2 + 1e-3, abs(z1 - z0) / 2 + 1e-3, lean)
        self.solids.frombytes(_ROW.pack(*centre, *halves, *cuts, turn, *surface, 0.0, 0.0))
