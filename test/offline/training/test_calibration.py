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


def make_boxes(scores, y, label):
    geometry = [(6 * i, y, 1, 4, 2, 1.5, 0) for i in range(len(scores))]
    return Boxes.from_arrays(geometry, [label] * len(scores), scores)


def scorer(true_scores, missed=0, label=Label.CAR):
    """Each object is found with its score, beside eight false ones of 0.12."""
    found = Boxes.concatenate(
        [make_boxes(true_scores[missed:], 0, label), make_boxes([0.12] * 8, 20, label)]
    )
    return Scorer.from_frames(
        [found], [make_boxes(np.ones(len(true_scores)), 0, label)], METRICS["nuscenes"]
    )


@pytest.mark.parametrize(
    ("true_scores", "missed_before", "least_kept"),
    [
        ([0.9] * 200, 0, 0.3),
        ([0.9] * 20, 0, 0.2),  # too few objects for more
        ([0.9] * 15 + [0.22] * 5, 10, 0.2),
        ([0.9] * 13 + [0.11] * 7, 10, 0.1),  # seven of fifteen weak boxes are real
        ([0.9] * 18 + [0.13] * 2, 10, 0.2),  # two of ten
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


@pytest.mark.parametrize(("weakest", "least_kept"), [(0.9, 0.2), (0.13, 0.1)])
def test_no_person_is_given_up_for_fewer_false_boxes(weakest, least_kept):
    network, scores = SmallNetwork(Config(**MODEL_PARAMETERS)), [0.9] * 18 + [weakest] * 2
    drop_useless_scores(network, *(scorer(scores, n, Label.PEDESTRIAN) for n in (0, 10)))
    slope, offset = network.calibration[-1].tolist()
    assert expit(slope * logit(least_kept) + offset) == pytest.approx(0.1)
