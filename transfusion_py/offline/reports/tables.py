"""Tables of text. The terminal and the report show the same ones."""

from collections.abc import Mapping
from typing import NamedTuple


class Table(NamedTuple):
    """A titled table. The first column names each row."""

    title: str
    columns: list[str]
    rows: list[list[str]]


def number(value: float | None, missing: str = "-") -> str:
    """A figure to three decimals."""
    return missing if value is None else f"{value:.3f}"


def spread_text(values: Mapping[str, float] | None, digits: int) -> str:
    """A median, a 95th percentile and a maximum."""
    return " / ".join(f"{value:.{digits}f}" for value in values.values()) if values else "-"


def timing_table(timings: Mapping[str, Mapping[str, float]]) -> Table:
    """A run record's times."""
    rows = [[stage, spread_text(values, 1)] for stage, values in timings.items()]
    return Table("Time by stage", ["Stage", "Median / 95 % / most"], rows)
