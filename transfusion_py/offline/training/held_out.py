"""Runs a PyTorch network on held-out examples, as the detector would, and scores its boxes."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.network.spec import unpack_outputs
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.evaluation.scoring import Scorer
from transfusion_py.offline.training.examples import Example
from transfusion_py.offline.training.network import TrainableNetwork
from transfusion_py.postprocess.postprocessor import Postprocessor

RANGE_M = 50.0
_ON_A_DOUBTFUL_BOX_M = 1.0


class Score(NamedTuple):
    """An average precision (AP), and the number of true objects that it was measured on."""

    ap: float
    objects: int

    @property
    def standard_error(self) -> float:
        """A rough standard error of the AP, computed as for a binomial proportion."""
        return math.sqrt(max(self.ap * (1 - self.ap), 0.0) / max(self.objects, 1))


def detect_boxes(
    network: TrainableNetwork, examples: Iterable[Example], score_threshold: float | None = None
) -> Iterator[tuple[Example, Boxes]]:
    """Yield each example with all the boxes that the network finds in it."""
    # Classes are not remapped, because a score is calibrated for the class that the network gave.
    no_remapping: dict[str, Any] = {
        "allow_remapping_by_area_matrix": [],
        "min_area_matrix": [],
        "max_area_matrix": [],
    }
    score_threshold = score_threshold or network.config.score_threshold
    config = network.config.replace(score_threshold=score_threshold, **no_remapping)
    postprocess = Postprocessor(config)
    for example in examples:
        outputs = network.detect(example)
        yield example, postprocess(*unpack_outputs(outputs)) if outputs else Boxes.empty()


def detections(
    network: TrainableNetwork,
    examples: Iterable[Example],
    score_threshold: float | None = None,
) -> Scorer:
    """Detect in the examples, and return the boxes beside the truth, ready to be scored.

    Boxes outside the labelled area, beyond `RANGE_M` or on a doubtful label are left out.
    """
    found, truth = [], []
    for example, boxes in detect_boxes(network, examples, score_threshold):
        found.append(_select_scored(boxes[~_find_on_doubtful(boxes, example)], example))
        truth.append(_select_scored(example.truth, example))
    return Scorer.from_frames(found, truth, METRICS["nuscenes"])


def compute_mean_ap(network: TrainableNetwork, examples: Iterable[Example]) -> Score:
    """Return the mean AP, weighted by each class's objects, so that no rare class dominates."""
    scorer = detections(network, examples)
    labels, counts = np.unique(scorer.truth.boxes.labels, return_counts=True)
    by_class = [scorer.ap(label) or 0.0 for label in labels]
    objects = int(counts.sum())
    return Score(float(np.dot(by_class, counts) / max(objects, 1)), objects)


def _select_scored(boxes: Boxes, example: Example) -> Boxes:
    return boxes[(boxes.ranges < RANGE_M) & example.labelled(boxes.centres[:, :2])]


def _find_on_doubtful(boxes: Boxes, example: Example) -> NDArray[np.bool_]:
    """Return which boxes lie on a doubtful label, and nearer to it than to any certain one."""

    def measure_nearest(others: Boxes) -> NDArray[np.float64]:
        steps = boxes.centres[:, None, :2] - others.centres[:, :2]
        return np.linalg.norm(steps, axis=2).min(axis=1, initial=np.inf)

    reach = np.maximum(boxes.sizes[:, 0] / 2, _ON_A_DOUBTFUL_BOX_M)
    return measure_nearest(example.doubtful) < np.minimum(measure_nearest(example.truth), reach)
