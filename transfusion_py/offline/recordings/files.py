"""Lists folders, reads small text files, and tells a damaged input from a fault of the machine."""

import errno
import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from transfusion_py.config.files import open_text
from transfusion_py.errors import InputError, SetupError, summarize_error

MAX_TABLE_CHARACTERS = 32 * 1024 * 1024
MAX_TABLE_LINES = 500_000

_MAX_WORDS = 64  # the rest of a longer line stays in one piece
# A damaged offset makes a seek fail with these, and a listed file may be gone.
_INPUT_ERRNOS = (None, errno.EINVAL, errno.EOVERFLOW, errno.ENOENT, errno.EISDIR)


def natural_key(path: Path) -> list[tuple[str, int]]:
    """Return a sort key that puts `scan_2` before `scan_10`."""
    return [
        (text.lower(), int(digits or -1))
        for text, digits in re.findall(r"(\D*)(\d{0,40})", path.name)
    ]


def list_entries(folder: Path) -> list[Path]:
    """List files and folders in natural order. Hidden ones, such as macOS's `._x`, are left out."""
    try:
        return sorted((path for path in folder.iterdir() if path.name[0] != "."), key=natural_key)
    except OSError as error:
        raise InputError(
            f"Cannot list {folder}: {error.strerror}. Check its permissions."
        ) from error


def list_files(folder: Path) -> list[Path]:
    """List the files of a folder, in natural order."""
    return [path for path in list_entries(folder) if path.is_file()]


def walk_files(folder: Path) -> Iterator[Path]:
    """Yield the files at any depth. Links are followed, but each folder is visited once."""
    seen, waiting = set(), [folder]
    while waiting:
        current = waiting.pop()
        if current.resolve() not in seen:
            seen.add(current.resolve())
            for entry in list_entries(current):
                if entry.is_dir():
                    waiting.append(entry)
                else:
                    yield entry


@contextmanager
def reading_text(path: Path) -> Iterator[TextIO]:
    """Open a user's text file. Raises InputError if it cannot be read."""
    try:
        with open_text(path) as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


class TextRow(NamedTuple):
    """The words of one line, and where that line stands."""

    path: Path
    line_number: int
    words: list[str]

    def error(self, expected: str) -> InputError:
        """Build the error for this line. `expected` completes the sentence "It must hold ..."."""
        found = " ".join(self.words)
        return InputError(
            f"{self.path}, line {self.line_number}, is {found!r:.120}. It must hold {expected}."
        )


def read_rows(path: Path) -> Iterator[TextRow]:
    """Split a file's lines at white space. Empty lines and comments after `#` are left out.

    Raises InputError, before the first row, if the file cannot be read or is beyond the limits.
    """
    with reading_text(path) as file:
        text = file.read(MAX_TABLE_CHARACTERS + 1)
    if len(text) > MAX_TABLE_CHARACTERS or text.count("\n") > MAX_TABLE_LINES:
        raise InputError(
            f"{path} is beyond the limits of {MAX_TABLE_LINES:,} lines and "
            f"{MAX_TABLE_CHARACTERS >> 20} MiB. Check that it is the right file, or keep only the "
            "lines that belong to the clouds."
        )
    for number, line in enumerate(text.split("\n"), 1):
        if words := line.partition("#")[0].split(maxsplit=_MAX_WORDS):
            yield TextRow(path, number, words)


def raise_if_system_error(error: BaseException, reading: Path) -> None:
    """Raise SetupError if `error` is due to a bad disk or a lack of memory, space or permission.

    A run skips damaged data and goes on. After such an error it must stop, or it would drop good data.
    """
    if isinstance(error, MemoryError):
        raise SetupError(f"There is not enough memory to read {reading}. Free some.") from error
    is_os_error = isinstance(error, OSError) and error.errno not in _INPUT_ERRNOS
    is_disk_error = isinstance(error, sqlite3.OperationalError) and (
        "disk is full" in str(error) or "I/O" in str(error)
    )
    if is_os_error or is_disk_error:
        raise SetupError(
            f"Cannot read {reading}: {getattr(error, 'strerror', None) or summarize_error(error)}. "
            "Check its permissions and its disk, and that TMPDIR names a folder with room to "
            "unpack it in."
        ) from error


def read_json(path: Path, cure: str) -> Any:
    """Read a JSON file. Raises InputError, which ends in `cure` if the file is not JSON."""
    try:
        with reading_text(path) as file:
            return json.load(file)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). {cure}") from error
