"""Boxes, transforms, overlap and the ground, and the names of the package's kinds of arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Points = NDArray[Any]  # a row for each point, which begins with x, y and z in metres
Floats = NDArray[np.float32]
Values = NDArray[np.float64]
Indices = NDArray[np.signedinteger[Any]]
