"""The part of an evaluation's report that `--against` adds.

A frame or an object is "mended" if our detector does better on it than the other detector, and
"broken" if it does worse.
"""

import numpy as np

from transfusion_py.offline.evaluation.ab_test import AbTest
from transfusion_py.offline.evaluation.metrics import Values
from transfusion_py.offline.reports.box_layers import Layer
from transfusion_py.offline.reports.tables import Table
from transfusion_py.offline.reports.viewer import describe_frame

_CYAN, _MAGENTA, _BROWN = "#4fe3ff", "#ff4fe1", "#b07d4f"
# The table shows this many mended frames, and as many broken ones.
_ROWS = 5


def measure_frame_gains(test: AbTest) -> Values:
    """Return a number for each frame that is above 0 if it is mended, and below 0 if it is broken.

    Misses decide, and false positives only break a tie, so that a blind detector mends nothing.
    """
    ours, other = (side.count_errors(len(test.pairs)) for side in (test.scorer, test.other_scorer))
    misses, false_positives = other - ours
    return np.asarray(misses + false_positives / (abs(false_positives).max() + 1))


def describe_changed_frames(test: AbTest) -> str:
    """Return a sentence with the numbers of mended and broken frames."""
    gains = measure_frame_gains(test)
    return (
        f"Frames mended: {(gains > 0).sum()}. Frames broken: {(gains < 0).sum()}. A mended frame has fewer "
        "misses than on the other side, or as many and fewer false positives."
    )


def build_frames_table(test: AbTest) -> Table:
    """Return the table of the frames that were mended most, and broken most."""
    frame_gains = measure_frame_gains(test)
    ours, other = (
        scorer.count_errors(len(test.pairs)) for scorer in (test.scorer, test.other_scorer)
    )
    rows = []
    for word, gains in (("mended", frame_gains), ("broken", -frame_gains)):
        for i in np.argsort(-gains, kind="stable")[: min(_ROWS, (gains > 0).sum())]:
            counts = (
                f"{before} → {after}" for before, after in zip(other[:, i], ours[:, i], strict=True)
            )
            rows.append([describe_frame(test.pairs[i]), word, *counts])
    return Table(
        "Frames that changed most (other → this)", ["Frame", "", "Misses", "False positives"], rows
    )


def build_change_layers(test: AbTest) -> list[Layer]:
    """Return viewer layers of objects that only one detector finds, and the other's false ones."""
    ours, other, truth = test.scorer, test.other_scorer, test.scorer.truth
    layers = [
        Layer.from_detections(name, colour, width, pool)
        for name, colour, width, pool in (
            ("mended (the other misses it)", _CYAN, 6, truth.part(ours.is_found & ~other.is_found)),
            (
                "broken (the other finds it)",
                _MAGENTA,
                6,
                truth.part(other.is_found & ~ours.is_found),
            ),
            ("the other's false positives", _BROWN, 1, other.found.part(~other.hits)),
        )
    ]
    return [layer._replace(has_scores=False) for layer in layers]
