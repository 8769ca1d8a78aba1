"""The HTML report of `transfusion compare`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from transfusion_py.geometry.boxes import Boxes, label_name
from transfusion_py.offline.evaluation.comparison import Comparison
from transfusion_py.offline.evaluation.differences import Differences
from transfusion_py.offline.recordings.run_record import describe_runs
from transfusion_py.offline.replay.stored_boxes import CloudInput
from transfusion_py.offline.reports.box_layers import Layer
from transfusion_py.offline.reports.page import (
    Page,
    draw_confusion,
    draw_histogram,
    draw_time_by_stage,
)
from transfusion_py.offline.reports.text import (
    QUANTITIES,
    build_comparison_tables,
    summarize_comparison,
)
from transfusion_py.offline.reports.viewer import Viewer, build_viewer


def write_report(
    path: Path, result: Comparison, names: Mapping[str, str], clouds: CloudInput
) -> None:
    """Write the report. `names` has the input files by role, and `clouds` is `--clouds`."""
    figures, differences = result.figures, result.differences
    drawn = [
        draw_histogram(f"Difference: {words}", differences.gaps[key])
        for key, words in QUANTITIES.items()
    ]
    drawn.append(draw_confusion("Labels", ("A", "B"), _count_label_pairs(differences)))
    drawn += [
        draw_time_by_stage(f"Time of {side.upper()}", times)
        for side, times in figures["latency"].items()
        if times
    ]
    facts = {}
    by_side = zip(*dict.fromkeys(pair.sets for pair in differences.frames.pairs), strict=True)
    for side, sets in zip("AB", by_side, strict=True):
        for subject, text in describe_runs(boxes.record for boxes in sets).items():
            facts[f"{subject} of {side}"] = text
    facts["Region"] = "everywhere, with no filter"
    lines, tables = summarize_comparison(figures), build_comparison_tables(figures)
    Page(
        "Comparison", names, facts, lines, _build_viewer(differences, clouds), tables, drawn
    ).write(path)


def _count_label_pairs(differences: Differences) -> Counter[tuple[str, str]]:
    def list_names(boxes: Boxes) -> list[str]:
        return list(map(label_name, boxes.labels.tolist()))

    counts = Counter(
        zip(list_names(differences.paired[0]), list_names(differences.paired[1]), strict=True)
    )
    counts.update(
        (name, "none")
        for name in list_names(differences.a.boxes[differences.find_unpaired("a")[0]])
    )
    counts.update(
        ("none", name)
        for name in list_names(differences.b.boxes[differences.find_unpaired("b")[0]])
    )
    return counts


def _build_viewer(differences: Differences, clouds: CloudInput) -> Viewer:
    a, b, pairs, gaps = differences.a, differences.b, differences.frames.pairs, differences.gaps
    paired = a.part(differences.in_a)
    only_a, only_b = (
        a.part(differences.find_unpaired("a")[0]),
        b.part(differences.find_unpaired("b")[0]),
    )
    layers = [
        Layer.from_detections("A", "#3caaff", 3, paired),
        Layer.from_detections("B", "#f2f2f2", 1, b.part(differences.in_b))._replace(
            has_scores=False
        ),
        Layer.from_detections("only A", "#ff5252", 2, only_a),
        Layer.from_detections("only B", "#ffc233", 2, only_b),
    ]
    # To rank the frames, an unpaired or relabelled object weighs as much as a metre or a quarter
    # turn.
    weights = np.minimum(gaps["position_m"] + gaps["size_m"] + gaps["heading_deg"] / 90, 1)
    weights[differences.relabelled] = 1
    alone = np.bincount(np.concatenate([only_a.frames, only_b.frames]), minlength=len(pairs))
    badness = np.bincount(paired.frames, weights, len(pairs)) + alone
    viewer = build_viewer(pairs, badness, "worst", layers, clouds)
    viewer.notes.append("Unmatched objects that barely passed the score threshold are not drawn.")
    return viewer
