"""Writes files and folders so that they appear under their final name whole, or not at all."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from transfusion_py.errors import OutputError

PARTIAL_PREFIX = ".partial-"  # starts the names of the hidden folders that hold unfinished outputs


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a temporary path to write a file or folder to. It becomes `target` if the block succeeds.

    Check `target` with an `OutputGuard` first. Raises OutputError if it cannot be written.
    """
    target = Path(os.path.realpath(target))
    with staging_folder(target.parent, target) as staging:
        partial, names_before = staging / target.name, _list_names(target)
        yield partial
        if partial.is_dir() and target.exists():
            # These were put there during the run, after the guard had looked.
            for name in _list_names(target) - names_before - _list_names(partial):
                (target / name).rename(partial / name)
            _swap_folder(partial, target)
        else:
            os.replace(partial, target)


@contextmanager
def staging_folder(parent: Path, target: Path) -> Iterator[Path]:
    """Yield a hidden temporary folder in `parent`. Write errors name `target` instead."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=PARTIAL_PREFIX, dir=parent))
        try:
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    except (OSError, sqlite3.OperationalError) as error:
        raise describe_write_error(target, error) from error


def describe_write_error(target: Path, error: Exception) -> OutputError:
    """Return the error to raise when writing `target` has failed with `error`."""
    cause = getattr(error, "strerror", None) or error
    return OutputError(f"Cannot write {target}: {cause}. Make room, or choose another place.")


def _list_names(folder: Path) -> set[str]:
    return {entry.name for entry in folder.iterdir()} if folder.is_dir() else set()


def _swap_folder(new: Path, target: Path) -> None:
    """Put `new` in the place of `target`. If that fails or is interrupted, `target` stays."""
    old = new.with_name("old" if new.name != "old" else "older")
    try:
        target.rename(old)
        new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
