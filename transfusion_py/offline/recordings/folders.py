"""Lists folders in natural order, without hidden files."""

import re
from collections.abc import Iterator
from pathlib import Path

from transfusion_py.errors import InputError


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
