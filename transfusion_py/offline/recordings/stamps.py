"""Gives cloud files their stamps: by a period, by their names, or from a list."""

import math
import re
from collections.abc import Sequence
from datetime import datetime, timezone
from decimal import Decimal
from itertools import islice, pairwise
from pathlib import Path
from statistics import fmean, median_low
from typing import TypeVar

from transfusion_py.errors import InputError
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.recordings.files import TextRow, read_rows

DEFAULT_PERIOD_NS = 100_000_000
FROM_NAMES = "names"
KITTI_RAW_STAMPS = "timestamps.txt"
MAX_STAMP_NS = 2**31 * NS_PER_S  # the limit of a ROS header's stamp

_Number = TypeVar("_Number", int, Decimal)

_NUMBER = re.compile(r"[+-]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})(e[+-]?\d{1,2})?", re.I | re.ASCII)
_DATE = re.compile(r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)(\.\d{1,40})?Z?", re.ASCII)
_LAST_NUMBER = re.compile(r"(\d+)(?:\.(\d+))?\D*$", re.ASCII)
_SECONDS_AND_NANOSECONDS = re.compile(r"(\d{10})[_-](\d{1,9})\D*$", re.ASCII)
_CALENDAR_NAME = re.compile(r"20\d\d\D?[01]\d\D?[0-3]\d[-_T ](\d\d\D?){3}(\d{1,9})?\D*$", re.ASCII)
_UNITS_NS = (NS_PER_S, 1_000_000, 1_000, 1)
_PERIODS_NS = range(20_000_000, 20 * NS_PER_S)  # a factor of 1000, so only one unit can fit
_DATES_NS = range(300_000_000 * NS_PER_S, MAX_STAMP_NS)  # from the year 1979
_MAX_STEP_NS = 3600 * NS_PER_S  # with larger steps, the numbers only look like dates
_MIN_STEP_NS = 5_000_000  # with smaller ones, they count frames
_RECENT_DATES_NS = range(1_200_000_000 * NS_PER_S, 2_000_000_000 * NS_PER_S)  # 2008 to 2033
_KITTI_RAW_CLOUDS = "data"


class FrameNumbersError(InputError):
    """Numbers that were to be stamps count frames."""


def parse_number(text: str) -> Decimal | None:
    """Parse a number exactly, because a float would round a stamp. Return None for other text."""
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def is_stamps_path(option: str) -> bool:
    """Tell whether this value of `--stamps` is a path, and neither a period nor `names`."""
    return option != FROM_NAMES and parse_number(option) is None


def make_periodic_stamps(count: int, period_ns: int = DEFAULT_PERIOD_NS) -> list[int]:
    """Return `count` stamps that start at 0 and are one period apart."""
    return [i * period_ns for i in range(count)]


def read_stamps(files: Sequence[Path], option: str) -> list[int]:
    """Return each file's stamp in nanoseconds, for this value of `--stamps`.

    Raises InputError unless every file gets a stamp of its own.
    """
    if option == FROM_NAMES:
        return _read_names(files)
    if (period_s := parse_number(option)) is None:
        return _read_list(Path(option), len(files))
    if not Decimal("0.001") <= period_s <= 60:
        raise InputError(
            f"--stamps {option} is not a period from 0.001 to 60 seconds. For a lidar that turns "
            "at 20 Hz, give --stamps 0.05."
        )
    return make_periodic_stamps(len(files), round(period_s * NS_PER_S))


def find_dates_in_names(files: Sequence[Path]) -> list[int] | None:
    """Return the stamps of `--stamps names` if the names are clearly Unix times, else None."""
    try:
        stamps = _read_names(files) if files else []
    except InputError:
        return None
    # Ids of ten digits, such as 1000000001 or 2023111401, would pass for whole seconds.
    dates = _DATES_NS if any(stamp % NS_PER_S for stamp in stamps) else _RECENT_DATES_NS
    step_ns = median_low(_list_steps(stamps) or [_MIN_STEP_NS])
    are_dates = stamps and step_ns >= _MIN_STEP_NS and all(stamp in dates for stamp in stamps)
    return stamps if are_dates else None


def find_kitti_raw_clouds(folder: Path) -> Path | None:
    """Find the folder of clouds in one of KITTI's raw drives, or in its `velodyne_points`."""
    for sensor in (folder / "velodyne_points", folder):
        if (sensor / KITTI_RAW_STAMPS).is_file() and (sensor / _KITTI_RAW_CLOUDS).is_dir():
            return sensor / _KITTI_RAW_CLOUDS
    return None


def find_kitti_raw_stamps(files: Sequence[Path]) -> list[int] | None:
    """Return the stamps of clouds from a raw drive of KITTI, whose names are lines of its list."""
    folders = {file.absolute().parent for file in files}
    if len(folders) != 1 or find_kitti_raw_clouds((folder := folders.pop()).parent) != folder:
        return None
    path = folder.parent / KITTI_RAW_STAMPS
    rows = {row.line_number - 1: row for row in read_rows(path)}
    if not all(file.stem.isdecimal() and int(file.stem) in rows for file in files):
        return _read_list(path, len(files))
    return _parse_list([rows[int(file.stem)] for file in files])


def _read_names(files: Sequence[Path]) -> list[int]:
    numbers: dict[Decimal, Path] = {}
    for file, number in zip(files, _join_fractions(_split_names(files)), strict=True):
        if numbers.setdefault(number, file) is not file:
            raise InputError(
                f"{numbers[number]} and {file} have the same stamp in their names. Remove one, or "
                "give --stamps a period in seconds."
            )
        if _CALENDAR_NAME.search(file.stem):
            raise InputError(
                f"The name of {file} looks like a calendar date, but --stamps names needs one "
                "number, as in 1700000000.100000000.pcd. List the dates in a file, one on each line "
                "as in 2023-11-14 22:13:20.1, and give --stamps FILE."
            )
    return convert_to_ns(list(numbers), f"The names from {files[0].name} to {files[-1].name}")


def _split_names(files: Sequence[Path]) -> list[tuple[str, str]]:
    """Return the digits before and after the point of the last number in each name."""
    joined = [match for file in files if (match := _SECONDS_AND_NANOSECONDS.search(file.stem))]
    if len(joined) == len(files) and any(len(match[2]) == 9 for match in joined):
        return [(match[1], match[2].zfill(9)) for match in joined]
    parts = []
    for file in files:
        if not (match := _LAST_NUMBER.search(file.stem)):
            raise InputError(
                f"The name of {file} holds no number, but --stamps names needs names such as "
                "1700000000.100000000.pcd. Give --stamps a period in seconds, or a list in a file."
            )
        parts.append((match[1], match[2] or "0"))
    return parts


def _join_fractions(parts: Sequence[tuple[str, str]]) -> list[Decimal]:
    """Join whole numbers and fractions, which may have lost their leading zeros.

    `f"{sec}.{nanosec}"` writes 7.05 s as 7.50000000. Only a lidar's steady period tells that from
    7.5 s. A Unix time that was printed as a float has fewer than eight decimals.
    """
    plain = [Decimal(f"{whole}.{fraction}") for whole, fraction in parts]
    digits = {3: 3, 6: 6, 8: 9, 9: 9}.get(max(len(fraction) for _, fraction in parts))
    if not digits or any(fraction[0] == "0" and fraction != "0" for _, fraction in parts):
        return plain
    padded = [Decimal(f"{whole}.{fraction.zfill(digits)}") for whole, fraction in parts]
    if digits == 9 and len({len(fraction) for _, fraction in parts}) > 1:
        return plain if 2 * _measure_jitter(plain) < _measure_jitter(padded) else padded
    return padded if 2 * _measure_jitter(padded) < _measure_jitter(plain) else plain


def _list_steps(numbers: Sequence[_Number]) -> list[_Number]:
    return [after - before for before, after in pairwise(sorted(numbers))]


def _measure_jitter(numbers: Sequence[Decimal]) -> float:
    """Return the mean share by which the steps differ from their median. A gap counts as 1."""
    steps = _list_steps(numbers)
    if not (period := median_low(steps or [Decimal(0)])):
        return math.inf
    return fmean(min(abs(float(step / period) - 1), 1) for step in steps)


def _read_list(path: Path, count: int) -> list[int]:
    if not path.exists():
        raise InputError(
            f"--stamps {path} is not a period in seconds, not the word {FROM_NAMES}, and not a "
            "file. Give one of these, as in --stamps 0.05."
        )
    rows = list(islice(read_rows(path), count + 1))
    if len(rows) != count:
        listed = len(rows) if len(rows) < count else f"more than {count}"
        raise InputError(
            f"{path} lists {listed} stamps, but there are {count} clouds. List one for each "
            "cloud, in the order of the files' names."
        )
    return _parse_list(rows)


def _parse_list(rows: Sequence[TextRow]) -> list[int]:
    numbers = [_parse_stamp(row) for row in rows]
    for row, (before, number) in zip(rows[1:], pairwise(numbers), strict=True):
        if number <= before:
            raise row.error("a later stamp than the line before it")
    return convert_to_ns(numbers, f"The numbers in {rows[0].path}")


def _parse_stamp(row: TextRow) -> Decimal:
    text = " ".join(row.words)
    expected = "one stamp, such as 0.1, 1700000000100000000 or 2023-11-14 22:13:20.1"
    if date := _DATE.fullmatch(text):  # as in KITTI's timestamps.txt
        try:
            whole = datetime.fromisoformat(date[1]).replace(tzinfo=timezone.utc).timestamp()
        except ValueError as error:
            raise row.error(expected) from error
        return int(whole) + Decimal(date[2] or 0)
    if (number := parse_number(text)) is None:
        raise row.error(expected)
    return number


def convert_to_ns(numbers: Sequence[Decimal], subject: str) -> list[int]:
    """Convert stamps in s, ms, µs or ns. Their size, or else their spacing, shows the unit."""
    step = median_low(_list_steps(numbers) or [Decimal(0)])
    date_unit = next((unit for unit in _UNITS_NS if int(min(numbers) * unit) in _DATES_NS), 0)
    if date_unit and step * date_unit < _MAX_STEP_NS:
        unit = date_unit
    elif not step or any(number != int(number) for number in numbers):
        unit = NS_PER_S
    else:
        unit = next((unit for unit in _UNITS_NS[1:] if int(step * unit) in _PERIODS_NS), 0)
    if not unit:
        raise FrameNumbersError(
            f"{subject} rise by {step:g}, like frame numbers and unlike stamps. Give the seconds "
            "between two clouds instead, as in --stamps 0.1."
        )
    stamps = [round(number * unit) for number in numbers]
    if not 0 <= min(stamps) <= max(stamps) < MAX_STAMP_NS:
        raise InputError(
            f"{subject} run from {min(numbers):.19g} to {max(numbers):.19g}, which are not times "
            "between 1970 and 2038. Give the seconds between two clouds, as in --stamps 0.1."
        )
    return stamps
