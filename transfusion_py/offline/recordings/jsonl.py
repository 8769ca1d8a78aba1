"""Reads and writes boxes as JSON Lines, with one frame on each line."""

import json
import math
import re
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count, pairwise
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from transfusion_py.errors import InputError, join_some
from transfusion_py.geometry import Indices, Values
from transfusion_py.geometry.boxes import (
    GEOMETRY,
    LENGTH,
    NO_ID,
    UNCOUNTED,
    YAW,
    Boxes,
    BoxesAtStamp,
    Labeller,
    VelocityReference,
    id_from_token,
    label_name,
)
from transfusion_py.messages.decoding import LabelParser
from transfusion_py.offline.recordings.files import reading_text
from transfusion_py.offline.recordings.labels import parse_labels

MAX_LINE_LENGTH = 16 * 1024 * 1024

_MAX_NUMBER = 1e9
_NUMBERS = (float, int)
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,40}")
_SCORE_NAME = re.compile(r"score|conf(?!ig)|prob(?!lem)|likelihood", re.IGNORECASE)
_NO_SCORE = -_MAX_NUMBER
# The numbers of an object, in the order in which `_pack_numbers` has them.
_COLUMNS = (*GEOMETRY, "score", "points", "roll", "pitch", "vx", "vy", "vz", "doubtful", "label")
_SCORE, _POINTS, _ROLL, _VX, _DOUBTFUL, _LABEL = map(
    _COLUMNS.index, ("score", "points", "roll", "vx", "doubtful", "label")
)
_EXPECTED = {"label": "a text", "id": "a whole number or a text", "doubtful": "true or false"}


class _Object(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """The keys of an object, with the values that stand for an absent one."""

    label: str
    x: float
    y: float
    z: float
    length: float
    width: float
    height: float
    yaw: float
    score: float = _NO_SCORE
    points: float = UNCOUNTED
    roll: float = 0.0
    pitch: float = 0.0
    vx: float = math.nan
    vy: float = math.nan
    vz: float = 0.0
    doubtful: bool = False
    id: int | float | str | None = None


class _Line(msgspec.Struct, forbid_unknown_fields=True):
    """The keys of a line."""

    stamp_ns: Any
    objects: list[_Object]
    frame_id: Any = None
    status: Any = None
    file: Any = None
    points: Any = None
    pillars: Any = None
    velocity_relative_to: Any = None
    labelled_by: Any = None


_DECODER = msgspec.json.Decoder(_Line)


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
) -> list[BoxesAtStamp]:
    """Read the frames of a file. A line needs only `stamp_ns` and `objects`.

    `label_parser` gives a name's class, or None to leave the object out. With `needs_scores`, a
    file is refused if only some objects have a score, or if the scores may stand under a key that is
    not read. Raises InputError with the line and the key that is wrong.
    """
    lines, ends, packed, ids = {}, [0], bytearray(), []
    codes = defaultdict[str, int](count().__next__)  # numbers the class names as they come
    for number, line in _read_lines(path, needs_scores):
        packed += _pack_numbers(line.objects, codes)
        ids += [item.id for item in line.objects]
        lines[number], line.objects = line, []
        ends.append(len(ids))

    table = np.frombuffer(packed).reshape(-1, len(_COLUMNS))
    is_detected = [needs_scores and line.labelled_by != "person" for line in lines.values()]
    if fault := _find_fault(table, np.repeat(np.array(is_detected, bool), np.diff(ends))):
        row, cause = fault
        place = bisect_right(ends, row) - 1
        raise _describe_fault(path, list(lines)[place], cause.format(row - ends[place] + 1))

    labels = parse_labels(list(codes), table[:, _LABEL].astype(np.int64), label_parser)
    boxes, frames, is_kept = _build_boxes(table, labels, ids), [], labels >= 0
    for line, (start, end) in zip(lines.values(), pairwise(ends), strict=True):
        own, kept = boxes[start:end], is_kept[start:end]
        frames.append(_build_frame(line, own if kept.all() else own[kept]))
    return frames


def _read_lines(path: Path, needs_scores: bool) -> Iterator[tuple[int, _Line]]:
    """Yield each line that is not empty, with its number from 1."""
    number = 0
    try:
        with reading_text(path) as file:
            while text := file.readline(MAX_LINE_LENGTH + 1):
                number += 1
                if len(text) > MAX_LINE_LENGTH:
                    raise ValueError(f"it is longer than {MAX_LINE_LENGTH} characters")
                if text := text.lstrip("\ufeff").strip():  # joined files keep their marks
                    yield number, _parse_line(text, needs_scores)
    except json.JSONDecodeError as error:
        raise _describe_fault(path, number, f"it is not JSON ({error.msg})") from error
    except (ValueError, RecursionError) as error:
        raise _describe_fault(path, number, str(error)) from error


def _describe_fault(path: Path, number: int, cause: str) -> InputError:
    example = '{"stamp_ns": 0, "objects": []}'
    return InputError(
        f"{path}, line {number}: {cause}. Each line must be one frame, as in {example}."
    )


def _parse_line(text: str, needs_scores: bool) -> _Line:
    try:
        line = _DECODER.decode(text)
    except msgspec.DecodeError:
        line = _convert_line(json.loads(text), needs_scores)
    if type(line.stamp_ns) not in _NUMBERS or not abs(line.stamp_ns) < 2**62:
        raise ValueError(f"its 'stamp_ns' is {line.stamp_ns!r:.40}, not a number of nanoseconds")
    for key, choices in (("velocity_relative_to", VelocityReference), ("labelled_by", Labeller)):
        if (value := getattr(line, key)) not in (None, *get_args(choices)):
            allowed = " or ".join(map(repr, get_args(choices)))
            raise ValueError(f"its '{key}' is {value!r:.40}, not {allowed}")
    return line


def _convert_line(line: Any, needs_scores: bool) -> _Line:
    """Take a line that has keys of its own, null or NaN. Raises ValueError if it is wrong."""
    objects = line.get("objects") if isinstance(line, dict) else None
    if not isinstance(objects, list) or not all(isinstance(item, dict) for item in objects):
        raise ValueError("it has no list of 'objects', each with its keys")
    score_key, required = _find_score_key(line, needs_scores), dict.fromkeys(("label", *GEOMETRY))
    keys = {key: key for key in _Object.__struct_fields__} | {score_key: "score"}
    known = {key: line.get(key) for key in _Line.__struct_fields__}
    known["objects"] = objects = [
        required
        | {keys[key]: value for key, value in item.items() if key in keys and value is not None}
        for item in objects
    ]
    try:
        return msgspec.convert(known, _Line)
    except msgspec.ValidationError as error:
        ((i, key),) = re.findall(r"objects\[(\d+)\]\.(\w+)", str(error))
        value, expected = objects[int(i)][key], _EXPECTED.get(key, "a number")
        raise ValueError(
            f"the '{key}' of its object {int(i) + 1} is {value!r:.40}, not {expected}"
        ) from error


def _find_score_key(line: dict[str, Any], needs_scores: bool) -> str:
    """Return the key that holds the scores, such as `confidence`, of objects that lack `score`."""
    if not (unscored := [item for item in line["objects"] if item.get("score") is None]):
        return "score"
    unknown = sorted(set().union(*unscored) - set(_Object.__struct_fields__))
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
    return "score"


def _pack_numbers(objects: list[_Object], codes: Mapping[str, int]) -> bytes:
    """Return a row of _COLUMNS for each object. This is the quickest way into an array."""
    pack = struct.Struct(f"{len(_COLUMNS)}d").pack
    return b"".join([
        pack(o.x, o.y, o.z, o.length, o.width, o.height, o.yaw,
             o.score, o.points, o.roll, o.pitch, o.vx, o.vy, o.vz, o.doubtful, codes[o.label])
        for o in objects
    ])  # fmt: skip


def _find_fault(table: Values, is_detected: NDArray[np.bool_]) -> tuple[int, str] | None:
    """Return the first wrong row, and the cause with a place for the object's number."""
    is_usable = (table >= -_MAX_NUMBER) & (table <= _MAX_NUMBER)
    is_usable[:, LENGTH:YAW] &= table[:, LENGTH:YAW] >= 0
    is_usable[np.isnan(table[:, _VX]) & np.isnan(table[:, _VX + 1]), _VX:_DOUBTFUL] = True
    if not is_usable.all():
        row, column = np.argwhere(~is_usable)[0]
        if column < _VX:
            return row, f"the '{_COLUMNS[column]}' of its object {{}} is {table[row, column]:g}"
        return row, "the velocity of its object {} is not two numbers, 'vx' and 'vy'"
    has_score = table[:, _SCORE] != _NO_SCORE
    if (is_detected & has_score).any() and (lacks_score := is_detected & ~has_score).any():
        return int(lacks_score.argmax()), (
            "its object {} has no 'score', though others have one. Give it a score, or mark a line "
            'that you have corrected with "labelled_by": "person"'
        )
    return None


def _build_boxes(table: Values, labels: Indices, ids: list[Any]) -> Boxes:
    return Boxes.from_arrays(
        table[:, :_SCORE].copy(),
        labels.clip(0),
        np.where(table[:, _SCORE] == _NO_SCORE, 1, table[:, _SCORE]),
        table[:, _POINTS],
        table[:, _ROLL:_VX].copy(),
        ids=NO_ID if ids.count(None) == len(ids) else list(map(parse_id, ids)),
        velocities=np.where(np.isnan(table[:, [_VX]]), np.nan, table[:, _VX:_DOUBTFUL]),
        doubtful=table[:, _DOUBTFUL],
    )


def _build_frame(line: _Line, boxes: Boxes) -> BoxesAtStamp:
    return BoxesAtStamp(
        math.floor(line.stamp_ns),
        str(line.frame_id or ""),
        boxes,
        str(line.status or "ok"),
        file=line.file and str(line.file),
        velocity_relative_to=line.velocity_relative_to or "ground",
        labelled_by=line.labelled_by,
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


def is_jsonl(path: Path) -> bool:
    """Tell whether a file of this name is JSON Lines."""
    return path.suffix.lower() == ".jsonl"
