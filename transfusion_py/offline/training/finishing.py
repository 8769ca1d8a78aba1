"""The last steps of a run: the average with the starting model, and the scores' calibration."""

from collections.abc import Callable, Iterable
from copy import deepcopy

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit

from transfusion_py.geometry.boxes import KINDS, Label
from transfusion_py.offline.evaluation.scoring import Scorer
from transfusion_py.offline.training.examples import Example
from transfusion_py.offline.training.network import TrainableNetwork
from transfusion_py.offline.training.validation import Score, detect

# The probability that a box is real if it scores Autoware's threshold of 0.1. The F1 score is
# highest where this probability is half of that F1 score, which is about 0.8 on simulated streets.
CHANCE_AT_THRESHOLD = 0.4
# The simulator has far more shrubs and sheds of a car's size than real streets have.
_VEHICLE_CHANCE_AT_THRESHOLD = 0.3

_MIN_SCORE = 0.02
_IDENTITY = np.array([1.0, 0.0])  # slope and offset
_REGULARISATION = 2.0  # pulls the fit towards _IDENTITY, which matters for a class with few boxes

# For `drop_useless_scores`: each threshold, and the held-out objects that it needs. A few dozen may
# all be near and score high, and would then hide what a high threshold costs elsewhere.
_STRICTER_THRESHOLDS = {0.3: 200, 0.25: 100, 0.2: 10, 0.15: 10}
_MAX_AP_LOST = 0.005


def average_unless_worse(
    tuned: TrainableNetwork, start: TrainableNetwork, validate: Callable[[TrainableNetwork], Score]
) -> TrainableNetwork:
    """Return the average of two networks' weights, or `tuned` if that validates clearly better.

    This is WiSE-FT (Wortsman et al., 2022). The average keeps most of the gain on the new data,
    and most of what the starting model knew about other lidars and rare classes.
    """
    average, start_weights = deepcopy(tuned), start.state_dict()
    for name, weights in average.state_dict().items():
        if weights.is_floating_point():
            weights.add_(start_weights[name]).div_(2)
    of_tuned = validate(tuned)
    return average if validate(average).ap >= of_tuned.ap - of_tuned.standard_error else tuned


def calibrate(network: TrainableNetwork, examples: Iterable[Example]) -> None:
    """Fit the network's `calibration` to these examples, by Platt scaling for each kind of road user.

    The logits are then shifted, so that a box at the score threshold is real with the probability
    CHANCE_AT_THRESHOLD, or the vehicles' own.
    """
    network.calibration[:] = torch.from_numpy(_IDENTITY)
    scorer = detect(network, examples, network.config.replace(score_threshold=_MIN_SCORE), KINDS)
    boxes, is_real = scorer.found.boxes, scorer.hits
    for row, name in enumerate(network.config.class_names):
        kind = KINDS[Label[name]]
        chance = _VEHICLE_CHANCE_AT_THRESHOLD if kind == Label.CAR else CHANCE_AT_THRESHOLD
        own, shift = boxes.labels == kind, logit(network.config.score_threshold) - logit(chance)
        slope, offset = _fit_platt_scaling(logit(boxes.scores[own]), is_real[own])
        network.calibration[row] = torch.tensor([slope, offset + shift])


def drop_useless_scores(network: TrainableNetwork, now: Scorer, before: Scorer) -> None:
    """Lower a class's scores if its weakest boxes are real less often than CHANCE_AT_THRESHOLD.

    `now` holds this network's boxes, and `before` those of the model that it started from.
    """
    for row, name in enumerate(network.config.class_names):
        threshold = _choose_threshold(now, before, Label[name], network.config.score_threshold)
        network.calibration[row, 1] += logit(network.config.score_threshold) - logit(threshold)


def _choose_threshold(now: Scorer, before: Scorer, label: Label, usual: float) -> float:
    """Return the threshold with the best balance of true and false boxes.

    A higher threshold costs AP. It is allowed only if the AP stays as high as before the training,
    and if it loses no person.
    """
    if not (ap := now.ap(label)):
        return usual
    min_ap = min(ap, before.ap(label) or 0.0) - _MAX_AP_LOST
    is_own, scores = now.found.boxes.labels == label, now.found.boxes.scores

    def is_allowed(threshold: float) -> bool:
        if now.truth_count(label) < _STRICTER_THRESHOLDS[threshold]:
            return False
        if label == Label.PEDESTRIAN and now.hits[is_own & (scores < threshold)].any():
            return False
        kept = now.found.part(scores >= threshold)
        return (Scorer(kept, now.truth, now.metric).ap(label) or 0.0) >= min_ap

    def compute_balance(threshold: float) -> float:
        is_real = now.hits[is_own & (scores >= threshold)]
        return np.count_nonzero(is_real) - CHANCE_AT_THRESHOLD * len(is_real)

    return max([*filter(is_allowed, _STRICTER_THRESHOLDS), usual], key=compute_balance)


def _fit_platt_scaling(
    logits: NDArray[np.float64], is_real: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return the slope and offset of a logistic regression of `is_real` on `logits`."""
    inputs = np.column_stack([logits, np.ones_like(logits)])

    def compute_cost(line: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        fitted, away = inputs @ line, line - _IDENTITY
        value = (
            np.logaddexp(0, fitted) - is_real * fitted
        ).sum() + _REGULARISATION * away @ away / 2
        return value, (expit(fitted) - is_real) @ inputs + _REGULARISATION * away

    keeps_order = [(0.1, None), (None, None)]
    return np.asarray(minimize(compute_cost, _IDENTITY, jac=True, bounds=keeps_order).x)
