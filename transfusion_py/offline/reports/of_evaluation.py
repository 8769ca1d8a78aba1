"""The report of `transfusion evaluate`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from transfusion_py.geometry.boxes import Boxes, Label, label_name
from transfusion_py.offline.evaluation import matching, metrics
from transfusion_py.offline.evaluation.scoring import Evaluation, Scorer
from transfusion_py.offline.reports import charts, tables
from transfusion_py.offline.reports.page import write_page
from transfusion_py.offline.reports.viewer import Style, Viewer, build_viewer

_STYLES = {
    "found truth": Style("#9aa4b2", 1),
    "hits": Style("#35d07f"),
    "misses": Style("#ff5252"),
    "false alarms": Style("#ffc233"),
}


def write_report(
    path: Path, result: Evaluation, names: Mapping[str, str], clouds: str | None
) -> None:
    """Write the page."""
    figures, scorer = result.figures, result.scorer
    scored = [name for name, row in figures["classes"].items() if row["truth"]]
    by_threshold = {name: scorer.curves(Label[name], scorer.headline) for name in scored}
    drawn = [
        charts.precision_recall(
            f"Precision and recall within {metres:g} m", {n: by_threshold[n][i] for n in scored}
        )
        for i, metres in enumerate(scorer.headline.thresholds)
    ]
    bands = figures["ranges"]
    by_range = {name: [band["classes"][name]["AP"] for band in bands.values()] for name in scored}
    drawn.append(charts.bars_by_class("AP by range", list(bands), by_range))
    working = _at_best_thresholds(scorer, figures)
    drawn.append(
        charts.confusion(
            "Confusion within 2 m, at the thresholds of best F1",
            ("Truth", "Detected as"),
            _confusion(working),
        )
    )
    errors = scorer.errors()
    drawn += [
        charts.histogram("Position error (m)", errors["translation"]),
        charts.histogram("Size error (1 - IoU)", errors["scale"]),
        charts.histogram("Heading error (°)", np.degrees(errors["orientation"])),
    ]
    viewer = _viewer(result, working, clouds)
    if timings := result.pairs[0].sides[0].record.get("timings"):
        drawn.append(charts.time_by_stage("Time by stage", timings))
    else:
        viewer.notes.append("There is no time by stage: the detections have no run record.")
    lines = tables.evaluation_lines(figures)
    write_page(path, "Evaluation", names, lines, viewer, tables.evaluation_tables(figures), drawn)


def _at_best_thresholds(scorer: Scorer, figures: Mapping[str, Any]) -> Scorer:
    """AP needs the faintest detections too. In a picture they would bury the rest."""
    best = {
        name: row["best_F1"]["score_threshold"]
        for name, row in figures["classes"].items()
        if row["best_F1"]
    }
    thresholds = np.array(
        [best.get(label.name, max(best.values(), default=-np.inf)) for label in Label]
    )
    boxes = scorer.found.boxes
    return Scorer(
        scorer.found.part(boxes.scores > thresholds[boxes.labels]), scorer.truth, scorer.metric
    )


def _missed(scorer: Scorer, matches: matching.Indices) -> Any:
    return ~np.isin(np.arange(len(scorer.truth.boxes)), matches)


def _confusion(scorer: Scorer) -> Counter[tuple[str, str]]:
    """Hits as they are; what is left is matched again, blind to class."""
    hit = scorer.near_matches != matching.UNMATCHED
    found, truth = scorer.found.part(~hit), scorer.truth.part(_missed(scorer, scorer.near_matches))
    sides = found.boxes.geometry, found.frames, truth.boxes.geometry, truth.frames
    (blind,) = matching.match(*sides, matching.CENTRE_BEV, (metrics.ERROR_DISTANCE_M,))
    true_names = [*map(label_name, truth.boxes.labels.tolist()), "none"]  # UNMATCHED is -1
    counts = Counter(
        (name, name) for name in map(label_name, scorer.found.boxes.labels[hit].tolist())
    )
    counts.update(
        zip(
            [true_names[i] for i in blind],
            map(label_name, found.boxes.labels.tolist()),
            strict=True,
        )
    )
    counts.update((true_names[i], "none") for i in np.setdiff1d(np.arange(len(truth.boxes)), blind))
    return counts


def _viewer(result: Evaluation, scorer: Scorer, clouds: str | None) -> Viewer:
    hit, missed = scorer.near_matches != matching.UNMATCHED, _missed(scorer, scorer.near_matches)
    parts = (
        scorer.truth.part(~missed),
        scorer.found.part(hit),
        scorer.truth.part(missed),
        scorer.found.part(~hit),
    )

    def layers_of(frame: int) -> dict[str, Boxes]:
        return {
            name: part.boxes[part.frames == frame]
            for name, part in zip(_STYLES, parts, strict=True)
        }

    faults = np.bincount(
        np.concatenate([part.frames for part in parts[2:]]), minlength=len(result.pairs)
    )
    viewer = build_viewer(result.pairs, faults.tolist(), layers_of, _STYLES, clouds)
    viewer.notes.append(
        "A hit lies within 2 m. Detections under their class's threshold of best F1 are not drawn."
    )
    return viewer
