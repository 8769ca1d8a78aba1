"""Colours points by their height above the ground."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Red, green and blue, by the metres above the ground.
HEIGHT_COLOURS = {
    0.1: (72, 84, 104),
    0.5: (150, 175, 195),
    1.8: (235, 235, 225),
    4.0: (120, 135, 110),
}


def estimate_ground_level(z: NDArray[np.floating[Any]]) -> float:
    """Return a rough height of the ground from the points' z. It is good enough for colouring."""
    return float(np.percentile(z, 15)) if len(z) else 0.0


def colour_by_height(
    z: NDArray[np.floating[Any]], ground: float | None = None
) -> NDArray[np.uint8]:
    """Return N x 3 greys, which are dim on the ground and bright at the height of road users."""
    above = z - (estimate_ground_level(z) if ground is None else ground)
    channels = [
        np.interp(above, list(HEIGHT_COLOURS), part)
        for part in zip(*HEIGHT_COLOURS.values(), strict=True)
    ]
    return np.stack(channels, axis=1).astype(np.uint8)
