"""The report of `transfusion evaluate`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from transfusion_py.geometry.boxes import Label, label_name
from transfusion_py.offline.evaluation import matching, metrics
from transfusion_py.offline.evaluation.ab_test import Against
from transfusion_py.offline.evaluation.evaluation import Evaluation
from transfusion_py.offline.evaluation.scoring import Scorer
from transfusion_py.offline.recordings.provenance import describe_runs
from transfusion_py.offline.reports import charts, evaluation_text
from transfusion_py.offline.reports.box_layers import STEPS, Layer, levels_of
from transfusion_py.offline.reports.page import Page
from transfusion_py.offline.reports.viewer import Viewer, build_viewer

_GREY, _GREEN, _RED, _YELLOW = "#9aa4b2", "#35d07f", "#ff5252", "#ffc233"


def write_report(
    path: Path,
    result: Evaluation,
    against: Against | None,
    names: Mapping[str, str],
    clouds: str | None,
) -> None:
    """Write the page."""
    figures, sets = result.figures, dict.fromkeys(pair.sets[0] for pair in result.pairs)
    facts = describe_runs(one.record for one in sets)
    facts.update(Region=figures["region"]["description"], Filters=_filters(result))
    drawn, viewer = _charts(result), _viewer(result, clouds)
    if timings := next(iter(sets)).record.get("timings"):
        drawn.append(charts.time_by_stage("Time by stage", timings))
    else:
        viewer.notes.append("There is no time by stage: the detections have no run record.")
    lines, tables = (
        evaluation_text.lines(figures, against),
        evaluation_text.tables(figures, against),
    )
    Page("Evaluation", names, facts, lines, viewer, tables, drawn).write(path)


def _filters(result: Evaluation) -> str:
    rules = result.options
    least = max(rules.min_points, rules.metric.min_points)
    filters = [f"ground truth with {least} or more points"] if least else []
    filters += [f"labels {text}" for text in rules.labels]
    return ", ".join(filters) or "none"


def _charts(result: Evaluation) -> list[Any]:
    figures, scorer = result.figures, result.scorer
    scored = [name for name, row in figures["classes"].items() if row["truth"]]
    curves = {name: scorer.curves(Label[name], scorer.headline) for name in scored}
    drawn = [
        charts.precision_recall(
            f"Precision and recall within {metres:g} m", {name: curves[name][i] for name in scored}
        )
        for i, metres in enumerate(scorer.headline.thresholds)
    ]
    bands = figures["ranges"]
    by_range = {name: [band["classes"][name]["AP"] for band in bands.values()] for name in scored}
    least_score = scorer.found.boxes.scores.min(initial=1.0)
    confusion_title = (
        f"Confusion within 2 m, of all detections: scores of {least_score:.2f} and more"
    )
    errors = scorer.errors()
    return [
        *drawn,
        charts.bars_by_class("AP by range", list(bands), by_range),
        charts.confusion(confusion_title, ("Ground truth", "Detected as"), _confusion(scorer)),
        charts.histogram("Position error (m)", errors["translation"]),
        charts.histogram("Size error (1 - IoU)", errors["scale"]),
        charts.histogram("Heading error (°)", np.degrees(errors["orientation"])),
    ]


def _confusion(scorer: Scorer) -> Counter[tuple[str, str]]:
    """True positives as they are; what is left is matched again, blind to class."""
    counts = Counter((box.label, box.label) for box in scorer.found.boxes[scorer.hits])
    is_missed = ~np.isin(np.arange(len(scorer.truth.boxes)), scorer.near_matches)
    found, truth = scorer.found.part(~scorer.hits), scorer.truth.part(is_missed)
    sides = found.boxes.geometry, found.frames, truth.boxes.geometry, truth.frames
    (partners,) = matching.match(*sides, matching.CENTRE_BEV, (metrics.ERROR_DISTANCE_M,))
    true_names = list(map(label_name, truth.boxes.labels.tolist()))
    for label, partner in zip(found.boxes.labels.tolist(), partners.tolist(), strict=True):
        true_name = "none" if partner == matching.UNMATCHED else true_names[partner]
        counts[true_name, label_name(label)] += 1
    counts.update((true_names[i], "none") for i in np.setdiff1d(range(len(true_names)), partners))
    return counts


def _viewer(result: Evaluation, clouds: str | None) -> Viewer:
    """A true box turns into a false negative at the level where its detection is hidden."""
    scorer = result.scorer
    found, truth, hits = scorer.found, scorer.truth, scorer.hits
    found_up_to = np.full(len(truth.boxes), -1)
    found_up_to[scorer.near_matches[hits]] = levels_of(found.boxes.scores[hits])
    is_found = found_up_to >= 0
    lowest, highest = np.zeros(is_found.sum(), np.int64), np.full_like(found_up_to, STEPS)
    layers = [
        Layer(
            "matched ground truth", _GREY, 1, truth.part(is_found), lowest, found_up_to[is_found]
        ),
        Layer.of_detections("true positives", _GREEN, 2, found.part(hits)),
        Layer("false negatives", _RED, 2, truth, found_up_to + 1, highest),
        Layer.of_detections("false positives", _YELLOW, 2, found.part(~hits)),
    ]
    wrong = np.concatenate([truth.frames[~is_found], found.frames[~hits]])
    faults = np.bincount(wrong, minlength=len(result.pairs)).tolist()
    viewer = build_viewer(
        result.pairs, faults, layers, clouds, lambda pair: result.regions[pair.sets]
    )
    viewer.notes.append(
        "A true positive has its class, and lies within 2 m. The counts follow the score."
    )
    return viewer
