"""Tables of formatted text, which both the terminal and the HTML reports show."""

from collections.abc import Mapping
from typing import NamedTuple


class Table(NamedTuple):
    """A titled table. The first column names each row."""

    title: str
    columns: list[str]
    rows: list[list[str]]


def format_number(value: float | None, missing: str = "-") -> str:
    """Format a figure with three decimals."""
    return missing if value is None else f"{value:.3f}"


def format_spread(values: Mapping[str, float] | None, digits: int) -> str:
    """Format a median, a 95th percentile and a maximum."""
    return " / ".join(f"{value:.{digits}f}" for value in values.values()) if values else "-"


def build_timing_table(timings: Mapping[str, Mapping[str, float]]) -> Table:
    """Build the table of a run record's times."""
    rows = [[stage, format_spread(values, 1)] for stage, values in timings.items()]
    return Table("Time by stage", ["Stage", "Median / 95 % / most"], rows)
