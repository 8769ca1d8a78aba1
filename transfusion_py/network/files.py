"""Hashes files, locks them, and writes them so that they appear whole or not at all.

Downloads and the cache of graphs use this, as do all outputs of the commands.
"""

import fcntl
import hashlib
import logging
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from transfusion_py.errors import OutputError

log = logging.getLogger(__name__)

PARTIAL_PREFIX = ".partial-"  # starts the names of the hidden folders that hold unfinished outputs
_IN_USE = ".transfusion-in-use"  # a file in each such folder, which its writer keeps locked


def hash_file(path: Path) -> str:
    """Return a file's SHA-256 in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def hash_output(path: Path) -> str:
    """Return the hash of a file, or of the names and contents of a folder's files."""
    if not path.is_dir():
        return hash_file(path) if path.is_file() else ""
    lines = [f"{file.relative_to(path)} {hash_output(file)}" for file in list_contents(path)]
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()


def list_contents(folder: Path) -> list[Path]:
    """List the files and links at any depth, hidden ones too. Links are not followed."""
    return sorted(path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a temporary path to write a file or folder to. It becomes `target` if the block succeeds.

    Whether `target` may be replaced is for an `OutputGuard` to decide, beforehand. If somebody
    changes it during the block, it is set aside. Raises OutputError if it cannot be written.
    """
    target = Path(os.path.realpath(target))
    with staging_folder(target.parent, target) as staging:
        partial, before = staging / target.name, _read_modification_times(target)
        yield partial
        if target.exists() and _read_modification_times(target) != before:
            set_aside(target)
        if partial.is_dir() and target.exists():
            _swap_folder(partial, target)
        else:
            os.replace(partial, target)


@contextmanager
def staging_folder(parent: Path, target: Path) -> Iterator[Path]:
    """Yield a hidden temporary folder in `parent`, and remove those of processes that were killed.

    Raises OutputError, which names `target`, if the block cannot write.
    """
    try:
        parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_folders(parent)
        staging = Path(tempfile.mkdtemp(prefix=PARTIAL_PREFIX, dir=parent))
        try:
            with (staging / f"{_IN_USE}-soon").open("wb") as marker:
                try_lock(marker.fileno())
                os.rename(marker.name, staging / _IN_USE)  # so nobody ever finds it unlocked
                yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    except (OSError, sqlite3.OperationalError) as error:
        raise describe_write_error(target, error) from error


def set_aside(path: Path) -> None:
    """Rename a file or folder that may hold someone's work, so that its name becomes free."""
    names = (path.with_name(f"{path.name}.kept-{number}") for number in count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    path.rename(kept)
    log.warning("%s may hold your work, so it is kept as %s.", path, kept.name)


def try_lock(descriptor: int) -> bool:
    """Lock an open file until it is closed. Return False if another process holds the lock."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # some network file systems have no locks, and must still take outputs
        pass
    return True


def describe_write_error(target: Path, error: Exception) -> OutputError:
    """Return the error to raise when writing `target` has failed with `error`."""
    cause = getattr(error, "strerror", None) or error
    return OutputError(f"Cannot write {target}: {cause}. Make room, or choose another place.")


def _remove_abandoned_folders(parent: Path) -> None:
    for folder in parent.glob(f"{PARTIAL_PREFIX}*"):
        with suppress(OSError), (folder / _IN_USE).open("r+b") as marker:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises unless it is surely free
            shutil.rmtree(folder)


def _read_modification_times(path: Path) -> dict[Path, int]:
    files = list_contents(path) if path.is_dir() else [path]
    return {file: file.lstat().st_mtime_ns for file in files if os.path.lexists(file)}


def _swap_folder(new: Path, target: Path) -> None:
    """Put `new` in the place of `target`. If that fails or is interrupted, `target` stays."""
    old = new.with_name("old" if new.name != "old" else "older")
    try:
        target.rename(old)
        new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
