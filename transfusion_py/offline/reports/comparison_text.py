"""Writes a comparison as sentences and tables, for the terminal and the report."""

from transfusion_py.offline.comparison.comparison import ComparisonFigures
from transfusion_py.offline.reports.tables import Table, format_number, format_spread

QUANTITIES = {
    "position_m": "Position (m)",
    "size_m": "Size (m)",
    "heading_deg": "Heading (°)",
    "score": "Score",
}


def write_summary(figures: ComparisonFigures) -> list[str]:
    """Return the verdict as a headline, its reason, and the faults that were recognised."""
    return [f"Verdict: {figures['verdict']}", figures["reason"], *figures["findings"].values()]


def build_tables(figures: ComparisonFigures) -> list[Table]:
    """Build the tables of a comparison, leaving out the empty ones."""
    changes = [[change, str(count)] for change, count in figures["label_changes"].items()]
    tables = [
        _build_counts_table(figures),
        _build_checks_table(figures),
        Table("Label changes", ["A to B", "Objects"], changes),
        _build_differences_table(figures),
        _build_latency_table(figures),
    ]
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


def _build_differences_table(figures: ComparisonFigures) -> Table:
    parts, rows = figures["differences"], []
    for name, part in {"All": parts["all"], **parts["classes"], **parts["ranges"]}.items():
        cells = [format_spread(part[key], 1 if key == "heading_deg" else 2) for key in QUANTITIES]
        rows.append([name, str(part["objects"]), *cells])
    return Table("Differences: median / 95 % / most", ["", "Objects", *QUANTITIES.values()], rows)


def _build_latency_table(figures: ComparisonFigures) -> Table:
    a, b = figures["latency"]["a"], figures["latency"]["b"]
    rows = [
        [stage, format_spread(a.get(stage), 1), format_spread(b.get(stage), 1)] for stage in a | b
    ]
    return Table("Latency: median / 95 % / most", ["", "A", "B"], rows)
