"""Prints for the commands: results to standard output, progress and warnings to standard error."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from transfusion_py.errors import shorten
from transfusion_py.offline.checks import FAIL, Check
from transfusion_py.offline.reports.tables import Table, build_timing_table

CHECK_FAILED, BAD_INPUT = 1, 2


class LogHandler(logging.Handler):
    """Prints the package's warnings and notes, each only once."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (text := shorten(record.getMessage())) not in self._printed:
            self._printed.add(text)
            note_at(record.levelno, text)


def note_at(level: int, text: str) -> None:
    """Print a logged message to standard error, with the prefix `Warning:` for warnings."""
    note(f"Warning: {text}" if level >= logging.WARNING else text)


def note(text: str) -> None:
    """Print a message that is not a result to standard error."""
    print(text, file=sys.stderr)


def show_json(figures: Mapping[str, Any]) -> None:
    """Print figures for a program to read."""
    print(json.dumps(figures, indent=1, allow_nan=False))


def show(tables: Iterable[Table], lines: Iterable[str] = ()) -> None:
    """Print tables, then the lines that sum them up."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable

    # A pipe gets a generous width, so that no number is cut off.
    console = Console(
        markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200
    )
    for title, columns, rows in tables:
        table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for i, column in enumerate(columns):
            is_name = i == 0 or not column
            table.add_column(column, justify="left" if is_name else "right", overflow="fold")
        for row in rows:
            table.add_row(*row)
        console.print(title, style="bold")
        console.print(table, "")
    for line in lines:
        print(line, flush=True)


def format_counts(counts: Mapping[str, int], what: str) -> str:
    """Return a total with its parts, as in `3 objects (2 CAR, 1 BUS)`."""
    parts = ", ".join(f"{count} {name}" for name, count in counts.items())
    return f"{sum(counts.values())} {what}" + (f" ({parts})" if parts else "")


def show_run(name: str, results: Mapping[str, Any]) -> None:
    """Print the summary of a run: time by stage, frames, skips by reason, objects or tracks by class."""
    skipped = format_counts(results["skipped"], "skipped")
    kind = "road_users" if results.get("road_users") else "objects"
    found = format_counts(results[kind], kind.replace("_", " "))
    summary = f"{name}: {results['frames']} frames, {skipped}, {found}"
    if results["timings"] and sys.stdout.isatty():
        show([build_timing_table(results["timings"])])
    print(summary)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a function to call with the steps done and their total. Only a terminal shows a bar."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def show_checks(checks: Iterable[Check]) -> bool:
    """Print each check as it is made. Return whether none failed."""
    passed = True
    for level, subject, text in checks:
        print(f"  {level:<4}  {subject:<14} {text}", flush=True)
        if level == FAIL:
            passed = False
    return passed
