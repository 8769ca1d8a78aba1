"""Loads the points that the detector saw in each pair of frames, in the tf frame of its boxes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import PoseError
from transfusion_py.geometry import transforms
from transfusion_py.offline.evaluation.pairing import Pair
from transfusion_py.offline.recordings.frame_matcher import FrameMatcher
from transfusion_py.offline.recordings.source import ReadOptions, RecordedCloud
from transfusion_py.offline.replay.frames import Replay
from transfusion_py.offline.replay.stored_boxes import choose_config, open_clouds

Points = NDArray[np.float32]


class _PairedClouds:
    """Selects each cloud that is nearer to a pair than any before it. `index` is that pair's."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self._frames, self.index = [pair.first for pair in pairs], 0

    def select(self, clouds: Iterator[RecordedCloud]) -> Iterator[tuple[RecordedCloud, bool]]:
        """Yield each cloud up to the last that has a pair, and whether it is selected."""
        find_frame, gaps_ns = FrameMatcher(self._frames), dict[int, int]()
        for cloud in clouds:
            if (i := find_frame(cloud.stamp_ns, cloud.file)) is not None:
                gap_ns = abs(self._frames[i].stamp_ns - cloud.stamp_ns)
                gaps_ns[i], self.index = min(gap_ns, gaps_ns.get(i, gap_ns)), i
                yield cloud, gap_ns == gaps_ns[i]
            elif len(gaps_ns) == len(self._frames):
                return
            else:
                yield cloud, False


def load_pair_points(pairs: Sequence[Pair], clouds: str | None) -> dict[int, Points]:
    """Return the points of one recording's pairs, by a pair's index, where there is a cloud for it.

    `clouds` is `INPUT` or `INPUT:/topic`. Without it, the run record names the input. Raises
    InputError if that is unknown or cannot be read.
    """
    first, second = pairs[0].sets
    owner = first if first.record else second
    config, points = choose_config(first, {"densification_num_past_frames": 0}), {}
    with open_clouds(owner, clouds, ReadOptions()) as source:
        replay, selector = Replay.without_model(config, source), _PairedClouds(pairs)
        replay.warns = False
        for step, prepared in replay.read_points(selector):
            pair, seen_in = pairs[selector.index], prepared.frames.network_frame_id
            frame_id, move = pair.first.frame_id or pair.second.frame_id or seen_in, np.eye(4)
            with suppress(PoseError):
                if frame_id != seen_in:
                    tf = source.get_tf(step.cloud, clamp=True)
                    move = tf.lookup(frame_id, seen_in, step.cloud.stamp_ns)
                points[selector.index] = transforms.apply(move, prepared.points)
    return points
