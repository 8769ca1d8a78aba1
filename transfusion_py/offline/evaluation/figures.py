"""Computes AP and related figures by class, matching mode and range.

A figure is None where there is no ground truth.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TypedDict

import numpy as np

from transfusion_py.geometry import Values
from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.evaluation import metrics
from transfusion_py.offline.evaluation.metrics import BestF1, Mode
from transfusion_py.offline.evaluation.scoring import Scorer

BAND_LIMITS_M = (25.0, 50.0, 90.0)

_ALWAYS_SHOWN = {Label.CAR, Label.TRUCK, Label.BUS, Label.BICYCLE, Label.PEDESTRIAN}


class ClassFigures(TypedDict, total=False):
    """The figures of one class.

    Only Autoware's metric has APH, and only nuScenes' has the three errors. Under `modes` and
    `ranges`, a class has only its counts, AP and APH.
    """

    truth: int
    detections: int
    AP: float | None
    AP_at: dict[str, float]
    APH: float | None
    APH_at: dict[str, float]
    precision: float | None
    recall: float | None
    false_positives: int
    best_F1: BestF1 | None
    median_axis_error_deg: float | None
    translation_error: float | None
    scale_error: float | None
    orientation_error: float | None


class MeanFigures(TypedDict, total=False):
    """The figures of all classes for one matching mode. The means skip classes without truth."""

    mAP: float | None
    mAPH: float | None
    truth: int
    classes: dict[str, ClassFigures]


class MetricFigures(MeanFigures, total=False):
    """All figures of a metric.

    The top level matches boxes by bird's-eye centre distance. `modes` repeats the figures for each
    matching mode, and `ranges` for each range band.
    """

    metric: str
    definition: str
    modes: dict[str, MeanFigures]
    ranges: dict[str, MeanFigures]


def list_range_bands(reach_m: float = math.inf) -> dict[str, tuple[float, float]]:
    """Return each range band's near and far limit in metres. The last band ends at `reach_m`."""
    limits = [0.0, *(limit for limit in BAND_LIMITS_M if limit < reach_m), reach_m]
    return {
        f"over {near:g} m" if math.isinf(far) else f"{near:g}-{round(far, 1):g} m": (near, far)
        for near, far in pairwise(limits)
    }


def compute_figures(scorer: Scorer, reach_m: float = math.inf) -> MetricFigures:
    """Compute every figure of the scorer's metric. The last range band ends at `reach_m`."""
    present = np.union1d(scorer.found.boxes.labels, scorer.truth.boxes.labels)
    labels = sorted(set(map(Label, present)) | _ALWAYS_SHOWN)
    modes = {
        name: _compute_means(scorer, labels, mode) for name, mode in scorer.metric.modes.items()
    }
    headline = next(iter(modes.values()))
    by_band = {name: scorer.select_range(*band) for name, band in list_range_bands(reach_m).items()}
    return {
        "metric": scorer.metric.name,
        "definition": scorer.metric.definition,
        **headline,
        "classes": {
            label.name: {**headline["classes"][label.name], **_compute_details(scorer, label)}
            for label in labels
        },
        "modes": modes,
        "ranges": {
            name: _compute_means(band, labels, scorer.headline)
            for name, band in by_band.items()
            if len(band.truth.boxes)
        },
    }


def _compute_means(scorer: Scorer, labels: Iterable[Label], mode: Mode) -> MeanFigures:
    classes = {label.name: _compute_aps(scorer, label, mode) for label in labels}
    means = MeanFigures(mAP=_average(row["AP"] for row in classes.values()))
    if not scorer.metric.is_nuscenes:
        means["mAPH"] = _average(row["APH"] for row in classes.values())
    return {**means, "truth": len(scorer.truth.boxes), "classes": classes}


def _compute_aps(scorer: Scorer, label: Label, mode: Mode) -> ClassFigures:
    def key_by_threshold(curves: Sequence[Values]) -> dict[str, float]:
        pairs = zip(mode.thresholds, curves, strict=False)
        return {f"{threshold:g}": metrics.compute_ap(curve) for threshold, curve in pairs}

    plain = key_by_threshold(scorer.compute_curves(label, mode))
    figures = ClassFigures(
        truth=scorer.truth_count(label),
        detections=int((scorer.found.boxes.labels == label).sum()),
        AP=_average(plain.values()),
        AP_at=plain,
    )
    if not scorer.metric.is_nuscenes:
        figures["APH_at"] = key_by_threshold(scorer.compute_curves(label, mode, with_heading=True))
        figures["APH"] = _average(figures["APH_at"].values())
    return figures


def _compute_details(scorer: Scorer, label: Label) -> ClassFigures:
    """Compute precision, recall, the best F1 and the errors, from the matches within 2 m."""
    truth, own = scorer.truth_count(label), scorer.found.boxes.labels == label
    scores, hits, errors = (
        scorer.found.boxes.scores[own],
        scorer.hits[own],
        scorer.measure_errors(label),
    )
    turns = np.minimum(errors["orientation"], np.pi - errors["orientation"])
    details = ClassFigures(
        precision=float(hits.mean()) if len(hits) else None,
        recall=float(hits.sum() / truth) if truth else None,
        false_positives=int((~hits).sum()),
        best_F1=metrics.find_best_f1(scores, hits, truth),
        median_axis_error_deg=float(np.degrees(np.median(turns))) if len(turns) else None,
    )
    if scorer.metric.is_nuscenes:
        means = {
            name: metrics.compute_mean_error(values, scores, hits, truth) if truth else None
            for name, values in errors.items()
        }
        details["translation_error"] = means["translation"]
        details["scale_error"] = means["scale"]
        details["orientation_error"] = means["orientation"]
    return details


def _average(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None
