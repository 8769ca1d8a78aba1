"""The solids from which everything on a street is put together."""

from dataclasses import dataclass, field
from typing import NamedTuple

from transfusion_py.geometry.boxes import Label

PRISM, ELLIPSOID, CYLINDER = range(3)

# The columns of a solid's row. Lengths are in the frame of the thing that it belongs to.
KIND, X, Y, Z, HALF_X, HALF_Y, HALF_Z, LEAN, FRONT, BACK, SIDE, CORNER = range(12)
OPACITY, DARKNESS, DEPTH, REFLECTIVITY = range(12, 16)

Span = tuple[float, float]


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
    ) -> None:
        """Add a box.

        Its top lies `lean` ahead of its bottom, and is drawn in by `taper` at the front, the back
        and each side. Its four upright edges are cut off by `corner`.
        """
        self._add(PRISM, x, y, z, lean, (*taper, corner), surface)

    def ellipsoid(self, x: Span, y: Span, z: Span, surface: Surface = MATT) -> None:
        """Add the ellipsoid that fills this box."""
        self._add(ELLIPSOID, x, y, z, 0.0, (0.0,) * 4, surface)

    def cylinder(
        self, x: Span, y: Span, z: Span, surface: Surface = MATT, *, lean: float = 0.0
    ) -> None:
        """Add the upright cylinder that fills this box."""
        self._add(CYLINDER, x, y, z, lean, (0.0,) * 4, surface)

    def _add(
        self, kind: int, x: Span, y: Span, z: Span, lean: float, cuts: tuple[float, ...], s: Surface
    ) -> None:
        centre = (x[0] + x[1]) / 2, (y[0] + y[1]) / 2, (z[0] + z[1]) / 2
        halves = (
            abs(x[1] - x[0]) / 2 + 1e-3,
            abs(y[1] - y[0]) / 2 + 1e-3,
            abs(z[1] - z[0]) / 2 + 1e-3,
        )
        self.solids.append((kind, *centre, *halves, lean, *cuts, *s))
