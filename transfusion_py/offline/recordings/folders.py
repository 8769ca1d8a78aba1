"""Lists a folder as people expect it."""

import re
from collections.abc import Iterator
from pathlib import Path

from transfusion_py.errors import InputError


def natural_key(path: Path) -> list[tuple[str, int]]:
    """Sorts `_2` before `_10`."""
    return [
        (text.lower(), int(digits or -1))
        for text, digits in re.findall(r"(\D*)(\d{0,40})", path.name)
    ]


def list_entries(folder: Path) -> list[Path]:
    """Files and folders in natural order, without hidden ones such as macOS's `._` twins."""
    try:
        return sorted((path for path in folder.iterdir() if path.name[0] != "."), key=natural_key)
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error


def list_files(folder: Path) -> list[Path]:
    """The files among `list_entries`."""
    return [path for path in list_entries(folder) if path.is_file()]


def walk_files(folder: Path) -> Iterator[Path]:
    """The files at any depth. Links are followed, each folder once."""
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
