"""The solids from which everything on a street is put together."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from transfusion_py.geometry.boxes import Label

PRISM, ELLIPSOID, CYLINDER = range(3)

# The columns of a solid's row. Lengths are in the frame of the thing that it belongs to.
KIND, X, Y, Z, HALF_X, HALF_Y, HALF_Z, LEAN, FRONT, BACK, SIDE, CORNER = range(12)
TURN, OPACITY, DARKNESS, DEPTH, REFLECTIVITY = range(12, 17)

Span = tuple[float, float]
Point = tuple[float, float, float]

BURIED = -1.5  # long things reach below the ground, so that no slope opens a gap under them
_NO_CUTS = (0.0, 0.0, 0.0, 0.0)


class Surface(NamedTuple):
    """How a solid answers a ray."""

    opacity: float = 1.0  # the share of rays that it stops; the rest fly on
    darkness: float = 0.0  # the share of those that bring nothing back, at 30 m and beyond
    depth: float = 0.0  # how far a ray may enter before it stops (m), as in foliage
    reflectivity: float = 30.0


MATT = Surface()


def around(centre: float, size: float) -> Span:
    """The span of this size about a centre."""
    return centre - size / 2, centre + size / 2


@dataclass
class Thing:
    """Solids that stand and move together, on the ground at the origin, facing +x."""

    length: float
    width: float
    height: float = 0.0
    label: Label = Label.UNKNOWN  # UNKNOWN is scenery, and gets no box
    solids: list[tuple[float, ...]] = field(default_factory=list)

    def prism(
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
        """Add a box.

        Its top lies `lean` ahead of its bottom, and is drawn in by `taper` at the front, the back
        and each side. Its four upright edges are cut off by `corner`. Then it is turned about its
        own centre by `turn` radians.
        """
        self._add(PRISM, (x, y, z), surface, lean, (*taper, corner), turn)

    def ellipsoid(
        self, x: Span, y: Span, z: Span, surface: Surface = MATT, *, turn: float = 0.0
    ) -> None:
        """Add the ellipsoid that fills this box."""
        self._add(ELLIPSOID, (x, y, z), surface, 0.0, _NO_CUTS, turn)

    def cylinder(
        self, x: Span, y: Span, z: Span, surface: Surface = MATT, *, lean: float = 0.0
    ) -> None:
        """Add the upright cylinder that fills this box."""
        self._add(CYLINDER, (x, y, z), surface, lean, _NO_CUTS, 0.0)

    def post(
        self, diameter: float, z: Span, surface: Surface = MATT, at: Span = (0.0, 0.0)
    ) -> None:
        """Add a round, upright cylinder."""
        self.cylinder(around(at[0], diameter), around(at[1], diameter), z, surface)

    def rod(self, start: Point, end: Point, diameter: float, surface: Surface = MATT) -> None:
        """Add a limb, a branch or a tube between two points."""
        if start[2] > end[2]:
            start, end = end, start
        ahead, left, rise = (b - a for a, b in zip(start, end, strict=True))
        x, y, z = ((a + b) / 2 for a, b in zip(start, end, strict=True))
        reach, turn = math.hypot(ahead, left), math.atan2(left, ahead)
        if rise < 0.35 * reach + 0.01:
            spans = around(x, reach + diameter), around(y, diameter), around(z, diameter + rise / 2)
            self._add(ELLIPSOID, spans, surface, 0.0, _NO_CUTS, turn)
        else:
            # A level cut through a slanting rod is longer than the rod is thick.
            cut = diameter * math.hypot(reach, rise) / rise
            spans = around(x, cut), around(y, diameter), (start[2], end[2])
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
        x, y, z = spans
        centre = (x[0] + x[1]) / 2, (y[0] + y[1]) / 2, (z[0] + z[1]) / 2
        halves = (
            abs(x[1] - x[0]) / 2 + 1e-3,
            abs(y[1] - y[0]) / 2 + 1e-3,
            abs(z[1] - z[0]) / 2 + 1e-3,
        )
        self.solids.append((kind, *centre, *halves, lean, *cuts, turn, *surface))
