"""What `--against` adds to an evaluation's report: the frames and objects that were mended or broken."""

import numpy as np

from transfusion_py.offline.evaluation.ab_test import AbTest
from transfusion_py.offline.evaluation.matching import Indices
from transfusion_py.offline.reports.box_layers import Layer
from transfusion_py.offline.reports.tables import Table
from transfusion_py.offline.reports.viewer import describe_frame

_CYAN, _MAGENTA, _BROWN = "#4fe3ff", "#ff4fe1", "#b07d4f"
_ROWS = 5  # of mended frames, and as many of broken ones


def count_saved_errors(test: AbTest) -> Indices:
    """Return, for each frame, how many fewer errors this side makes than the other."""
    ours, other = (
        s.count_errors(len(test.pairs)).sum(axis=0) for s in (test.scorer, test.other_scorer)
    )
    return np.asarray(other - ours)


def describe_changed_frames(test: AbTest) -> str:
    """Return a sentence with the numbers of mended and broken frames."""
    saved = count_saved_errors(test)
    return (
        f"{(saved > 0).sum()} frames are mended and {(saved < 0).sum()} broken: they have fewer, or more, "
        "misses and false positives than on the other side."
    )


def build_frames_table(test: AbTest) -> Table:
    """Return the table of the frames that were mended most, and broken most."""
    saved = count_saved_errors(test)
    ours, other = (scorer.count_errors(len(saved)) for scorer in (test.scorer, test.other_scorer))
    rows = []
    for word, gains in (("mended", saved), ("broken", -saved)):
        for i in np.argsort(-gains, kind="stable")[: min(_ROWS, (gains > 0).sum())]:
            counts = (
                f"{before} → {after}" for before, after in zip(other[:, i], ours[:, i], strict=True)
            )
            rows.append([describe_frame(test.pairs[i]), word, *counts])
    return Table(
        "Frames that changed most (other → this)", ["Frame", "", "Misses", "False positives"], rows
    )


def build_change_layers(test: AbTest) -> list[Layer]:
    """Return the viewer's layers of the true objects that only one side finds, and the other's errors."""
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
