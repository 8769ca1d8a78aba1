"""The HTML reports of `transfusion evaluate` and `compare`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transfusion_py.geometry import Values
from transfusion_py.geometry.boxes import Boxes, Label, label_name
from transfusion_py.offline.evaluation import metrics
from transfusion_py.offline.evaluation.ab_test import AbTest
from transfusion_py.offline.evaluation.comparison import Comparison
from transfusion_py.offline.evaluation.differences import Differences
from transfusion_py.offline.evaluation.evaluation import Evaluation, EvaluationOptions
from transfusion_py.offline.evaluation.metrics import CENTRE_BEV, UNMATCHED, match
from transfusion_py.offline.evaluation.pairing import Pair
from transfusion_py.offline.evaluation.scoring import Scorer
from transfusion_py.offline.recordings.run_record import describe_runs
from transfusion_py.offline.replay.stored_boxes import CloudInput
from transfusion_py.offline.reports.box_layers import TOP_LEVEL, Layer, convert_to_levels
from transfusion_py.offline.reports.page import (
    Page,
    draw_bars_by_class,
    draw_confusion,
    draw_histogram,
    draw_precision_recall,
    draw_time_by_stage,
)
from transfusion_py.offline.reports.tables import Table
from transfusion_py.offline.reports.text import (
    build_against_table,
    build_comparison_tables,
    build_tables,
    summarize_comparison,
    write_summary,
    write_verdict,
)
from transfusion_py.offline.reports.viewer import Viewer, build_viewer, describe_frame

_GREY, _GREEN, _RED, _YELLOW = "#9aa4b2", "#35d07f", "#ff5252", "#ffc233"

_CYAN, _MAGENTA, _BROWN = "#4fe3ff", "#ff4fe1", "#b07d4f"
# The table shows this many frames that got better, and as many that got worse.
_ROWS = 5
_QUANTITIES = {
    "position_m": "Position (m)",
    "size_m": "Size (m)",
    "heading_deg": "Heading (°)",
    "score": "Score",
}


def write_evaluation(
    path: Path, result: Evaluation, test: AbTest | None, names: Mapping[str, str]
) -> None:
    """Write the report of `evaluate`. `test` is of `--against`; `names` has the files by role."""
    figures, facts = result.figures, _describe_detections(result.pairs)
    lines, top_tables = write_summary(figures), []
    if test:
        other_facts = _describe_detections(test.other_pairs)
        facts.update({f"{subject} of the other": text for subject, text in other_facts.items()})
        lines = [
            *write_verdict(test.figures),
            _describe_changed_frames(test),
            *lines,
        ]
        top_tables = [
            build_against_table(test.figures),
            _build_frames_table(test),
        ]
    facts.update(Region=figures["region"]["description"], Filters=_describe_filters(result.options))

    drawn, viewer = _draw_charts(result, test), _build_viewer(result, test)
    if timings := result.pairs[0].sets[0].record.get("timings"):
        drawn.append(draw_time_by_stage("Time by stage", timings))
    else:
        viewer.notes.append("There is no time by stage: the detections have no run record.")
    tables = build_tables(figures)
    top_tables = [table for table in top_tables if table.rows]
    Page(
        "Evaluation", names, facts, lines, viewer, tables, drawn, top_tables, figures["warnings"]
    ).write(path)


def _describe_detections(pairs: Sequence[Pair]) -> dict[str, str]:
    return describe_runs(side.record for side in dict.fromkeys(pair.sets[0] for pair in pairs))


def _describe_filters(options: EvaluationOptions) -> str:
    min_points = max(options.min_points, options.metric.min_points)
    filters = [f"ground truth with {min_points} or more points"] if min_points else []
    filters += [f"labels {text}" for text in options.labels]
    return ", ".join(filters) or "none"


def _draw_charts(result: Evaluation, test: AbTest | None) -> list[Any]:
    figures, scorer = result.figures, result.scorer
    scored = [name for name, row in figures["classes"].items() if row["truth"]]
    bands = figures["ranges"]
    by_range = {name: [band["classes"][name]["AP"] for band in bands.values()] for name in scored}
    lowest_score = scorer.found.boxes.scores.min(initial=1.0)
    confusion_title = (
        f"Confusion within 2 m, of all detections: scores of {lowest_score:.2f} and more"
    )
    errors = scorer.measure_errors()
    return [
        *_draw_curves([test.scorer, test.other_scorer] if test else [scorer]),
        draw_bars_by_class("AP by range", list(bands), by_range),
        draw_confusion(confusion_title, ("Ground truth", "Detected as"), _count_confusions(scorer)),
        draw_histogram("Position error (m)", errors["translation"]),
        draw_histogram("Size error (1 - IoU)", errors["scale"]),
        draw_histogram("Heading error (°)", np.degrees(errors["orientation"])),
    ]


def _draw_curves(scorers: Sequence[Scorer]) -> list[Any]:
    """Draw a chart for each match distance, with the curves of one scorer or of two."""
    mode, labels = scorers[0].headline, list(map(Label, np.unique(scorers[0].truth.boxes.labels)))
    sides = [
        {label.name: scorer.compute_curves(label, mode) for label in labels} for scorer in scorers
    ]
    return [
        draw_precision_recall(
            f"Precision and recall within {metres:g} m" + " (dashed: the other)" * (len(sides) > 1),
            [{name: curves[i] for name, curves in side.items()} for side in sides],
        )
        for i, metres in enumerate(mode.thresholds)
    ]


def _count_confusions(scorer: Scorer) -> Counter[tuple[str, str]]:
    """Count the boxes by true and detected class.

    Boxes without a match in their own class are matched again, across classes.
    """
    counts = Counter((box.label, box.label) for box in scorer.found.boxes[scorer.hits])
    found, truth = scorer.found.part(~scorer.hits), scorer.truth.part(~scorer.is_found)
    sides = found.boxes.geometry, found.frames, truth.boxes.geometry, truth.frames
    (partners,) = match(*sides, CENTRE_BEV, (metrics.ERROR_DISTANCE_M,))
    true_names = list(map(label_name, truth.boxes.labels.tolist()))
    for label, partner in zip(found.boxes.labels.tolist(), partners.tolist(), strict=True):
        true_name = "none" if partner == UNMATCHED else true_names[partner]
        counts[true_name, label_name(label)] += 1
    counts.update((true_names[i], "none") for i in np.setdiff1d(range(len(true_names)), partners))
    return counts


def _build_viewer(result: Evaluation, test: AbTest | None) -> Viewer:
    if test:
        pairs, layers = test.pairs, _build_change_layers(test) + _build_layers(test.scorer)
        ranking, word = abs(_measure_frame_gains(test)), "most changed"
    else:
        pairs, layers = result.pairs, _build_layers(result.scorer)
        ranking, word = result.scorer.count_errors(len(pairs)).sum(axis=0), "worst"
    viewer = build_viewer(pairs, ranking, word, layers, result.options.clouds)
    viewer.notes.append(
        "A true positive has the right class and lies within 2 m. The counts follow the score slider."
    )
    return viewer


def _build_layers(scorer: Scorer) -> list[Layer]:
    """Build the layers. A true box becomes a miss when the slider hides its detection."""
    found, truth, hits, is_found = scorer.found, scorer.truth, scorer.hits, scorer.is_found
    found_up_to = np.full(len(truth.boxes), -1)
    found_up_to[scorer.near_matches[hits]] = convert_to_levels(found.boxes.scores[hits])
    lowest, highest = np.zeros(is_found.sum(), np.int64), np.full_like(found_up_to, TOP_LEVEL)
    return [
        Layer(
            "matched ground truth", _GREY, 1, truth.part(is_found), lowest, found_up_to[is_found]
        ),
        Layer.from_detections("true positives", _GREEN, 2, found.part(hits)),
        Layer("false negatives", _RED, 2, truth, found_up_to + 1, highest),
        Layer.from_detections("false positives", _YELLOW, 2, found.part(~hits)),
    ]


def _measure_frame_gains(test: AbTest) -> Values:
    """Return a number for each frame that is above 0 if we do better on it than the other.

    Misses decide, and false positives only break a tie, so that a blind detector never wins.
    """
    ours, other = (side.count_errors(len(test.pairs)) for side in (test.scorer, test.other_scorer))
    misses, false_positives = other - ours
    return np.asarray(misses + false_positives / (abs(false_positives).max() + 1))


def _describe_changed_frames(test: AbTest) -> str:
    """Return a sentence with the numbers of frames that got better and worse."""
    gains = _measure_frame_gains(test)
    return (
        f"Better frames: {(gains > 0).sum()}. Worse frames: {(gains < 0).sum()}. A better frame has fewer "
        "misses than on the other side, or as many and fewer false positives."
    )


def _build_frames_table(test: AbTest) -> Table:
    """Return the table of the frames that have gained most, and lost most."""
    frame_gains = _measure_frame_gains(test)
    ours, other = (
        scorer.count_errors(len(test.pairs)) for scorer in (test.scorer, test.other_scorer)
    )
    rows = []
    for word, gains in (("better", frame_gains), ("worse", -frame_gains)):
        for i in np.argsort(-gains, kind="stable")[: min(_ROWS, (gains > 0).sum())]:
            counts = (
                f"{before} → {after}" for before, after in zip(other[:, i], ours[:, i], strict=True)
            )
            rows.append([describe_frame(test.pairs[i]), word, *counts])
    return Table(
        "Frames that changed most (other → this)", ["Frame", "", "Misses", "False positives"], rows
    )


def _build_change_layers(test: AbTest) -> list[Layer]:
    """Return viewer layers of objects that only one detector finds, and the other's false ones."""
    ours, other, truth = test.scorer, test.other_scorer, test.scorer.truth
    layers = [
        Layer.from_detections(name, colour, width, pool)
        for name, colour, width, pool in (
            ("only this finds it", _CYAN, 6, truth.part(ours.is_found & ~other.is_found)),
            (
                "only the other finds it",
                _MAGENTA,
                6,
                truth.part(other.is_found & ~ours.is_found),
            ),
            ("the other's false positives", _BROWN, 1, other.found.part(~other.hits)),
        )
    ]
    return [layer._replace(has_scores=False) for layer in layers]


def write_comparison(
    path: Path, result: Comparison, names: Mapping[str, str], clouds: CloudInput
) -> None:
    """Write the report of `compare`. `names` has the input files by role, and `clouds` is `--clouds`."""
    figures, differences = result.figures, result.differences
    drawn = [
        draw_histogram(f"Difference: {words}", differences.gaps[key])
        for key, words in _QUANTITIES.items()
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
        "Comparison",
        names,
        facts,
        lines,
        _build_comparison_viewer(differences, clouds),
        tables,
        drawn,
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


def _build_comparison_viewer(differences: Differences, clouds: CloudInput) -> Viewer:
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
        Layer.from_detections("only A", _RED, 2, only_a),
        Layer.from_detections("only B", _YELLOW, 2, only_b),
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
