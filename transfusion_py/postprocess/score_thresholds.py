"""The user's thresholds on scores, by class and by distance."""

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.postprocess.remap import build_remapping_rules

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
