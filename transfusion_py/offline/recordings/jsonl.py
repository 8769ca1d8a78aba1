"""Detections and truth as JSON Lines: one frame a line."""

import codecs
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from pydantic_core import from_json

from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import GEOMETRY, UNCOUNTED, Boxes, BoxesAtStamp, label_name
from transfusion_py.messages.decoding import LabelOf

MAX_LINE_LENGTH = 16 * 1024 * 1024

_MAX_NUMBER = 1e9
_NUMBERS = (float, int)
_DEFAULTS = {
    **dict.fromkeys(GEOMETRY, math.nan),
    "score": 1.0,
    "points": float(UNCOUNTED),
    "roll": 0.0,
    "pitch": 0.0,
}
_SCORE, _POINTS, _ROLL = (list(_DEFAULTS).index(name) for name in ("score", "points", "roll"))
_LEAST = [0 if name in ("length", "width", "height") else -_MAX_NUMBER for name in _DEFAULTS]


def format_frame(frame: BoxesAtStamp, *, truth: bool = False) -> str:
    """One line. Each number is the shortest text that gives its float32 back."""
    head: dict[str, Any] = {"stamp_ns": frame.stamp_ns, "frame_id": frame.frame_id}
    if not truth:
        rest = {
            "file": frame.file,
            "status": frame.status,
            "points": frame.points,
            "pillars": frame.pillars,
        }
        head.update({name: value for name, value in rest.items() if value is not None})
    boxes, objects = frame.boxes, []
    names, columns = list(GEOMETRY), [boxes.scores, boxes.geometry]
    if boxes.tilts.any():
        names, columns = [*names, "roll", "pitch"], [*columns, boxes.tilts]
    places = ", ".join(f'"{name}": %s' for name in names)
    numbers = np.column_stack(columns).astype(np.float32).astype(str).tolist()
    for label, (score, *geometry), points in zip(
        boxes.labels.tolist(), numbers, boxes.points, strict=True
    ):
        scored = "" if truth else f'"score": {score}, '
        counted = "" if points == UNCOUNTED else f', "points": {points}'
        objects.append(
            f'{{"label": "{label_name(label)}", {scored}{places % tuple(geometry)}{counted}}}'
        )
    return f'{json.dumps(head)[:-1]}, "objects": [{", ".join(objects)}]}}\n'


def read_frames(path: Path, label_of: LabelOf) -> Iterator[BoxesAtStamp]:
    """The frames of a file. A line needs only `stamp_ns` and `objects`."""
    number = 0
    try:
        with path.open("rb") as start:
            utf16 = start.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        with path.open(encoding="utf-16" if utf16 else "utf-8-sig") as file:
            while line := file.readline(MAX_LINE_LENGTH + 1):
                number += 1
                if len(line) > MAX_LINE_LENGTH:
                    raise ValueError(f"it is longer than {MAX_LINE_LENGTH} characters")
                if line := line.lstrip("\ufeff").strip():
                    yield _frame(_parsed(line), label_of)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Name a JSON Lines file or a bag.") from error
    except (ValueError, RecursionError) as error:
        cause = (
            f"it is not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
        )
        raise InputError(
            f"{path}, line {number}: {cause}. Each line must be one frame, as in "
            '{"stamp_ns": 0, "objects": []}.'
        ) from error


def _parsed(line: str) -> Any:
    try:
        return from_json(line)  # several times faster, but with poorer messages
    except ValueError:
        return json.loads(line)


def _frame(line: Any, label_of: LabelOf) -> BoxesAtStamp:
    if not isinstance(line, dict) or not isinstance(objects := line.get("objects"), list):
        raise ValueError("it has no list of 'objects'")
    stamp: Any = line.get("stamp_ns")
    if type(stamp) not in _NUMBERS or not abs(stamp) < 2**62:
        raise ValueError(f"its 'stamp_ns' is {stamp!r:.40}, not a number of nanoseconds")
    names = [item.get("label") if isinstance(item, dict) else None for item in objects]
    labels = [label_of(name) if isinstance(name, str) else _no_label(names) for name in names]
    table = np.array(
        [_column(objects, name, default) for name, default in _DEFAULTS.items()], np.float64
    ).T
    wrong = ~((table >= _LEAST) & (table <= _MAX_NUMBER))
    if wrong.any():
        i, column = np.argwhere(wrong)[0]
        name = list(_DEFAULTS)[column]
        raise ValueError(f"the '{name}' of its object {i + 1} is {objects[i].get(name)!r:.40}")
    if None in labels:
        table = table[[label is not None for label in labels]]
    boxes = Boxes.from_arrays(
        table[:, :_SCORE].copy(),
        [label for label in labels if label is not None],
        table[:, _SCORE],
        table[:, _POINTS],
        table[:, _ROLL:],
    )
    frame_id, status, file = (line.get(name) for name in ("frame_id", "status", "file"))
    return BoxesAtStamp(
        math.floor(stamp), str(frame_id or ""), boxes, str(status or "ok"), file=file and str(file)
    )


def _no_label(names: list[Any]) -> NoReturn:
    i = next(i for i, name in enumerate(names, 1) if not isinstance(name, str))
    raise ValueError(f"its object {i} has no 'label' in text")


def _column(objects: list[dict[str, Any]], name: str, default: float) -> list[Any]:
    """One value of every object: the default where it is missing, and NaN where it is no number."""
    values = [item.get(name, default) for item in objects]
    types = set(map(type, values))
    if types <= {float}:
        return values
    # A whole number may be too large for a float.
    if types <= {float, int} and max(map(abs, values)) <= _MAX_NUMBER:
        return values
    return [default if value is None else _number_or_nan(value) for value in values]


def _number_or_nan(value: Any) -> Any:
    return value if type(value) in _NUMBERS and abs(value) <= _MAX_NUMBER else math.nan
