"""Runs one frame from points to pillars."""

import math
from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from transfusion_py.config import Config
from transfusion_py.errors import CloudError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.transforms import Transform
from transfusion_py.preprocess import autoware_compat, densify
from transfusion_py.preprocess.cuda.start import start_voxelizer
from transfusion_py.preprocess.decode import Decoded, Decoder, Rows
from transfusion_py.preprocess.densify import Placed, Stream, Sweep, SweepCache
from transfusion_py.preprocess.pillars import Pillars, Voxelizer
from transfusion_py.preprocess.prepared import Prepared


class Preprocessor:
    """Turns clouds into the network's inputs. Give each thread its own.

    With `reuse_buffers`, a result's arrays last only until the next call, and some are read-only.
    """

    def __init__(self, config: Config | None = None, *, reuse_buffers: bool = False) -> None:
        self.config = config = config or Config()
        self._reuse = reuse_buffers
        self._decode = Decoder(config)
        self._cache = SweepCache(config)
        self._voxelize = Voxelizer(config, reuse_buffers)
        self._on_device = (
            start_voxelizer(config, reuse_buffers) if config.preprocess_device == "cuda" else None
        )
        self._spare: Rows | None = None  # storage that no cache needs any more
        self._mount = transforms.from_euler(*config.mount) if config.mount else None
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
            move = transforms.checked(model_from_cloud, "model_from_cloud")

        way_in, offered = self._place(points, list(sweeps or ()), stream)
        own = offered[0].cloud
        young = densify.young_enough(offered, config.densification_max_age_s)
        used = [_moved(sweep, move) for sweep in densify.fitting(young, config.cloud_capacity)]
        # In a stream the cache keeps the cloud's rows, so a result may share them only read-only.
        rows = _Densified(used, shared=way_in == "stream", reuse=self._reuse)
        pillars, lost = self._pillars(rows, offset)

        would_skip = self._autoware_would_skip(pillars.found)
        skipped = would_skip if config.autoware_compat else None
        if not used:
            skipped = "over_capacity"
        elif not (pillars.found and self._sees_own_sweep(rows)):
            skipped = "no_points"
        counted = [sweep.cloud for sweep in used] or [own]
        stats = {
            "way_in": way_in,
            "sampling_mode": config.sampling_mode,
            "sampling_offset": offset,
            "points_given": sum(cloud.given for cloud in counted),
            "points_dropped": sum(cloud.given - len(cloud.rows) for cloud in counted),
            "points_densified": rows.count,
            "points_lost_in_shuffle": lost,
            "points_out_of_range": pillars.out_of_range,
            "points_beyond_full_pillar": pillars.beyond_full,
            "intensities_changed": sum(cloud.intensities_changed for cloud in counted),
            "pillars_found": pillars.found,
            "pillars_kept": pillars.kept,
            "sweeps_used": len(used),
            "sweeps_left_out": len(offered) - len(used),
            "sweeps_over_capacity": len(young) - len(used),
        }
        frame_id = own.frame_id if move is None else config.model_frame_id or transforms.BASE_FRAME
        return Prepared(frame_id, own.frame_id, skipped, would_skip, rows, pillars, stats, config)

    def remember(self, points: Any, stream: Stream) -> None:
        """Make a cloud the stream's newest past sweep, without building its pillars."""
        self._place(points, [], stream)

    def forget(self, stream_id: Hashable) -> None:
        """Empty a stream's cache."""
        self._cache.forget(stream_id)

    def _pillars(self, rows: "_Densified", offset: int) -> tuple[Pillars, int]:
        """The pillars, and how many points Autoware's shuffle lost on the way."""
        if self.config.autoware_compat and rows.count:
            drawn, real = autoware_compat.shuffle(rows(), self.config.cloud_capacity, offset)
            if self._on_device:
                return self._on_device([Placed(Decoded.of(drawn), 0.0, None)]), rows.count - real
            return self._voxelize(drawn), rows.count - real
        return self._on_device(rows.sweeps) if self._on_device else self._voxelize(rows()), 0

    def _sees_own_sweep(self, rows: "_Densified") -> bool:
        own = rows.sweeps[0]
        moved = own.cloud.rows if own.transform is None else rows()[: len(own.cloud.rows)]
        return self._voxelize.sees_any(moved)

    def _place(
        self, points: Any, sweeps: list[Sweep], stream: Stream | None
    ) -> tuple[str, list[Placed]]:
        """Tell which of the four ways in this is, and list its sweeps, the current one first."""
        if sweeps and stream:
            raise CloudError("Both sweeps and a stream were given. Pass one or the other.")
        if stream and stream.reset:
            self._cache.forget(stream.id)
        past = self._cache.past(stream.id) if stream else []
        room = len(past[0].rows) if past and self._reuse else 0
        cloud = self._decode(points, room, self._spare)
        placed = [Placed(_one_sweep(cloud) if sweeps or stream else cloud, 0.0, None)]
        if stream:
            placed = self._cache.advance(cloud, stream)
        if self._reuse:  # new memory costs a page fault for every 200 points
            still_cached = self._cache.past(stream.id) if stream else []
            self._spare = next((c.storage for c in (cloud, *past) if c not in still_cached), None)
        way_in = (
            "stream"
            if stream
            else "sweeps"
            if sweeps
            else "densified"
            if cloud.has_lag
            else "single"
        )
        return way_in, [*placed, *map(self._place_given, sweeps)]

    def _place_given(self, sweep: Sweep) -> Placed:
        lag, transform = sweep.time_lag_s, sweep.current_from_sweep
        if not (isinstance(lag, Real) and math.fabs(lag) <= float(np.finfo(np.float32).max)):
            raise CloudError(f"A sweep's time_lag_s is {lag!r}. Give its age in seconds.")
        move = None if transform is None else transforms.checked(transform, "current_from_sweep")
        return Placed(_one_sweep(self._decode(sweep.points)), float(lag), move)

    def _autoware_would_skip(self, pillars: int) -> str | None:
        least, _, most = self.config.voxels_num
        return (
            "too_few_voxels" if pillars < least else "too_many_voxels" if pillars > most else None
        )


class _Densified:
    """The densified rows, gathered at first need, which with the GPU kernels may never come."""

    def __init__(self, sweeps: list[Placed], shared: bool, reuse: bool) -> None:
        self.sweeps, self.count = sweeps, sum(len(sweep.cloud.rows) for sweep in sweeps)
        self._in_place, self._read_only = reuse or not shared, reuse and shared
        self._rows: Rows | None = None

    def __call__(self) -> Rows:
        if self._rows is None:
            self._rows = densify.gather(self.sweeps, self._in_place)
            self._rows.flags.writeable = not self._read_only
        return self._rows


def _one_sweep(cloud: Decoded) -> Decoded:
    if cloud.has_lag:
        raise CloudError(
            "Points with a time_lag column are densified already. "
            "Pass them without sweeps or a stream (densification_num_past_frames 0), or drop it."
        )
    return cloud


def _moved(sweep: Placed, move: Transform | None) -> Placed:
    if move is None:
        return sweep
    return sweep._replace(transform=move if sweep.transform is None else move @ sweep.transform)
