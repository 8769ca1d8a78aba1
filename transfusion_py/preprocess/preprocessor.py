"""Runs one frame from points to pillars."""

from collections.abc import Hashable, Iterable
from typing import Any

from numpy.typing import ArrayLike

from transfusion_py.config import Config
from transfusion_py.geometry.frames import Frames
from transfusion_py.preprocess import densify, frame_stats
from transfusion_py.preprocess.densify import DensifiedCloud, Stream, Sweep
from transfusion_py.preprocess.pillar_builder import PillarBuilder
from transfusion_py.preprocess.result import PreprocessResult
from transfusion_py.preprocess.sweep_collector import Intake


class Preprocessor:
    """Turns clouds into the network's inputs. Give each thread its own.

    With `reuse_buffers`, a result's arrays last only until the next call, and some are read-only.
    """

    def __init__(self, config: Config | None = None, *, reuse_buffers: bool = False) -> None:
        self.config = config or Config()
        self.frames = Frames(self.config)
        self._reuse = reuse_buffers
        self._take_in = Intake(self.config, self.frames, reuse_buffers)
        self._build_pillars = PillarBuilder(self.config, reuse_buffers)

    def __call__(
        self,
        points: Any,
        *,
        sweeps: Iterable[Sweep] = (),
        stream: Stream | None = None,
        sampling_offset: int | None = None,
        model_from_cloud: ArrayLike | None = None,
    ) -> PreprocessResult:
        """Prepare one frame. `model_from_cloud` leads into `model_frame_id`, if that is set."""
        config = self.config
        offset = config.sampling_offset if sampling_offset is None else sampling_offset
        config.check_sampling_offset(offset)

        offer = self._take_in(points, list(sweeps or ()), stream, model_from_cloud)
        young = densify.young_enough(offer.sweeps, config.densification_max_age_s)
        used = [
            s.transformed(offer.network_from_cloud)
            for s in densify.fitting(young, config.cloud_capacity)
        ]
        densified = self._densified(used, is_cached=stream is not None)
        pillars = self._build_pillars(densified, offset)

        cloud_frame = self.frames.cloud_frame(offer.sweeps[0].cloud.frame_id)
        return PreprocessResult(
            cloud_frame if offer.network_from_cloud is None else self.frames.base_frame,
            cloud_frame,
            frame_stats.skip_of(densified, pillars, config),
            densified,
            pillars,
            frame_stats.statistics(
                offer, len(young), densified, pillars, config.sampling_mode, offset
            ),
            config,
        )

    def remember(
        self, points: Any, stream: Stream, model_from_cloud: ArrayLike | None = None
    ) -> None:
        """Make a cloud the stream's newest past sweep, without building its pillars."""
        self._take_in(points, [], stream, model_from_cloud)

    def forget(self, stream_id: Hashable) -> None:
        """Empty a stream's cache."""
        self._take_in.forget(stream_id)

    def _densified(self, sweeps: list[densify.PosedSweep], is_cached: bool) -> DensifiedCloud:
        """The cache keeps a stream's rows, so a result may share them only if it is read-only."""
        if is_cached:
            return DensifiedCloud(sweeps, in_place=self._reuse, read_only=self._reuse)
        return DensifiedCloud(sweeps, in_place=True)
