"""Runs one frame from points to pillars."""

import math
from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from transfusion_py import poses
from transfusion_py.config import Config
from transfusion_py.errors import CloudError
from transfusion_py.poses import Transform
from transfusion_py.preprocess import autoware_compat, densify
from transfusion_py.preprocess.buffers import Buffers
from transfusion_py.preprocess.decode import Decoded, Decoder
from transfusion_py.preprocess.densify import Placed, Stream, Sweep, SweepCache
from transfusion_py.preprocess.pillars import Voxelizer
from transfusion_py.preprocess.prepared import Prepared


class Preprocessor:
    """Turns clouds into the network's inputs. Give each thread its own.

    With `reuse_buffers`, a result's arrays last only until the next call.
    """

    def __init__(self, config: Config | None = None, *, reuse_buffers: bool = False) -> None:
        self.config = config = config or Config()
        self._buffers = Buffers(reuse_buffers)
        self._decode = Decoder(config)
        self._cache = SweepCache(config)
        self._voxelize = Voxelizer(config, self._buffers)
        self._mount = poses.from_euler(*config.mount) if config.mount else None
        if config.autoware_compat:
            autoware_compat.shuffle_table(config.cloud_capacity)

    def __call__(
        self,
        points: Any,
        *,
        sweeps: Iterable[Sweep] = (),
        stream: Stream | None = None,
        sampling_offset: int | None = None,
        model_from_cloud: ArrayLike | None = None,
    ) -> Prepared:
        """Prepare one frame. `model_from_cloud` leads into `model_frame_id`, if that is set."""
        config = self.config
        offset = config.sampling_offset if sampling_offset is None else sampling_offset
        config.check_sampling_offset(offset)
        move = self._mount
        if model_from_cloud is not None:
            move = poses.checked(model_from_cloud, "model_from_cloud")

        way_in, offered = self._place(points, list(sweeps or ()), stream)
        own = offered[0].cloud
        young = densify.young_enough(offered, config.densification_max_age_s)
        used = [_moved(sweep, move) for sweep in densify.fitting(young, config.cloud_capacity)]
        rows = self._buffers.take("rows", (sum(len(s.cloud.rows) for s in used), 5), np.float32)
        densify.gather(used, rows)
        sampled, sampled_count = rows, len(rows)
        if config.autoware_compat and len(rows):
            sampled, sampled_count = autoware_compat.shuffle(rows, config.cloud_capacity, offset)
        pillars = self._voxelize(sampled)

        would_skip = self._autoware_would_skip(pillars.found)
        skipped = would_skip if config.autoware_compat else None
        if not used:
            skipped = "over_capacity"
        elif not (pillars.found and self._voxelize.sees_any(rows[: len(own.rows)])):
            skipped = "no_points"
        counted = [sweep.cloud for sweep in used] or [own]
        stats = {
            "way_in": way_in,
            "sampling_mode": config.sampling_mode,
            "sampling_offset": offset,
            "points_given": sum(cloud.given for cloud in counted),
            "points_dropped": sum(cloud.given - len(cloud.rows) for cloud in counted),
            "points_densified": len(rows),
            "points_lost_in_shuffle": len(rows) - sampled_count,
            "points_out_of_range": pillars.out_of_range,
            "points_beyond_full_pillar": pillars.beyond_full,
            "intensities_changed": sum(cloud.intensities_changed for cloud in counted),
            "pillars_found": pillars.found,
            "pillars_kept": len(pillars.coors),
            "sweeps_used": len(used),
            "sweeps_left_out": len(offered) - len(used),
            "sweeps_over_capacity": len(young) - len(used),
        }
        frame_id = own.frame_id if move is None else config.model_frame_id or poses.BASE_FRAME
        return Prepared(rows, frame_id, own.frame_id, skipped, would_skip, pillars, stats, config)

    def remember(self, points: Any, stream: Stream) -> None:
        """Make a cloud the stream's newest past sweep, without building its pillars."""
        self._place(points, [], stream)

    def forget(self, stream_id: Hashable) -> None:
        """Empty a stream's cache."""
        self._cache.forget(stream_id)

    def _place(
        self, points: Any, sweeps: list[Sweep], stream: Stream | None
    ) -> tuple[str, list[Placed]]:
        """Tell which of the four ways in this is, and list its sweeps, the current one first."""
        if sweeps and stream:
            raise CloudError("Both sweeps and a stream were given. Pass one or the other.")
        if stream and stream.reset:
            self._cache.forget(stream.id)
        if stream:
            return "stream", self._cache.advance(self._one_sweep(points), stream)
        if sweeps:
            own = Placed(self._one_sweep(points), 0.0, None)
            return "sweeps", [own, *map(self._place_given, sweeps)]
        cloud = self._decode(points)
        return "densified" if cloud.has_lag else "single", [Placed(cloud, 0.0, None)]

    def _one_sweep(self, points: Any) -> Decoded:
        cloud = self._decode(points)
        if cloud.has_lag:
            raise CloudError(
                "Points with a time_lag column are densified already. "
                "Pass them without sweeps or a stream, or leave that column out."
            )
        return cloud

    def _place_given(self, sweep: Sweep) -> Placed:
        lag, transform = sweep.time_lag_s, sweep.current_from_sweep
        if not (isinstance(lag, Real) and math.fabs(lag) <= float(np.finfo(np.float32).max)):
            raise CloudError(f"A sweep's time_lag_s is {lag!r}. Give its age in seconds.")
        move = None if transform is None else poses.checked(transform, "current_from_sweep")
        return Placed(self._one_sweep(sweep.points), float(lag), move)

    def _autoware_would_skip(self, pillars: int) -> str | None:
        least, _, most = self.config.voxels_num
        return (
            "too_few_voxels" if pillars < least else "too_many_voxels" if pillars > most else None
        )


def _moved(sweep: Placed, move: Transform | None) -> Placed:
    if move is None:
        return sweep
    return sweep._replace(transform=move if sweep.transform is None else move @ sweep.transform)
