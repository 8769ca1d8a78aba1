"""The result of pre-processing one frame."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry.frames import CloudFrames
from transfusion_py.preprocess.decode import Rows
from transfusion_py.preprocess.densify import DensifiedCloud
from transfusion_py.preprocess.features import canvas_index, compute_slot_features
from transfusion_py.preprocess.frame_stats import FrameStats, SkipReason, find_autoware_skip_reason
from transfusion_py.preprocess.pillars import Pillars


@dataclass(frozen=True, eq=False)
class PreprocessResult:
    """The network's inputs for one frame. If `skipped` is set, do not run the network on them."""

    frames: CloudFrames = field(repr=False)
    skip: SkipReason | None
    _densified: DensifiedCloud = field(repr=False)
    _pillars: Pillars = field(repr=False)
    _stats: FrameStats
    _config: Config = field(repr=False)

    @property
    def frame_id(self) -> str:
        """The frame of `points` and of the pillars."""
        return self.frames.network_frame_id

    @property
    def skipped(self) -> str | None:
        """The reason not to run the network, if there is one."""
        return self.skip.reason if self.skip else None

    @property
    def autoware_would_skip(self) -> str | None:
        """The reason why Autoware's C++ node would skip this frame, or None."""
        return find_autoware_skip_reason(self._pillars, self._config)

    @property
    def points(self) -> Rows:
        """The points of the current and the past sweeps, as rows of x, y, z, intensity and time lag."""
        return self._densified.finite_rows

    @property
    def num_pillars(self) -> int:
        """The number of pillars in the tensors."""
        return self._pillars.kept

    @property
    def device_inputs(self) -> dict[str, Any] | None:
        """The three input tensors on the GPU, or None unless `preprocess_device` is `cuda`."""
        return self._pillars.device_tensors

    def onnx_inputs(self) -> dict[str, NDArray[Any]]:
        """Return the network's three input tensors by name."""
        return dict(self._pillars.tensors)

    def stats(self) -> FrameStats:
        """Return the counts of the points, pillars and sweeps that were used and left out."""
        return self._stats.copy()

    @cached_property
    def features(self) -> NDArray[np.float32]:
        """The PointPillars features of each point, as 65,536 pillars x 20 points x 11 values.

        The values are the offset from the pillar's centre (3), the intensity, the time lag, the
        offset from the mean of the pillar's points (3), and the offset from the centre again (3).
        Unused points and pillars are 0.
        """
        return compute_slot_features(self._pillars, self._config)

    @cached_property
    def canvas_index(self) -> NDArray[np.uint32]:
        """The index of the pillar in each grid cell, or 65,536 for an empty cell.

        The array is flat: the cell in column x and row y is at `y * width + x`.
        """
        return canvas_index(self._pillars, self._config)
