"""Gives cloud files their stamps, as `--stamps` says: by a period, by their names, or from a list."""

import re
from collections.abc import Sequence
from datetime import datetime, timezone
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from transfusion_py.errors import InputError
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.recordings.text_tables import TextRow, read_rows

DEFAULT_PERIOD_NS = 100_000_000
FROM_NAMES = "names"
MAX_STAMP_NS = 2**31 * NS_PER_S  # the limit of a ROS header's stamp

_NUMBER = re.compile(r"[+-]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})(e[+-]?\d{1,2})?", re.I | re.ASCII)
_DATE = re.compile(r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)(\.\d{1,40})?Z?", re.ASCII)
# Seconds and nanoseconds with _ or - between them, or else the name's last number.
_STAMP_IN_NAME = re.compile(r"(?:(\d{10})[_-](\d{9})|(\d+)(?:\.(\d+))?)\D*$", re.ASCII)
_CALENDAR_NAME = re.compile(r"20\d\d\D?[01]\d\D?[0-3]\d[-_T ](\d\d\D?){3}(\d{1,9})?\D*$", re.ASCII)
_UNITS_NS = (NS_PER_S, 1_000_000, 1_000, 1)
_PERIODS_NS = range(20_000_000, 20 * NS_PER_S)  # a factor of 1000, so only one unit can fit
_DATES_NS = range(300_000_000 * NS_PER_S, MAX_STAMP_NS)  # from the year 1979
_MAX_STEP_NS = 3600 * NS_PER_S  # with larger steps, the numbers only look like dates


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
    return stamps if stamps and all(stamp in _DATES_NS for stamp in stamps) else None


def _read_names(files: Sequence[Path]) -> list[int]:
    numbers: dict[Decimal, Path] = {}
    for file in files:
        if not (match := _STAMP_IN_NAME.search(file.stem)):
            raise InputError(
                f"The name of {file} holds no number, but --stamps names needs names such as "
                "1700000000.100000000.pcd. Give --stamps a period in seconds, or a list in a file."
            )
        number = Decimal(".".join(filter(None, match.groups())))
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
    return _convert_to_ns(list(numbers), f"The names from {files[0].name} to {files[-1].name}")


def _read_list(path: Path, count: int) -> list[int]:
    if not path.exists():
        raise InputError(
            f"--stamps {path} is not a period in seconds, not the word {FROM_NAMES}, and not a "
            "file. Give one of these, as in --stamps 0.05."
        )
    rows = read_rows(path)
    numbers = [_parse_stamp(row) for row in rows]
    if len(rows) != count:
        raise InputError(
            f"{path} lists {len(rows)} stamps, but there are {count} clouds. List one for each "
            "cloud, in the order of the files' names."
        )
    for row, (before, number) in zip(rows[1:], pairwise(numbers), strict=True):
        if number <= before:
            raise row.error("a later stamp than the line before it")
    return _convert_to_ns(numbers, f"The numbers in {path}")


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


def _convert_to_ns(numbers: Sequence[Decimal], subject: str) -> list[int]:
    """Convert stamps in s, ms, µs or ns. Their size, or else their spacing, shows the unit."""
    step = median_low([b - a for a, b in pairwise(sorted(numbers))] or [Decimal(0)])
    date_unit = next((unit for unit in _UNITS_NS if int(min(numbers) * unit) in _DATES_NS), 0)
    if date_unit and step * date_unit < _MAX_STEP_NS:
        unit = date_unit
    elif not step or any(number != int(number) for number in numbers):
        unit = NS_PER_S
    else:
        unit = next((unit for unit in _UNITS_NS[1:] if int(step * unit) in _PERIODS_NS), 0)
    if not unit:
        raise InputError(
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
