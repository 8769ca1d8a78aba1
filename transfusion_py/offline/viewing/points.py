"""Colours points by their height above the ground."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py.offline.evaluation.frame_points import Points as Points
from transfusion_py.offline.evaluation.frame_points import load_points as load_points

# From the ground up: metres above it, and red, green, blue.
_SHADES = {0.1: (72, 84, 104), 0.5: (150, 175, 195), 1.8: (235, 235, 225), 4.0: (120, 135, 110)}


def estimate_ground_level(z: NDArray[np.floating[Any]]) -> float:
    """Roughly where the ground is, which is enough for shading."""
    return float(np.percentile(z, 15)) if len(z) else 0.0


def colour_by_height(
    z: NDArray[np.floating[Any]], ground: float | None = None
) -> NDArray[np.uint8]:
    """Greys that are dim on the ground and bright at the height of road users."""
    above = z - (estimate_ground_level(z) if ground is None else ground)
    channels = [
        np.interp(above, list(_SHADES), part) for part in zip(*_SHADES.values(), strict=True)
    ]
    return np.stack(channels, axis=1).astype(np.uint8)
