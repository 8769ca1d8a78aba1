"""Detections and truth as JSON Lines: one frame a line."""

import codecs
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from transfusion_py.boxes import GEOMETRY, UNCOUNTED, Boxes, Frame, label_name
from transfusion_py.errors import InputError
from transfusion_py.io.object_messages import LabelOf

MAX_LINE_LENGTH = 16 * 1024 * 1024

_MAX_NUMBER = 1e9
_PLACES = ", ".join(f'"{name}": %s' for name in GEOMETRY)


def format_frame(frame: Frame, *, truth: bool = False) -> str:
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
    numbers = (
        np.column_stack([boxes.scores, boxes.geometry]).astype(np.float32).astype(str).tolist()
    )
    for label, (score, *geometry), points in zip(
        boxes.labels.tolist(), numbers, boxes.points, strict=True
    ):
        scored = "" if truth else f'"score": {score}, '
        counted = "" if points == UNCOUNTED else f', "points": {points}'
        objects.append(
            f'{{"label": "{label_name(label)}", {scored}{_PLACES % tuple(geometry)}{counted}}}'
        )
    return f'{json.dumps(head)[:-1]}, "objects": [{", ".join(objects)}]}}\n'


def read_frames(path: Path, label_of: LabelOf) -> Iterator[Frame]:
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
                    yield _frame(json.loads(line), label_of)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Name a JSON Lines file or a bag.") from None
    except (ValueError, RecursionError) as error:
        cause = (
            f"it is not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
        )
        raise InputError(
            f"{path}, line {number}: {cause}. Each line must be one frame, as in "
            '{"stamp_ns": 0, "objects": []}.'
        ) from None


def _frame(line: Any, label_of: LabelOf) -> Frame:
    if not isinstance(line, dict) or not isinstance(line.get("objects"), list):
        raise ValueError("it has no list of 'objects'")
    stamp = line.get("stamp_ns")
    if type(stamp) not in (int, float) or not abs(stamp) < 2**62:  # type: ignore[arg-type]
        raise ValueError(f"its 'stamp_ns' is {stamp!r:.40}, not a number of nanoseconds")
    rows, labels = [], []
    for i, item in enumerate(line["objects"], 1):
        if not isinstance(item, dict) or not isinstance(item.get("label"), str):
            raise ValueError(f"its object {i} has no 'label' in text")
        row = [*map(item.get, GEOMETRY), item.get("score"), item.get("points")]
        row[7:] = 1.0 if row[7] is None else row[7], UNCOUNTED if row[8] is None else row[8]
        for name, value in zip((*GEOMETRY, "score", "points"), row, strict=True):
            least = 0 if name in ("length", "width", "height") else -_MAX_NUMBER
            if type(value) not in (float, int) or not least <= value <= _MAX_NUMBER:  # type: ignore[operator]
                raise ValueError(f"the '{name}' of its object {i} is {value!r:.40}")
        if (label := label_of(item["label"])) is not None:
            rows.append(row)
            labels.append(label)
    table = np.array(rows, np.float64).reshape(-1, 9)
    boxes = Boxes.of(table[:, :7], labels, table[:, 7], table[:, 8])
    frame_id, status, file = (line.get(name) for name in ("frame_id", "status", "file"))
    return Frame(
        math.floor(line["stamp_ns"]),
        str(frame_id or ""),
        boxes,
        str(status or "ok"),
        file=file and str(file),
    )
