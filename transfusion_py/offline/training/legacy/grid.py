"""The square grid that the small networks work on. This module needs no PyTorch."""

from dataclasses import dataclass

from transfusion_py.config import Config


@dataclass(frozen=True)
class Grid:
    """A square of pillars around the origin. A cell of the heat map covers two by two of them."""

    pillars: int  # The number of pillars along each side.
    pillar_m: float
    class_names: tuple[str, ...]

    @classmethod
    def from_config(cls, config: Config) -> "Grid":
        """Return the grid that a model's parameters describe."""
        return cls(config.grid_size[0], config.voxel_size[0], config.class_names)

    @property
    def cells(self) -> int:
        """The number of the heat map's cells along each side."""
        return self.pillars // 2

    @property
    def cell_m(self) -> float:
        """The side of a cell, in metres."""
        return 2 * self.pillar_m

    @property
    def edge_m(self) -> float:
        """The minimum x and y of the grid, in metres."""
        return -self.pillars * self.pillar_m / 2
