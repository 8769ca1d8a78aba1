"""Finds the points for a report's frames, and thins them to fit the file."""

from collections.abc import Sequence

import numpy as np

from transfusion_py.errors import TransfusionError
from transfusion_py.offline.evaluation.frame_points import Points, load_pair_points
from transfusion_py.offline.evaluation.pairing import Pair

MOST_POINTS = 900_000  # over all frames, at 12 bytes each in the file


def backdrops(pairs: Sequence[Pair], clouds: str | None, notes: list[str]) -> list[Points]:
    """Each pair's points, thinned to its share. What is left out is added to `notes`."""
    found: list[Points] = [np.zeros((0, 3), np.float32)] * len(pairs)
    for sets in dict.fromkeys(pair.sets for pair in pairs):
        own = [i for i, pair in enumerate(pairs) if pair.sets == sets]
        try:
            for k, points in load_pair_points([pairs[i] for i in own], clouds).items():
                found[own[k]] = points
        except TransfusionError as error:
            if clouds:
                raise
            notes.append(f"There are no points: {error} Give the input with --clouds.")
    share = min(MOST_POINTS // len(pairs), 60_000)
    if any(len(points) > share for points in found):
        notes.append(
            f"Points are thinned to at most {share:,} a frame, and past sweeps are not drawn."
        )
    notes[:] = dict.fromkeys(notes)
    return [_thinned(points, share) for points in found]


def _thinned(points: Points, most: int) -> Points:
    """The highest point of each 10 cm square first: most are near the sensor, on top of each other."""
    if len(points) > most:
        points = points[np.argsort(-points[:, 2], kind="stable")]
        squares = (points[:, :2].astype(np.float64) * 10).round()
        points = points[np.unique(squares[:, 0] + 1j * squares[:, 1], return_index=True)[1]]
    if len(points) > most:
        points = points[np.sort(np.random.default_rng(0).choice(len(points), most, replace=False))]
    return points
