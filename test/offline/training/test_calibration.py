"""The working point on the user's streets."""

import numpy as np
import pytest
from scipy.special import expit, logit

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.evaluation.scoring import Scorer
from transfusion_py.offline.training.finishing import drop_useless_scores
from transfusion_py.offline.training.network import SmallNetwork
from transfusion_py.offline.training.recipe import MODEL_PARAMETERS


def cars(scores, y):
    geometry = [(6 * i, y, 1, 4, 2, 1.5, 0) for i in range(len(scores))]
    return Boxes.from_arrays(geometry, [Label.CAR] * len(scores), scores)


def scorer(true_scores, missed=0):
    """Each true car is found with its score, beside eight false ones of 0.12."""
    found = Boxes.concatenate([cars(true_scores[missed:], y=0), cars([0.12] * 8, y=20)])
    return Scorer.from_frames([found], [cars(np.ones(len(true_scores)), y=0)], METRICS["nuscenes"])


@pytest.mark.parametrize(
    ("true_scores", "missed_before", "least_kept"),
    [
        ([0.9] * 20, 0, 0.3),
        ([0.9] * 15 + [0.22] * 5, 10, 0.2),
        ([0.9] * 13 + [0.11] * 7, 10, 0.1),  # seven of fifteen weak boxes are real
        ([0.9] * 18 + [0.13] * 2, 10, 0.3),  # two of ten
        ([0.9] * 18 + [0.13] * 2, 0, 0.1),  # the same, but the AP would fall below its start
        ([0.9] * 9, 0, 0.1),
        ([], 0, 0.1),
    ],
)
def test_only_scores_that_are_seldom_real_are_dropped(true_scores, missed_before, least_kept):
    network = SmallNetwork(Config(**MODEL_PARAMETERS))
    drop_useless_scores(network, scorer(true_scores), scorer(true_scores, missed_before))
    car, *others = network.calibration.tolist()
    assert expit(car[0] * logit(least_kept) + car[1]) == pytest.approx(0.1)
    assert others == [[1, 0]] * 4
