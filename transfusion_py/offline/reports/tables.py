"""Tables of formatted text, for the terminal, the HTML reports and the Markdown in model folders."""

import html
import re
from collections.abc import Mapping
from typing import NamedTuple

# An underscore inside a word, as in most file names, has no meaning.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]|:(?=//)")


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


def escape_markdown(text: str) -> str:
    """Return text, such as a file's name, as one line that shows no link, picture or markup."""
    return html.escape(_MARKUP.sub(r"\\\g<0>", " ".join(text.split())), quote=False)


def format_markdown_table(table: Table) -> str:
    """Return a table with its title above it. All its text is escaped."""
    header, *rows = ([*map(escape_markdown, row)] for row in (table.columns, *table.rows))
    lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
    return f"{escape_markdown(table.title)}:\n\n" + "\n".join(lines)
