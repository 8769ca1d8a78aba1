"""Fits score thresholds by class and distance, and writes them as a parameter file."""

import math
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.config.parameters import THRESHOLDS
from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.evaluation.evaluation import Evaluation
from transfusion_py.offline.evaluation.figures import BAND_LIMITS_M
from transfusion_py.offline.evaluation.metrics import find_best_f1
from transfusion_py.offline.evaluation.pairing import split_by_recording
from transfusion_py.offline.evaluation.scoring import (
    count_sightings,
    number_recordings,
    number_true_objects,
)
from transfusion_py.offline.outputs import write_sealed
from transfusion_py.postprocess.score_thresholds import build_remapping_rules, remap

# A threshold is fitted only from this many sightings. A sighting is one object for one second.
MIN_SIGHTINGS = 30

_HEADING = "# Score thresholds of best F1 within 2 m, fitted by `transfusion evaluate`."
_MIN_LAST_DISTANCE_M = 200.0


class _FittedThreshold(NamedTuple):
    """A threshold, and the comment that tells the user what it rests on."""

    threshold: float
    basis: str


class _ThresholdFitter:
    """Finds the threshold of best F1 for some classes and distances.

    A call returns None if there is too little ground truth, or no true positive.
    """

    def __init__(self, result: Evaluation, config: Config) -> None:
        scorer = result.scorer
        self._found, self._hits, self._truth = scorer.found.boxes, scorer.hits, scorer.truth.boxes
        recordings = number_recordings(list(map(len, split_by_recording(result.pairs))))
        objects = number_true_objects(scorer.truth, recordings)
        stamps_ns = [pair.second.stamp_ns for pair in result.pairs]
        self._sightings = count_sightings(scorer.truth, objects, stamps_ns)
        # Thresholds apply to the network's classes, before remapping by area. If remapping would
        # change a box's label, the network's class for it is not known, and the box is left out.
        relabelled = remap(self._found.geometry, self._found.labels, build_remapping_rules(config))
        self._is_networks_class = relabelled == self._found.labels

    def __call__(
        self, labels: list[Label], near: float = 0.0, far: float = math.inf
    ) -> _FittedThreshold | None:
        def select(classes: NDArray[np.uint8], ranges: NDArray[np.float64]) -> NDArray[np.bool_]:
            return np.isin(classes, labels) & (ranges >= near) & (ranges < far)

        true = select(self._truth.labels, self._truth.ranges)
        own = select(self._found.labels, self._found.ranges) & self._is_networks_class
        if self._sightings[true].sum() < MIN_SIGHTINGS:
            return None
        hits = self._hits[own]
        best = find_best_f1(self._found.scores[own], hits, int(max(true.sum(), hits.sum())))
        if best is None:
            return None
        basis = f"{true.sum()} true boxes, precision {best['precision']:.2f}, recall {best['recall']:.2f}"
        return _FittedThreshold(float(np.clip(best["score_threshold"], 0, 1)), basis)


def write_thresholds(path: Path, result: Evaluation) -> None:
    """Fit the thresholds, and write a file that `--params` and `params_file:=` take."""
    configs = [pair.sets[0].config for pair in result.pairs]
    config = next((config for config in configs if config), Config())
    fit = _ThresholdFitter(result, config)
    distances = [*BAND_LIMITS_M, _choose_last_distance(config)]
    labels = [
        Label[name] for name in dict.fromkeys(config.class_names) if name in Label.__members__
    ]
    unchanged = _FittedThreshold(
        config.score_threshold, "fallback to score_threshold: too little ground truth"
    )
    for_all_classes = _mark_as_fallback(fit(labels), "all classes") or unchanged

    lines = [
        _HEADING,
        f"# A value needs {MIN_SIGHTINGS} objects, each counted once a second. With fewer it is pooled.",
        "# Rows are the network's classes, before remapping. The last distance lies beyond the grid.",
        "/**:",
        "  ros__parameters:",
        f"    {THRESHOLDS}:",
        f"      distance_bin_upper_limits: {distances}",
        "      min_confidence_scores:",
    ]
    for label in labels:
        pooled = (
            _mark_as_fallback(fit([label]), f"{label.name} at all distances") or for_all_classes
        )
        row = []
        for near, far in pairwise([0.0, *distances]):
            threshold, basis = fit([label], near, far) or pooled
            lines.append(f"        # {label.name}, {near:g} to {far:g} m: {basis}")
            row.append(f"{threshold:.4f}")
        lines.append(f"        {label.name}: [{', '.join(row)}]")
    write_sealed(path, "\n".join([*lines, ""]).encode())


def _mark_as_fallback(fit: _FittedThreshold | None, pool: str) -> _FittedThreshold | None:
    if fit is None:
        return None
    return fit._replace(basis=f"too few to fit, so a fallback pooled over {pool}")


def _choose_last_distance(config: Config) -> float:
    """Return a round distance beyond the grid, since boxes past the last distance are dropped."""
    corner = np.abs(config.point_cloud_range).reshape(2, 3).max(axis=0)[:2]
    return max(_MIN_LAST_DISTANCE_M, 10.0 * math.ceil(np.hypot(*corner) / 10 + 1))
