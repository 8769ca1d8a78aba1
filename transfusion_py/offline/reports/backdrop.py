"""Loads the points that a report draws behind its boxes, and thins them to keep the file small."""

from collections.abc import Sequence

import numpy as np

from transfusion_py.errors import TransfusionError
from transfusion_py.offline.evaluation.frame_points import Points, load_pair_points
from transfusion_py.offline.evaluation.pairing import Pair

# This limit is for all frames together. A point takes 12 bytes in the file.
MAX_POINTS = 900_000
MAX_POINTS_PER_FRAME = 60_000


def load_backdrops(pairs: Sequence[Pair], clouds: str | None) -> tuple[list[Points], list[str]]:
    """Return each pair's points, and notes for the reader on what is left out.

    Raises InputError if `clouds` is given and cannot be read. A missing input of a run record only
    makes a note.
    """
    backdrops: list[Points] = [np.zeros((0, 3), np.float32)] * len(pairs)
    notes = []
    for sets in dict.fromkeys(pair.sets for pair in pairs):
        rows = [i for i, pair in enumerate(pairs) if pair.sets == sets]
        try:
            for k, points in load_pair_points([pairs[i] for i in rows], clouds).items():
                backdrops[rows[k]] = points
        except TransfusionError as error:
            if clouds:
                raise
            notes.append(f"There are no points: {error} Give the input with --clouds.")
    limit = min(MAX_POINTS // len(pairs), MAX_POINTS_PER_FRAME)
    if any(len(points) > limit for points in backdrops):
        notes.append(
            f"Points are thinned to at most {limit:,} a frame, and past sweeps are not drawn."
        )
    return [_thin_points(points, limit) for points in backdrops], list(dict.fromkeys(notes))


def _thin_points(points: Points, limit: int) -> Points:
    """Keep the highest point of each 10 cm square, and then a random choice of those.

    Most points lie near the sensor, on top of each other, where a view from above cannot show them.
    """
    if len(points) > limit:
        points = points[np.argsort(-points[:, 2], kind="stable")]
        squares = (points[:, :2].astype(np.float64) * 10).round()
        points = points[np.unique(squares[:, 0] + 1j * squares[:, 1], return_index=True)[1]]
    if len(points) > limit:
        points = points[np.sort(np.random.default_rng(0).choice(len(points), limit, replace=False))]
    return points
