"""The user's thresholds on scores, by class and distance, and the remapping of labels by size."""

import math

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry import Values
from transfusion_py.geometry.boxes import LENGTH, WIDTH, Boxes, Label

_FALLBACK_SCORE = 0.2  # what the C++ node uses when `score_threshold` is 0


class ScoreThresholds:
    """`score_threshold` and `detection_score_thresholds` as one table.

    `table` has a row for each label. It has a column for each of the `distances`, and one for
    beyond the last. A box must score more than its entry.
    """

    def __init__(self, config: Config) -> None:
        default = config.score_threshold
        if config.autoware_compat:
            default = default or _FALLBACK_SCORE
        self.distances = np.array(config.distance_bin_upper_limits, np.float64)
        self.table = np.full((256, len(self.distances) + 1), default, np.float32)
        for name, row in config.class_scores.items():
            self.table[Label[name]] = *row, np.inf
        # A label that only the remapping gives, such as TRAILER, has no thresholds of its own. It
        # gets the lowest of the classes that may turn into it.
        classes = [label for label in Label if label.name in config.class_names]
        for label, is_source in enumerate(build_remapping_rules(config)[0].T):
            sources = [source for source in np.flatnonzero(is_source) if source in classes]
            if sources and label not in (*classes, Label.UNKNOWN):
                self.table[label] = self.table[sources].min(axis=0)

    def find_passing(self, boxes: Boxes) -> NDArray[np.bool_]:
        """Return a mask of the boxes, given in the network's frame, that pass their threshold."""
        return boxes.scores > self.look_up(boxes)

    def look_up(self, boxes: Boxes) -> NDArray[np.float64]:
        """Return the threshold of each box, by its class and distance."""
        bands = np.searchsorted(self.distances, boxes.ranges, "right")
        return np.asarray(self.table[boxes.labels, bands])


def build_remapping_rules(config: Config) -> NDArray[np.float64]:
    """Return the three remapping matrices as one array: allowed, minimum area and maximum area.

    In each matrix, the row is the old label and the column is the new one.
    """
    side = math.isqrt(len(config.allow_remapping_by_area_matrix))
    matrices = config.allow_remapping_by_area_matrix, config.min_area_matrix, config.max_area_matrix
    rules = np.array(matrices, np.float64).reshape(3, side, side)
    return np.where(np.isfinite(rules), rules, np.finfo(np.float64).max)


def remap(geometry: Values, labels: NDArray[np.uint8], rules: Values) -> NDArray[np.uint8]:
    """Return each box's new label: the first that a rule allows for its area, or else its own."""
    areas = (geometry[:, LENGTH] * geometry[:, WIDTH]).astype(np.float32).astype(np.float64)
    remapped = labels.copy()
    for old, new in np.argwhere(rules[0])[::-1].tolist():
        _, min_area, max_area = rules[:, old, new]
        remapped[(labels == old) & (min_area <= areas) & (areas <= max_area)] = new
    return remapped
