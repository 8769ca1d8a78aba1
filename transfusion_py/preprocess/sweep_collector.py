"""The four ways in: a cloud alone, one that is densified already, given sweeps, or a stream."""

import math
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from transfusion_py.config import Config
from transfusion_py.errors import CloudError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.frames import Frames
from transfusion_py.geometry.transforms import Transform
from transfusion_py.preprocess.crop import cropped
from transfusion_py.preprocess.decode import CloudDecoder, DecodedCloud
from transfusion_py.preprocess.densify import PosedSweep, Stream, Sweep, SweepCache
from transfusion_py.preprocess.recycling import BufferPool


class Offer(NamedTuple):
    """The sweeps that one call brings."""

    way_in: str
    sweeps: list[PosedSweep]  # in the cloud's frame, the current one first
    network_from_cloud: Transform | None


class Intake:
    """Decodes what a caller brings, and remembers the sweeps of streams."""

    def __init__(self, config: Config, frames: Frames, reuse_buffers: bool) -> None:
        self._config, self._frames = config, frames
        self._decode = CloudDecoder(config)
        self._cache = SweepCache(config)
        self._recycler = BufferPool(reuse_buffers)

    def __call__(
        self,
        points: Any,
        sweeps: Sequence[Sweep],
        stream: Stream | None,
        model_from_cloud: ArrayLike | None,
    ) -> Offer:
        if sweeps and stream:
            raise CloudError("Both sweeps and a stream were given. Pass one or the other.")
        if stream and stream.reset:
            self.forget(stream.id)
        past = self._past(stream)
        cloud = self._decode(points, self._recycler.room_for(past), self._recycler.spare)
        if sweeps or stream:
            _check_is_one_sweep(cloud)
        if model_from_cloud is None:
            self._frames.look_at(cloud.rows)
        move = self._frames.network_from_cloud(model_from_cloud)
        cloud = self._cropped(cloud, move)

        if stream:
            way_in, placed = "stream", self._cache.advance(cloud, stream, move)
        elif sweeps:
            given = [self._place(sweep, move) for sweep in sweeps]
            way_in, placed = "sweeps", [PosedSweep(cloud, 0.0, None), *given]
        else:
            way_in, placed = (
                "densified" if cloud.has_lag else "single",
                [PosedSweep(cloud, 0.0, None)],
            )
        self._recycler.release([cloud, *past], still_needed=self._past(stream))
        return Offer(way_in, placed, move)

    def forget(self, stream_id: Hashable) -> None:
        """Empty a stream's cache."""
        self._cache.forget(stream_id)

    def _past(self, stream: Stream | None) -> list[DecodedCloud]:
        return self._cache.past(stream.id) if stream else []

    def _cropped(self, cloud: DecodedCloud, move: Transform | None) -> DecodedCloud:
        return cropped(cloud, self._config.ego_crop, move) if self._config.ego_crop else cloud

    def _place(self, sweep: Sweep, move: Transform | None) -> PosedSweep:
        lag, transform = sweep.time_lag_s, sweep.current_from_sweep
        if not (isinstance(lag, Real) and math.fabs(lag) <= float(np.finfo(np.float32).max)):
            raise CloudError(f"A sweep's time_lag_s is {lag!r}. Give its age in seconds.")
        if transform is not None:
            transform = transforms.check_transform(transform, "current_from_sweep")
        cloud = self._decode(sweep.points)
        _check_is_one_sweep(cloud)
        return PosedSweep(self._cropped(cloud, move), float(lag), transform)


def _check_is_one_sweep(cloud: DecodedCloud) -> None:
    if cloud.has_lag:
        raise CloudError(
            "Points with a time_lag column are densified already. "
            "Pass them without sweeps or a stream (densification_num_past_frames 0), or drop it."
        )
