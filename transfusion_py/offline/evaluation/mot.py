"""Multi-object tracking metrics of one class: MOTA, id switches, IDF1 and AMOTA.

The first three follow py-motmetrics, and AMOTA follows nuscenes-devkit. Both libraries keep a row
of a data frame for every event; this module keeps only the pairs of boxes that are near each other.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_matrix, hstack, identity
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from transfusion_py.geometry.boxes import Indices, Values
from transfusion_py.offline.evaluation.metrics import ERROR_DISTANCE_M
from transfusion_py.offline.evaluation.scoring import PooledBoxes

_AMOTA_RECALLS = np.linspace(0.1, 1, 40).round(12)
_FORBIDDEN = 1e6  # a cost so high that the assignment makes as many allowed pairs as it can


class Links(NamedTuple):
    """Pairs of a true box and a track's box that lie within 2 m in one frame, in frame order.

    Attributes:
        frames: The frame number of each pair.
        true_rows, track_rows: The row of the true box, and that of the track's box.
        objects: The object number of the true box.
        tracks: The track number of the track's box.
        distances: The bird's-eye distance between the two centres, in metres.
    """

    frames: Indices
    true_rows: Indices
    track_rows: Indices
    objects: Indices
    tracks: Indices
    distances: Values

    def select(self, which: NDArray[Any]) -> "Links":
        """Return some of the links."""
        return Links._make(column[which] for column in self)


def find_links(truth: PooledBoxes, objects: Indices, found: PooledBoxes, tracks: Indices) -> Links:
    """Return every pair of boxes of one frame whose centres are less than 2 m apart, from above."""
    true_tree, found_tree = (
        KDTree(np.column_stack([pool.boxes.centres[:, :2], pool.frames * 2 * ERROR_DISTANCE_M]))
        for pool in (truth, found)
    )
    near = true_tree.sparse_distance_matrix(found_tree, ERROR_DISTANCE_M, output_type="ndarray")
    near = near[near["v"] < ERROR_DISTANCE_M]
    near = near[np.lexsort((near["j"], near["i"], truth.frames[near["i"]]))]
    rows, columns = near["i"], near["j"]
    return Links(truth.frames[rows], rows, columns, objects[rows], tracks[columns], near["v"])


def match_tracks(links: Links) -> Links:
    """Return the links that CLEAR MOT matches.

    An object keeps its last track while that stays within 2 m. The others are assigned anew.
    """
    is_contested = _count_equal(links.true_rows) + _count_equal(links.track_rows) > 2
    is_matched = ~is_contested
    last_track: dict[int, int] = {}
    done = 0
    for frame in np.unique(links.frames[is_contested]):
        start, end = np.searchsorted(links.frames, [frame, frame + 1])
        earlier = done + np.flatnonzero(is_matched[done:start])
        last_track.update(
            zip(links.objects[earlier].tolist(), links.tracks[earlier].tolist(), strict=True)
        )
        done = start
        contested = start + np.flatnonzero(is_contested[start:end])
        is_matched[contested[_match_frame(links.select(contested), last_track)]] = True
    return links.select(is_matched)


def _match_frame(links: Links, last_track: dict[int, int]) -> list[int]:
    """Return the indices of the matched links, among those of one frame that share a box."""
    pairs = list(zip(links.objects.tolist(), links.tracks.tolist(), strict=True))
    kept_by_track: dict[int, int] = {}
    for i, (true_object, track) in enumerate(pairs):
        if last_track.get(true_object) == track:
            kept_by_track.setdefault(track, i)
    kept = list(kept_by_track.values())
    kept_objects = {pairs[i][0] for i in kept}
    free = [
        i
        for i, (true_object, track) in enumerate(pairs)
        if true_object not in kept_objects and track not in kept_by_track
    ]
    if not free:
        return kept
    _, rows = np.unique(links.objects[free], return_inverse=True)
    _, columns = np.unique(links.tracks[free], return_inverse=True)
    link_at = np.full((rows.max() + 1, columns.max() + 1), -1)
    link_at[rows, columns] = free
    costs = np.where(link_at < 0, _FORBIDDEN, links.distances[link_at])
    return kept + [i for i in link_at[linear_sum_assignment(costs)].tolist() if i >= 0]


def find_switches(matches: Links) -> NDArray[np.bool_]:
    """Return which matches are id switches: the object's previous match was another track."""
    order = np.argsort(matches.objects, kind="stable")
    is_switch = np.zeros(len(order), np.bool_)
    is_switch[order[1:]] = (np.diff(matches.objects[order]) == 0) & (
        np.diff(matches.tracks[order]) != 0
    )
    return is_switch


def compute_mota(matches: Links, true_count: int, found_count: int) -> float:
    """Return 1 - (misses + false positives + id switches) / true boxes. It can be negative."""
    unmatched = true_count + found_count - 2 * len(matches.frames)
    return float(1 - (unmatched + find_switches(matches).sum()) / true_count)


def compute_idf1(links: Links, true_count: int, found_count: int) -> float:
    """Return the F1 of the boxes when each object may have only one track, for its whole life."""
    if not len(links.frames):
        return 0.0
    _, rows = np.unique(links.objects, return_inverse=True)
    _, columns = np.unique(links.tracks, return_inverse=True)
    shared_frames = csr_matrix((np.ones(len(rows)), (rows, columns)))
    matched = shared_frames[assign_sparsely(shared_frames)].sum()
    return float(2 * matched / (true_count + found_count))


def assign_sparsely(gains: csr_matrix) -> tuple[Indices, Indices]:
    """Return the rows and columns of the pairs with the greatest sum of gains, one to one."""
    # The solver matches every row, and reads a weight of 0 as no edge. So all weights are raised by
    # 1, and each row gets a column of its own, which stands for having no partner.
    raised = gains.copy()
    raised.data += 1
    weights = hstack([raised, identity(gains.shape[0])], format="csr")
    rows, columns = min_weight_full_bipartite_matching(weights, maximize=True)
    has_partner = columns < gains.shape[1]
    return rows[has_partner], columns[has_partner]


def compute_amota(links: Links, matches: Links, true_count: int, scores: Values) -> float:
    """Return the mean, over 40 recalls from 0.1 to 1, of a MOTA that forgives the misses.

    `scores` has, for each found box, the mean score of its track. A recall that no score threshold
    reaches counts as 0.
    """
    hit_scores = np.sort(scores[matches.track_rows[~find_switches(matches)]])[::-1]
    if not len(hit_scores):
        return 0.0
    recalls = np.arange(1, len(hit_scores) + 1) / true_count
    thresholds = np.interp(_AMOTA_RECALLS[recalls[-1] >= _AMOTA_RECALLS], recalls, hit_scores)
    total = 0.0
    for threshold, times in zip(*np.unique(thresholds, return_counts=True), strict=True):
        is_kept = scores >= threshold
        kept = match_tracks(links.select(is_kept[links.track_rows]))
        false_positives = is_kept.sum() - len(kept.frames)
        total += times * max(1 - false_positives / (~find_switches(kept)).sum(), 0.0)
    return float(total / len(_AMOTA_RECALLS))


def _count_equal(rows: Indices) -> Indices:
    """Return how often each entry's value occurs."""
    return np.asarray(np.bincount(rows)[rows])
