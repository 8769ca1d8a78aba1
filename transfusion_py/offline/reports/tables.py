"""Figures as tables of text. The terminal and the report show the same ones."""

from collections.abc import Mapping
from typing import Any, NamedTuple

NO_TRUTH = "no truth"
_MOST_LABELS = 100
_FRAME_WORDS = {
    "skipped_by_detector": "paired frames were skipped by the detector, and their truth counts as missed",
    "only_truth": "truth frames have no detections within 75 ms, and are not scored",
    "only_detections": "detection frames have no truth, and are not scored",
    "without_pose": "pairs lack the pose that links their frames, and are not scored",
}
_MODE_WORDS = {
    "center_distance_bev": "centre, from above",
    "center_distance": "centre, 3D",
    "plane_distance": "nearest plane",
    "iou_2d": "IoU 2D",
    "iou_3d": "IoU 3D",
}
QUANTITIES = {
    "position_m": "Position (m)",
    "size_m": "Size (m)",
    "heading_deg": "Heading (°)",
    "score": "Score",
}

Figures = Mapping[str, Any]


class Table(NamedTuple):
    """A titled table. The first column names each row."""

    title: str
    columns: list[str]
    rows: list[list[str]]


def number(value: float | None, missing: str = "-") -> str:
    """A figure to three decimals."""
    return missing if value is None else f"{value:.3f}"


def frame_lines(figures: Figures) -> list[str]:
    """The frames that were skipped or found no partner."""
    counts = figures["frames"]
    return [f"{counts[name]} {words}." for name, words in _FRAME_WORDS.items() if counts[name]]


def evaluation_lines(figures: Figures) -> list[str]:
    """The headline, its definition, and what it rests on."""
    means = "   ".join(
        f"{name} {number(figures[name])}" for name in ("mAP", "mAPH") if name in figures
    )
    frames = figures["frames"]
    absent = [name for name, row in figures["classes"].items() if not row["truth"]]
    lines = [
        means,
        f"Definition ({figures['metric']}): {figures['definition']}.",
        f"{figures['truth']} true objects in {frames['paired']} paired frames.",
        *frame_lines(figures),
    ]
    return lines + (
        [f"The mean leaves out {', '.join(absent)}, for lack of truth."] if absent else []
    )


def evaluation_tables(figures: Figures) -> list[Table]:
    """By class, by range, by way of matching, and the labels."""
    classes, kinds = figures["classes"], ["AP", "APH"] if "mAPH" in figures else ["AP"]
    scored = [name for name, row in classes.items() if row["truth"]]
    rows = []
    for name, row in classes.items():
        best = row["best_F1"] or {}
        precisions = [number(row[kind], NO_TRUTH) for kind in kinds]
        rest = [number(best.get("F1")), number(best.get("score_threshold"))]
        rows.append([name, str(row["truth"]), str(row["detections"]), *precisions, *rest])
    tables = [
        Table("By class", ["Class", "Truth", "Detections", *kinds, "Best F1", "at score"], rows)
    ]

    rows = [
        [band, number(part["mAP"]), *(_with_count(part["classes"][name]) for name in scored)]
        for band, part in figures["ranges"].items()
    ]
    tables.append(Table("AP by range (true objects)", ["Range", "mAP", *scored], rows))
    if "mAPH" in figures:
        rows = [
            [
                _MODE_WORDS[mode],
                _both(part, "m"),
                *(_both(part["classes"][name]) for name in scored),
            ]
            for mode, part in figures["modes"].items()
        ]
        columns = [f"{name} ({classes[name]['truth']})" for name in scored]
        tables.append(Table("AP / APH by way of matching", ["Matching", "Mean", *columns], rows))
    else:
        keys = ("translation_error", "scale_error", "orientation_error", "median_axis_error_deg")
        rows = [
            [name, str(classes[name]["truth"]), *(number(classes[name][k]) for k in keys)]
            for name in scored
        ]
        columns = [
            "Class",
            "Truth",
            "Translation (m)",
            "Scale (1 - IoU)",
            "Orientation (rad)",
            "Median axis (°)",
        ]
        tables.append(Table("Errors of the matches within 2 m", columns, rows))
    labels = list(figures["labels"].items())
    rows = [
        [name[:80], row["class"] or "left out", str(row["objects"])]
        for name, row in labels[:_MOST_LABELS]
    ]
    more = f", and {len(labels) - len(rows)} rarer ones" if len(labels) > len(rows) else ""
    return [*tables, Table(f"Labels on both sides{more}", ["Label", "Scored as", "Objects"], rows)]


def _with_count(row: Figures) -> str:
    return f"{number(row['AP'])} ({row['truth']})" if row["truth"] else NO_TRUTH


def _both(row: Figures, prefix: str = "") -> str:
    return f"{row[f'{prefix}AP']:.2f} / {row[f'{prefix}APH']:.2f}"


def comparison_lines(figures: Figures) -> list[str]:
    """The verdict, its reason, and the faults recognised."""
    return [f"Verdict: {figures['verdict']}", figures["reason"], *figures["findings"].values()]


def comparison_tables(figures: Figures) -> list[Table]:
    """The counts, the checks, the differences, and the latency."""
    objects, keys = figures["objects"], ("paired", "only_a", "only_b")
    rows = [
        [name.capitalize(), *(str(figures[name][key]) for key in keys)]
        for name in ("frames", "objects")
    ]
    rows.append(
        [
            "Objects just over the threshold",
            "",
            str(objects["marginal_a"]),
            str(objects["marginal_b"]),
        ]
    )
    tables = [Table("Counts", ["", "Paired", "Only A", "Only B"], rows)]
    rows = [
        [
            name,
            number(check["value"]),
            number(check["tolerance"]),
            "" if check["passed"] else "FAILS",
        ]
        for name, check in figures["checks"].items()
    ]
    tables.append(Table("Checks", ["Check", "Value", "Tolerance", ""], rows))
    if changes := figures["label_changes"]:
        tables.append(
            Table("Label changes", ["A to B", "Objects"], [[k, str(n)] for k, n in changes.items()])
        )
    parts = figures["differences"]
    rows = [
        [
            name,
            str(part["objects"]),
            *(_spread(part[key], 1 if key == "heading_deg" else 2) for key in QUANTITIES),
        ]
        for name, part in {"All": parts["all"], **parts["classes"], **parts["ranges"]}.items()
    ]
    tables.append(
        Table("Differences: median / 95 % / most", ["", "Objects", *QUANTITIES.values()], rows)
    )
    latency = figures["latency"]
    if stages := list(dict.fromkeys([*latency["a"], *latency["b"]])):
        rows = [
            [stage, *(_spread(latency[side].get(stage), 1) for side in "ab")] for stage in stages
        ]
        tables.append(Table("Latency: median / 95 % / most", ["", "A", "B"], rows))
    return tables


def timing_table(timings: Figures) -> Table:
    """A run record's times."""
    rows = [[stage, _spread(values, 1)] for stage, values in timings.items()]
    return Table("Time by stage", ["Stage", "Median / 95 % / most"], rows)


def _spread(values: Mapping[str, float] | None, digits: int) -> str:
    return " / ".join(f"{value:.{digits}f}" for value in values.values()) if values else "-"
