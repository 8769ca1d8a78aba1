"""The square grid that the built-in network works on. Needs no PyTorch."""

from dataclasses import dataclass

from transfusion_py.config import Config


@dataclass(frozen=True)
class Grid:
    """Pillars around the origin. A cell of the heat map covers two by two of them."""

    pillars: int  # along each side
    pillar_m: float
    class_names: tuple[str, ...]

    @classmethod
    def from_config(cls, config: Config) -> "Grid":
        """The grid of a model's parameters."""
        return cls(config.grid_size[0], config.voxel_size[0], config.class_names)

    @property
    def cells(self) -> int:
        """The heat map's cells along each side."""
        return self.pillars // 2

    @property
    def cell_m(self) -> float:
        """A cell's side."""
        return 2 * self.pillar_m

    @property
    def edge_m(self) -> float:
        """The least x and y."""
        return -self.pillars * self.pillar_m / 2
