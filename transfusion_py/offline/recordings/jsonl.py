"""Reads and writes boxes as JSON Lines, with one frame on each line."""

import json
import math
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import starmap
from operator import itemgetter
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json

from transfusion_py.config.files import open_text
from transfusion_py.errors import InputError, join_some
from transfusion_py.geometry.boxes import (
    GEOMETRY,
    NO_ID,
    UNCOUNTED,
    Boxes,
    BoxesAtStamp,
    Labeller,
    VelocityReference,
    id_from_token,
    label_name,
)
from transfusion_py.messages.decoding import LabelParser

MAX_LINE_LENGTH = 16 * 1024 * 1024

_MAX_NUMBER = 1e9
_NUMBERS = (float, int)
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,40}")
_DEFAULTS = {
    **dict.fromkeys(GEOMETRY, math.nan),
    "score": 1.0,
    "points": float(UNCOUNTED),
    "roll": 0.0,
    "pitch": 0.0,
}
_SCORE, _POINTS, _ROLL = (list(_DEFAULTS).index(name) for name in ("score", "points", "roll"))
_OBJECT_KEYS = {*_DEFAULTS, "label", "id", "vx", "vy", "vz", "doubtful"}
_SCORE_NAME = re.compile(r"score|conf(?!ig)|prob(?!lem)|likelihood", re.IGNORECASE)
_MIN_VALUES = [0 if name in ("length", "width", "height") else -_MAX_NUMBER for name in _DEFAULTS]


def format_frame(frame: BoxesAtStamp, *, truth: bool = False) -> str:
    """Format a frame as one line. If it has tracks, they are the line's objects.

    Each number is the shortest text that gives its float32 back. Ground truth has no scores.
    """
    head: dict[str, Any] = {"stamp_ns": frame.stamp_ns, "frame_id": frame.frame_id}
    if not truth:
        rest = {
            "file": frame.file,
            "status": frame.status,
            "points": frame.points,
            "pillars": frame.pillars,
        }
        head.update({name: value for name, value in rest.items() if value is not None})
    if frame.velocity_relative_to != "ground":
        head["velocity_relative_to"] = frame.velocity_relative_to
    if frame.labelled_by:
        head["labelled_by"] = frame.labelled_by
    boxes, objects = frame.boxes if frame.tracks is None else frame.tracks, []
    names, columns = list(GEOMETRY), [boxes.scores, boxes.geometry]
    if boxes.tilts.any():
        names, columns = [*names, "roll", "pitch"], [*columns, boxes.tilts]
    template = ", ".join(f'"{name}": %s' for name in names)
    numbers = np.column_stack(columns).astype(np.float32).astype(str).tolist()
    for label, (score, *geometry), optional in zip(
        boxes.labels.tolist(), numbers, _format_optional_keys(boxes), strict=True
    ):
        scored = "" if truth else f'"score": {score}, '
        objects.append(
            f'{{"label": "{label_name(label)}", {scored}{template % tuple(geometry)}{optional}}}'
        )
    return f'{json.dumps(head)[:-1]}, "objects": [{", ".join(objects)}]}}\n'


def _format_optional_keys(boxes: Boxes) -> list[str]:
    """Format the keys that a box may lack, as one text for each box."""
    texts = ["" if points == UNCOUNTED else f', "points": {points}' for points in boxes.points]
    for row in np.flatnonzero(boxes.ids != NO_ID):
        texts[row] += f', "id": {boxes.ids[row]}'
    for row in np.flatnonzero(~np.isnan(boxes.velocities[:, 0])):
        vx, vy, vz = boxes.velocities[row].astype(np.float32).astype(str)
        texts[row] += f', "vx": {vx}, "vy": {vy}'
        if boxes.tilts.any():
            texts[row] += f', "vz": {vz}'
    for row in np.flatnonzero(boxes.doubtful):
        texts[row] += ', "doubtful": true'
    return texts


def read_frames(
    path: Path, label_parser: LabelParser, *, needs_scores: bool = False
) -> Iterator[BoxesAtStamp]:
    """Yield the frames of a file. A line needs only `stamp_ns` and `objects`.

    `label_parser` gives a name's class, or None to leave the object out. With `needs_scores`, a
    file is refused if only some of a frame's objects have a score, or if the scores may stand under
    a key that is not read. Raises InputError with the line and the key that is wrong.
    """
    number = 0
    try:
        with open_text(path) as file:
            while line := file.readline(MAX_LINE_LENGTH + 1):
                number += 1
                if len(line) > MAX_LINE_LENGTH:
                    raise ValueError(f"it is longer than {MAX_LINE_LENGTH} characters")
                if line := line.lstrip("\ufeff").strip():  # joined files keep their marks
                    yield _parse_frame(line, label_parser, needs_scores)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        cause = (
            f"it is not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
        )
        raise InputError(
            f"{path}, line {number}: {cause}. Each line must be one frame, as in "
            '{"stamp_ns": 0, "objects": []}.'
        ) from error


def _parse_json(line: str) -> Any:
    try:
        return from_json(line)  # several times faster, but with poorer messages
    except ValueError:
        return json.loads(line)


def _parse_frame(text: str, label_parser: LabelParser, needs_scores: bool) -> BoxesAtStamp:
    line = _parse_json(text)
    if not isinstance(line, dict) or not isinstance(objects := line.get("objects"), list):
        raise ValueError("it has no list of 'objects'")
    stamp: Any = line.get("stamp_ns")
    if type(stamp) not in _NUMBERS or not abs(stamp) < 2**62:
        raise ValueError(f"its 'stamp_ns' is {stamp!r:.40}, not a number of nanoseconds")
    labels = list(map(label_parser, _read_class_names(objects)))
    keys, columns = set().union(*objects), list(_DEFAULTS)
    if unscored := [item for item in objects if item.get("score") is None]:
        columns[_SCORE] = _find_score_key(line, unscored, needs_scores)
    table = _read_table(objects, columns, keys)
    wrong = ~((table >= _MIN_VALUES) & (table <= _MAX_NUMBER))
    if wrong.any():
        i, column = np.argwhere(wrong)[0]
        name = columns[column]
        raise ValueError(f"the '{name}' of its object {i + 1} is {objects[i].get(name)!r:.40}")
    boxes = Boxes.from_arrays(
        table[:, :_SCORE].copy(),
        np.frombuffer(bytearray(label or 0 for label in labels), np.uint8),
        table[:, _SCORE],
        table[:, _POINTS],
        table[:, _ROLL:],
        **_read_optional_columns(objects, keys),
    )
    if None in labels:
        boxes = boxes[np.array([label is not None for label in labels])]
    frame_id, status, file = (line.get(name) for name in ("frame_id", "status", "file"))
    return BoxesAtStamp(
        math.floor(stamp),
        str(frame_id or ""),
        boxes,
        str(status or "ok"),
        file=file and str(file),
        velocity_relative_to=_read_choice(line, "velocity_relative_to", VelocityReference)
        or "ground",
        labelled_by=_read_choice(line, "labelled_by", Labeller),
    )


def _find_score_key(line: dict[str, Any], unscored: list[Any], needs_scores: bool) -> str:
    """Return the key that holds the scores, such as `confidence`, of objects that lack `score`."""
    unknown = sorted(set().union(*unscored) - _OBJECT_KEYS)
    values = {key: [item[key] for item in unscored if key in item] for key in unknown}
    named = [key for key in values if _SCORE_NAME.search(key)]
    is_only_key = len(named) == 1 and len(unscored) == len(line["objects"])
    if is_only_key and all(type(value) in _NUMBERS for value in values[named[0]]):
        return named[0]
    shares = [key for key in values if any(type(v) is float and 0 < v < 1 for v in values[key])]
    lists = [key for key in line if _SCORE_NAME.search(key) and isinstance(line[key], list)]
    if needs_scores and (suspects := named or lists or shares):
        raise ValueError(
            f"its objects have no 'score', but there is {join_some(map(repr, suspects))}. Give each "
            "object its score as a number under 'score', or 1 if all are equally sure"
        )
    is_partly_scored = len(unscored) < len(line["objects"])
    if needs_scores and is_partly_scored and line.get("labelled_by") != "person":
        number = line["objects"].index(unscored[0]) + 1
        raise ValueError(
            f"its object {number} has no 'score', though others have one. Give it its score, or 1 "
            "if it is sure"
        )
    return "score"


def _read_choice(line: dict[str, Any], key: str, choices: Any) -> Any:
    value, allowed = line.get(key), get_args(choices)
    if value is not None and value not in allowed:
        raise ValueError(f"its '{key}' is {value!r:.40}, not {' or '.join(map(repr, allowed))}")
    return value


def _read_optional_columns(objects: list[dict[str, Any]], keys: set[str]) -> dict[str, Any]:
    """Read those of the ids, velocities and doubtful marks that any of the objects has."""
    columns = dict[str, Any]()
    if "id" in keys:
        _check_types(objects, "id", (*_NUMBERS, str), "a whole number or a text")
        columns["ids"] = [parse_id(item.get("id")) for item in objects]
    if not keys.isdisjoint(("vx", "vy")):
        columns["velocities"] = _read_velocities(objects)
    if "doubtful" in keys:
        _check_types(objects, "doubtful", (bool,), "true or false")
        columns["doubtful"] = [item.get("doubtful") is True for item in objects]
    return columns


def _read_velocities(objects: list[dict[str, Any]]) -> NDArray[np.float64]:
    """Read N x 3 velocities. One is unknown if `vx` and `vy` are both absent, null or NaN."""
    for name in ("vx", "vy", "vz"):
        _check_types(objects, name, _NUMBERS, "a number of m/s")
    axes = [_read_column(objects, "vx", math.nan), _read_column(objects, "vy", math.nan)]
    velocities = np.array([*axes, _read_column(objects, "vz", 0.0)], np.float64).T
    is_unknown = np.isnan(velocities[:, :2]).all(axis=1)
    for i in np.flatnonzero(~is_unknown & ~(abs(velocities) <= _MAX_NUMBER).all(axis=1)):
        found = {name: objects[i].get(name) for name in ("vx", "vy")}
        raise ValueError(f"the velocity of its object {i + 1} is {found!r:.80}, not two numbers")
    velocities[is_unknown] = math.nan
    return velocities


def _check_types(
    objects: list[dict[str, Any]], name: str, types: tuple[type, ...], expected: str
) -> None:
    for number, item in enumerate(objects, 1):
        if (value := item.get(name)) is not None and type(value) not in types:
            raise ValueError(
                f"the '{name}' of its object {number} is {value!r:.40}, not {expected}"
            )


def parse_id(value: float | str | None) -> int:
    """Turn an id from a file into a number. 7, 7.0 and "7" are the same id.

    Nothing, an empty text, -1 and NaN mean that there is no id. Any other value, such as a data
    set's token or a number beyond 63 bits, is hashed.
    """
    if isinstance(value, str) and _WHOLE_NUMBER.fullmatch(value):
        value = int(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and NO_ID <= value < 2**63:
        return value
    if not value or (isinstance(value, float) and math.isnan(value)):
        return NO_ID
    return id_from_token(str(value).encode(errors="backslashreplace"))


def _read_class_names(objects: list[Any]) -> list[str]:
    names: list[Any] = [item.get("label") if type(item) is dict else None for item in objects]
    if set(map(type, names)) - {str}:
        i = next(i for i, name in enumerate(names, 1) if not isinstance(name, str))
        raise ValueError(f"its object {i} has no 'label' in text")
    return names


def _read_table(
    objects: list[dict[str, Any]], columns: list[str], keys: set[str]
) -> NDArray[np.float64]:
    """Read a row of numbers for each object: the default for a missing one, and NaN for a wrong one."""
    table = np.empty((len(objects), len(columns)))
    table[:] = list(_DEFAULTS.values())
    present = [i for i, name in enumerate(columns) if name in keys]
    if len(present) > 1 and all(type(objects[0].get(columns[i])) in _NUMBERS for i in present):
        with suppress(KeyError, struct.error):  # packing is fast, but needs a number in every place
            rows = map(itemgetter(*(columns[i] for i in present)), objects)
            packed = b"".join(starmap(struct.Struct(f"{len(present)}d").pack, rows))
            table[:, present] = np.frombuffer(packed).reshape(len(objects), -1)
            return table
    for i in present:
        table[:, i] = _read_column(objects, columns[i], table[0, i])
    return table


def _read_column(objects: list[dict[str, Any]], name: str, default: float) -> list[Any]:
    """Read one key of every object: the default where it is missing, and NaN for a non-number."""
    values = (item.get(name) for item in objects)
    return [default if value is None else _keep_usable_number(value) for value in values]


def _keep_usable_number(value: Any) -> Any:
    return value if type(value) in _NUMBERS and abs(value) <= _MAX_NUMBER else math.nan
