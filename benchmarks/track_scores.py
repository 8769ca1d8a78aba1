"""Fits the tracks' scores. Usage: python -m benchmarks.track_scores [--write] [MODEL]

It takes simulated drives of many kinds, and about two minutes of one core. Run it when the built-in
model has new weights. `--write` puts the result into `tracking/track_score.py`.
"""

import argparse
import logging
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit

from benchmarks.drives import Drive, detect_in_simulation
from transfusion_py.config import Config
from transfusion_py.detector import Detector
from transfusion_py.geometry import Values
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.tracking import track_score
from transfusion_py.tracking.tracker import Tracker

_DRIVES = 36
_RANGE_M, _MIN_POINTS = 50.0, 5
_MATCH_M = 1.0
_REGULARISATION = 1.0


def _judge(boxes: Boxes, truth: Boxes) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which boxes are real, and which count. Of those on one object, the nearest is real."""
    gaps = np.linalg.norm(boxes.centres[:, None, :2] - truth.centres[:, :2], axis=2)
    kinds, true_kinds = (np.maximum(one.labels, Label.TRAILER) for one in (boxes, truth))
    gaps[kinds[:, None] != true_kinds] = np.inf
    gaps[:, true_kinds == Label.TRAILER] /= 2  # vehicles may lie twice as far off
    fits = (gaps < _MATCH_M) & (gaps == gaps.min(axis=0, initial=np.inf))
    is_real = fits[:, truth.points >= _MIN_POINTS].any(axis=1)
    return is_real, (boxes.ranges < _RANGE_M) & (is_real | ~fits.any(axis=1))


def _fit_logistic(inputs: Values, is_real: NDArray[np.bool_]) -> Values:
    """Return the weights of a logistic regression. `inputs` has a row for each."""

    def compute_cost(weights: Values) -> tuple[float, Values]:
        fitted = weights @ inputs
        cost = (np.logaddexp(0, fitted) - is_real * fitted).sum()
        slope = inputs @ (expit(fitted) - is_real)
        return cost + _REGULARISATION * weights @ weights / 2, slope + _REGULARISATION * weights

    return np.asarray(minimize(compute_cost, np.zeros(len(inputs)), jac=True).x)


def fit_weights(drives: Iterable[Drive]) -> dict[str, float]:
    """Return weights with which a track is real as often as a detection of the same score."""
    of_tracks, of_detections = [], []
    for drive in drives:
        tracker = Tracker(Config())
        for frame, inputs in zip(drive.frames, drive.tracker_inputs, strict=True):
            tracker.update(*inputs)
            tracks, evidence, _ = tracker.read_all()
            is_shown = tracks.scores > 0
            is_real, counts = _judge(tracks[is_shown], frame.truth)
            of_tracks.append(np.vstack([is_real, evidence[:, is_shown]])[:, counts])
            is_real, counts = _judge(frame.candidates, frame.truth)
            logits = logit(np.minimum(frame.candidates.scores, 0.999))
            of_detections.append(np.array([is_real, np.ones(len(logits)), logits])[:, counts])
    weights, (offset, slope) = (
        _fit_logistic(table[1:], table[0] > 0)
        for table in map(np.hstack, (of_tracks, of_detections))
    )
    weights[0] -= offset
    return dict(zip(track_score.WEIGHTS, (weights / slope).round(2).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="builtin")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("transfusion_py").setLevel(logging.ERROR)
    detector = Detector.load(arguments.model, num_threads=1)
    weights = fit_weights(detect_in_simulation(detector, seed) for seed in range(_DRIVES))
    lines = "".join(f'    "{name}": {weight},\n' for name, weight in weights.items())
    print(table := f"WEIGHTS = {{\n{lines}}}")
    if arguments.write:
        source = Path(track_score.__file__)
        source.write_text(re.sub(r"WEIGHTS = \{[^}]*\}", table, source.read_text()))


if __name__ == "__main__":
    main()
