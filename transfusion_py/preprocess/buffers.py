"""Arrays for one frame: new ones, or the last frame's again."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class Buffers:
    """Hands out uninitialised arrays by name. With `reuse`, a name keeps its memory."""

    def __init__(self, reuse: bool) -> None:
        self._reuse = reuse
        self._held: dict[str, NDArray[Any]] = {}

    def take(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An array of this shape."""
        if not self._reuse:
            return np.empty(shape, dtype)
        size = math.prod(shape)
        if name not in self._held or len(self._held[name]) < size:
            self._held[name] = np.empty(size + size // 4, dtype)
        return self._held[name][:size].reshape(shape)
