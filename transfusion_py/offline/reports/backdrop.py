"""Finds the points for a report's frames, and thins them to fit the file."""

from collections.abc import Sequence

import numpy as np

from transfusion_py.errors import TransfusionError
from transfusion_py.offline.evaluation.pairing import Pair
from transfusion_py.offline.evaluation.sides import split_topic
from transfusion_py.offline.viewing.points import Points, points_at

MOST_POINTS = 900_000  # over all frames, at 12 bytes each in the file


def backdrops(pairs: Sequence[Pair], clouds: str | None, notes: list[str]) -> list[Points]:
    """Each pair's points, thinned to its share. What is left out is added to `notes`."""
    found: list[Points] = [np.zeros((0, 3), np.float32)] * len(pairs)
    for sides in {id(pair.sides[0]): pair.sides for pair in pairs}.values():
        ours = {i: pair for i, pair in enumerate(pairs) if pair.sides[0] is sides[0]}
        side = next((side for side in sides if side.inputs), sides[0])
        paths, topic = side.inputs, side.record.get("input", {}).get("topic")
        if clouds:
            path, topic = split_topic(clouds)
            paths = [path]
        if not paths:
            notes.append(
                "There are no points: no run record names the input. Give it with --clouds."
            )
            continue
        try:
            at = points_at(
                paths,
                topic,
                {p.first.stamp_ns: p.first.frame_id or p.second.frame_id for p in ours.values()},
            )
        except TransfusionError as error:
            if clouds:
                raise
            notes.append(f"There are no points: {error} Or give the input with --clouds.")
            continue
        for i, pair in ours.items():
            found[i] = at.get(pair.first.stamp_ns, found[i])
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
