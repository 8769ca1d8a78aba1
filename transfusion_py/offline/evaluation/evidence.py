"""How much the ground truth can tell: six people in a hundred frames are not six hundred people."""

from collections.abc import Sequence

import numpy as np

from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.evaluation import matching
from transfusion_py.offline.evaluation.metrics import Values
from transfusion_py.offline.evaluation.scoring import LABELS, PooledBoxes

_SAME_OBJECT_M = 2.5  # from one frame to the next
_FRESH_AFTER_S = 1.0


def sightings(truth: PooledBoxes, stamps_ns: Sequence[int]) -> Values:
    """A weight for each true box: 1 if it is new, and then 1 for each second that it stays."""
    geometry = truth.boxes.geometry
    (before,) = matching.match(
        geometry,
        truth.groups,
        geometry,
        truth.groups + LABELS,
        matching.CENTRE_BEV,
        (_SAME_OBJECT_M,),
    )
    periods_s = abs(np.diff(stamps_ns, prepend=stamps_ns[0])) / NS_PER_S
    repeated = np.minimum(periods_s[truth.frames] / _FRESH_AFTER_S, 1.0)
    return np.where(before == matching.UNMATCHED, 1.0, repeated)
