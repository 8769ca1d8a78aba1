"""Writes boxes as CSV, with one row for each object and frame, or for each track."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from transfusion_py.geometry.boxes import GEOMETRY, UNCOUNTED, BoxesAtStamp
from transfusion_py.network.files import replacing
from transfusion_py.offline.labelling.track_rows import TrackRow

COLUMNS = (
    *("stamp_ns", "frame_id", "file", "labelled_by", "id", "label", "score", *GEOMETRY),
    *("roll", "pitch", "vx", "vy", "velocity_relative_to", "points", "doubtful", "vz"),
)

# A spreadsheet runs a cell that starts with one of these signs. Depending on its language, it
# also starts a cell after a semicolon or a tab, even inside quotes.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")


def write_csv(path: Path, frames: Iterable[BoxesAtStamp]) -> None:
    """Write the frames' boxes in their own frame of reference. Missing values stay empty."""
    _write_rows(path, COLUMNS, (row for frame in frames for row in _format_rows(frame)))


def write_track_csv(path: Path, tracks: Iterable[TrackRow]) -> None:
    """Write a row for each track, to the millimetre and the millisecond."""
    _write_rows(path, TrackRow._fields, (map(_format_cell, track) for track in tracks))


def _write_rows(path: Path, columns: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    with (
        replacing(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(rows)


def _format_rows(frame: BoxesAtStamp) -> Iterator[list[Any]]:
    boxes = frame.boxes
    head = [
        frame.stamp_ns,
        _escape_formulas(frame.frame_id),
        _escape_formulas(frame.file or ""),
        frame.labelled_by,
    ]
    for box, tilt, points, is_doubtful, vz in zip(
        boxes, boxes.tilts, boxes.points, boxes.doubtful, boxes.velocities[:, 2], strict=True
    ):
        motion = [_format_number(box.vx), _format_number(box.vy), frame.velocity_relative_to]
        yield [
            *head,
            box.id,
            box.label,
            *map(_format_number, (*box[1:], *tilt)),
            *(motion if box.vx is not None else [None] * len(motion)),
            None if points == UNCOUNTED else points,
            str(is_doubtful).lower(),
            None if box.vx is None else _format_number(vz),
        ]


def _format_cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.3f}"
    return _escape_formulas(value) if isinstance(value, str) else value


def _format_number(value: Any) -> str:
    return "" if value is None else np.format_float_positional(value, 6, trim="0")


def _escape_formulas(text: str) -> str:
    """Put an apostrophe wherever a spreadsheet could take text for a formula."""
    return _FORMULA_START.sub(r"\1'", text.replace("\0", ""))
