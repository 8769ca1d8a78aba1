"""Writes evaluations and comparisons as sentences and tables, for the terminal and the report."""

from statistics import fmean

from transfusion_py.offline.evaluation.ab_test import AbTestFigures, Change, ChangeFigures
from transfusion_py.offline.evaluation.comparison import ComparisonFigures
from transfusion_py.offline.evaluation.evaluation import Figures
from transfusion_py.offline.evaluation.figures import ClassFigures
from transfusion_py.offline.evaluation.intervals import MEASURES
from transfusion_py.offline.evaluation.tracking_figures import Steadiness, TrackingFigures
from transfusion_py.offline.reports.tables import Table, format_number, format_spread

NO_TRUTH = "no truth"
_MAX_LABELS = 100
_FRAME_WORDS = {
    "skipped_by_detector": "paired frames were skipped by the detector, and their truth counts as missed",
    "only_truth": "truth frames have no detections by name or within 75 ms, and are not scored",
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
MEASURE_WORDS = ("AP", "Precision", "Recall", "False positives a frame")


def describe_lost_frames(figures: Figures) -> list[str]:
    """Return a sentence for each kind of frame that was skipped or found no partner."""
    counts = figures["frames"]
    return [f"{counts[name]} {words}." for name, words in _FRAME_WORDS.items() if counts[name]]


def write_summary(figures: Figures) -> list[str]:
    """Return the mAP as a headline, and lines on its definition and on what was scored."""
    headline = f"mAP {format_number(figures['mAP'])}"
    if "mAPH" in figures:
        headline += f"   mAPH {format_number(figures['mAPH'])}"
    region = figures["region"]
    lines = [headline]
    if tracking := list(figures.get("tracking", {}).values()):
        lines.append(
            f"Tracks, as the mean over the classes: MOTA {fmean(t['MOTA'] for t in tracking):.3f}, "
            f"IDF1 {fmean(t['IDF1'] for t in tracking):.3f}. "
            f"Id switches: {sum(t['id_switches'] for t in tracking)}."
        )
    lines += [
        f"Definition ({figures['metric']}): {figures['definition']}.",
        f"{figures['truth']} true objects in {figures['frames']['paired']} paired frames.",
        f"Region scored: {region['description']}. It leaves out {region['truth_left_out']} true objects.",
    ]
    if few := figures["truth_with_too_few_points"]:
        lines.append(f"{few} true objects have too few points, and are left out.")
    if doubtful := figures["doubtful_truth"]:
        lines.append(
            f"{doubtful} true objects are marked doubtful. They and their detections are left out."
        )
    if by_model := figures["model_labelled_frames"]:
        lines.append(
            f"The ground truth of {by_model} frames is model-labelled, so there the figures show "
            "agreement with that model, not accuracy."
        )
    lines += describe_lost_frames(figures)
    if absent := [name for name, row in figures["classes"].items() if not row["truth"]]:
        lines.append(f"The mean leaves out {', '.join(absent)}, for lack of truth.")
    return lines


def write_verdict(against: AbTestFigures) -> list[str]:
    """Return the verdict of `--against`, and a line with its exceptions and what it rests on."""
    basis = f"That rests on {against['frames']} frames that both have, in {against['stretches']} stretches."
    return [
        f"Against {against['other']}: {against['verdict']}.",
        f"{describe_exceptions(against)} {basis}".strip(),
    ]


def describe_exceptions(changes: ChangeFigures) -> str:
    """Name the classes that have collapsed or cannot be judged. Return "" if there are none."""
    groups = {
        "Collapsed, and hardly found any more": changes["collapsed"],
        "Hardly found by the other side": changes["collapsed_in_other"],
        "Not judged, for lack of evidence": changes["unjudged"],
    }
    return " ".join(f"{words}: {', '.join(names)}." for words, names in groups.items() if names)


def build_tables(figures: Figures) -> list[Table]:
    """Build the tables of an evaluation, the main one first."""
    scored = [name for name, row in figures["classes"].items() if row["truth"]]
    build_details = _build_matching_table if "mAPH" in figures else _build_errors_table
    tables = [
        _build_class_table(figures),
        _build_range_table(figures, scored),
        build_details(figures, scored),
    ]
    if "tracking" in figures:
        tables.append(_build_tracking_table(figures["tracking"]))
    if "steadiness" in figures:
        tables.append(_build_steadiness_table(figures["steadiness"]))
    return [*tables, _build_labels_table(figures)]


def build_against_table(against: AbTestFigures) -> Table:
    """Build the table of `--against`."""
    return build_changes_table(f"Against {against['other']}", against, ("Other", "This"))


def build_changes_table(title: str, changes: ChangeFigures, sides: tuple[str, str]) -> Table:
    """Build a table with four rows for each class.

    `sides` has the column titles: first that of the other detector, then ours.
    """
    rows = []
    for name, row in changes["classes"].items():
        for i, (measure, words) in enumerate(zip(MEASURES, MEASURE_WORDS, strict=True)):
            heading, verdict = ("", "") if i else (f"{name} ({row['truth']})", row["verdict"])
            rows.append([heading, words, *_format_change(row[measure]), verdict])
    return Table(
        title, ["Class (true boxes)", "", *sides, "Change", "98 % interval", "Verdict"], rows
    )


def _format_change(change: Change) -> list[str]:
    def format_signed(value: float) -> str:
        return f"{round(value, 3) + 0.0:+.3f}"  # adding 0 turns -0 into +0

    step = "-" if change["change"] is None else format_signed(change["change"])
    interval = " to ".join(map(format_signed, change["interval"] or ())) or "-"
    return [format_number(change["other"]), format_number(change["value"]), step, interval]


def _build_class_table(figures: Figures) -> Table:
    has_heading, rows = "mAPH" in figures, []
    for name, row in figures["classes"].items():
        cells = [
            name,
            str(row["truth"]),
            str(row["detections"]),
            format_number(row["AP"], NO_TRUTH),
        ]
        if has_heading:
            cells.append(format_number(row["APH"], NO_TRUTH))
        best = row["best_F1"]
        cells += (
            [format_number(best["F1"]), format_number(best["score_threshold"])]
            if best
            else ["-", "-"]
        )
        rows.append([*cells, format_number(row["precision"]), format_number(row["recall"])])
    kinds = ["AP", "APH"] if has_heading else ["AP"]
    columns = ["Class", "Truth", "Detections", *kinds, "Best F1", "at score", "Precision", "Recall"]
    return Table("By class", columns, rows)


def _build_range_table(figures: Figures, scored: list[str]) -> Table:
    def format_with_count(row: ClassFigures) -> str:
        return f"{format_number(row['AP'])} ({row['truth']})" if row["truth"] else NO_TRUTH

    rows = [
        [
            band,
            format_number(part["mAP"]),
            *(format_with_count(part["classes"][name]) for name in scored),
        ]
        for band, part in figures["ranges"].items()
    ]
    return Table("AP by range (true objects)", ["Range", "mAP", *scored], rows)


def _build_matching_table(figures: Figures, scored: list[str]) -> Table:
    rows = []
    for mode, part in figures["modes"].items():
        by_class = [part["classes"][name] for name in scored]
        pairs = [(part["mAP"], part["mAPH"]), *((row["AP"], row["APH"]) for row in by_class)]
        rows.append([_MODE_WORDS[mode], *(f"{ap:.2f} / {aph:.2f}" for ap, aph in pairs)])
    columns = [f"{name} ({figures['classes'][name]['truth']})" for name in scored]
    return Table("AP / APH by way of matching", ["Matching", "Mean", *columns], rows)


def _build_errors_table(figures: Figures, scored: list[str]) -> Table:
    rows = []
    for name in scored:
        row = figures["classes"][name]
        errors = row["translation_error"], row["scale_error"], row["orientation_error"]
        rows.append(
            [name, str(row["truth"]), *map(format_number, (*errors, row["median_axis_error_deg"]))]
        )
    kinds = ["Translation (m)", "Scale (1 - IoU)", "Orientation (rad)", "Median axis (°)"]
    return Table("Errors of the matches within 2 m", ["Class", "Truth", *kinds], rows)


def _build_tracking_table(tracking: dict[str, TrackingFigures]) -> Table:
    rows = []
    for name, row in tracking.items():
        scores = map(format_number, (row["MOTA"], row["IDF1"], row["AMOTA"]))
        errors = map(format_number, (row["velocity_error"], row["velocity_error_p95"]))
        rows.append([name, str(row["truth"]), *scores, str(row["id_switches"]), *errors])
    scores_shown = ["MOTA", "IDF1", "AMOTA", "Id switches", "Velocity error (m/s): median", "95 %"]
    return Table("Tracking, within 2 m", ["Class", "Truth", *scores_shown], rows)


def _build_steadiness_table(steadiness: Steadiness) -> Table:
    rows = []
    for name, row in {"All": steadiness, **steadiness["classes"]}.items():
        shares = row["heading_flips"], row["class_changes"], row["id_changes"]
        cells = ["-" if share is None else f"{100 * share:.1f} %" for share in shares]
        rows.append([name, str(row["steps"]), *cells])
    columns = ["Class", "Steps", "Heading flips", "Class changes", "Id changes"]
    return Table("Changes from one frame to the next", columns, rows)


def _build_labels_table(figures: Figures) -> Table:
    labels = list(figures["labels"].items())
    rows = [
        [name[:80], use["class"] or "left out", str(use["objects"])]
        for name, use in labels[:_MAX_LABELS]
    ]
    more = f", and {len(labels) - len(rows)} rarer ones" if len(labels) > len(rows) else ""
    return Table(f"Labels on both sides{more}", ["Label", "Scored as", "Objects"], rows)


def summarize_comparison(figures: ComparisonFigures) -> list[str]:
    """Return the verdict as a headline, its reason, and the faults that were recognised."""
    return [f"Verdict: {figures['verdict']}", figures["reason"], *figures["findings"].values()]


def build_comparison_tables(figures: ComparisonFigures) -> list[Table]:
    """Build the tables of a comparison, leaving out an empty one."""
    tables = (
        _build_counts_table(figures),
        _build_checks_table(figures),
        _build_latency_table(figures),
    )
    return [table for table in tables if table.rows]


def _build_counts_table(figures: ComparisonFigures) -> Table:
    frames, objects, keys = figures["frames"], figures["objects"], ("paired", "only_a", "only_b")
    marginal = str(objects["marginal_a"]), str(objects["marginal_b"])
    rows = [
        ["Frames", *(str(frames[key]) for key in keys)],
        ["Objects", *(str(objects[key]) for key in keys)],
        ["Objects just over the threshold", "", *marginal],
    ]
    return Table("Counts", ["", "Paired", "Only A", "Only B"], rows)


def _build_checks_table(figures: ComparisonFigures) -> Table:
    rows = []
    for name, check in figures["checks"].items():
        mark = "" if check["passed"] else "FAILS"
        rows.append([name, format_number(check["value"]), format_number(check["tolerance"]), mark])
    return Table("Checks", ["Check", "Value", "Tolerance", ""], rows)


def _build_latency_table(figures: ComparisonFigures) -> Table:
    a, b = figures["latency"]["a"], figures["latency"]["b"]
    rows = [
        [stage, format_spread(a.get(stage), 1), format_spread(b.get(stage), 1)] for stage in a | b
    ]
    return Table("Latency: median / 95 % / most", ["", "A", "B"], rows)
