"""The HTML report of `transfusion evaluate`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transfusion_py.geometry.boxes import Label, label_name
from transfusion_py.offline.evaluation import matching, metrics
from transfusion_py.offline.evaluation.ab_test import AbTest
from transfusion_py.offline.evaluation.evaluation import Evaluation, EvaluationOptions
from transfusion_py.offline.evaluation.pairing import Pair
from transfusion_py.offline.evaluation.scoring import Scorer
from transfusion_py.offline.recordings.provenance import describe_runs
from transfusion_py.offline.reports import ab_report, charts, evaluation_text
from transfusion_py.offline.reports.box_layers import TOP_LEVEL, Layer, convert_to_levels
from transfusion_py.offline.reports.page import Page
from transfusion_py.offline.reports.viewer import Viewer, build_viewer

_GREY, _GREEN, _RED, _YELLOW = "#9aa4b2", "#35d07f", "#ff5252", "#ffc233"


def write_report(
    path: Path, result: Evaluation, test: AbTest | None, names: Mapping[str, str]
) -> None:
    """Write the report. `test` is the result of `--against`; `names` has the files by role."""
    figures, facts = result.figures, _describe_detections(result.pairs)
    lines, top_tables = evaluation_text.write_summary(figures), []
    if test:
        other_facts = _describe_detections(test.other_pairs)
        facts.update({f"{subject} of the other": text for subject, text in other_facts.items()})
        lines = [
            *evaluation_text.write_verdict(test.figures),
            ab_report.describe_changed_frames(test),
            *lines,
        ]
        top_tables = [
            evaluation_text.build_against_table(test.figures),
            ab_report.build_frames_table(test),
        ]
    facts.update(Region=figures["region"]["description"], Filters=_describe_filters(result.options))

    drawn, viewer = _draw_charts(result, test), _build_viewer(result, test)
    if timings := result.pairs[0].sets[0].record.get("timings"):
        drawn.append(charts.draw_time_by_stage("Time by stage", timings))
    else:
        viewer.notes.append("There is no time by stage: the detections have no run record.")
    tables = evaluation_text.build_tables(figures)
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
        charts.draw_bars_by_class("AP by range", list(bands), by_range),
        charts.draw_confusion(
            confusion_title, ("Ground truth", "Detected as"), _count_confusions(scorer)
        ),
        charts.draw_histogram("Position error (m)", errors["translation"]),
        charts.draw_histogram("Size error (1 - IoU)", errors["scale"]),
        charts.draw_histogram("Heading error (°)", np.degrees(errors["orientation"])),
    ]


def _draw_curves(scorers: Sequence[Scorer]) -> list[Any]:
    """Draw a chart for each match distance, with the curves of one scorer or of two."""
    mode, labels = scorers[0].headline, list(map(Label, np.unique(scorers[0].truth.boxes.labels)))
    sides = [
        {label.name: scorer.compute_curves(label, mode) for label in labels} for scorer in scorers
    ]
    return [
        charts.draw_precision_recall(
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
    (partners,) = matching.match(*sides, matching.CENTRE_BEV, (metrics.ERROR_DISTANCE_M,))
    true_names = list(map(label_name, truth.boxes.labels.tolist()))
    for label, partner in zip(found.boxes.labels.tolist(), partners.tolist(), strict=True):
        true_name = "none" if partner == matching.UNMATCHED else true_names[partner]
        counts[true_name, label_name(label)] += 1
    counts.update((true_names[i], "none") for i in np.setdiff1d(range(len(true_names)), partners))
    return counts


def _build_viewer(result: Evaluation, test: AbTest | None) -> Viewer:
    if test:
        pairs, layers = test.pairs, ab_report.build_change_layers(test) + _build_layers(test.scorer)
        ranking, word = abs(ab_report.measure_frame_gains(test)), "most changed"
    else:
        pairs, layers = result.pairs, _build_layers(result.scorer)
        ranking, word = result.scorer.count_errors(len(pairs)).sum(axis=0), "worst"
    regions = [result.regions[pair.sets] for pair in pairs]
    viewer = build_viewer(pairs, ranking, word, layers, result.options.clouds, regions)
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
