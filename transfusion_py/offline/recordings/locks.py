"""Locks that keep two commands from writing the same output at the same time.

A lock is held until `release_locks`, which the command line calls when a command ends. The system
drops the locks of a process that is killed, so none ever has to be removed by hand.
"""

import fcntl
import hashlib
import os
from contextlib import ExitStack, suppress
from pathlib import Path

from transfusion_py.errors import OutputError
from transfusion_py.offline.recordings.atomic import describe_write_error

_locked: set[Path] = set()
_cleanup = ExitStack()


def lock_folder(folder: Path) -> None:
    """Lock a folder that will be filled in place, and create it if it is missing.

    Raises OutputError if another command holds the lock, or if the folder cannot be created.
    """
    _lock(folder, folder)


def lock_path(target: Path) -> None:
    """Lock the name of a file or folder that will be replaced whole, by a hidden file beside it."""
    if _locked.isdisjoint(target.parents):
        digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()
        _lock(target, target.with_name(f".transfusion-{digest[:12]}.lock"))


def release_locks() -> None:
    """Release all locks, and remove the folders that were created for them and stayed empty."""
    _cleanup.close()
    _locked.clear()


def _lock(target: Path, holder: Path) -> None:
    """Lock `target` through `holder`, which is a lock file or the folder `target` itself."""
    if target in _locked:
        return
    is_folder = holder == target
    flags = os.O_DIRECTORY if is_folder else os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
    try:
        _create_folders(holder if is_folder else holder.parent)
        descriptor = os.open(holder, flags, 0o666)
    except OSError as error:
        raise describe_write_error(target, error) from error
    _cleanup.callback(os.close, descriptor)
    if not _try_lock(descriptor, holder):
        raise OutputError(
            f"Another transfusion command is writing {target}. Wait until it has ended, or choose "
            "another place."
        )
    if not is_folder:
        _cleanup.callback(_remove, holder)
    _locked.add(target)


def _try_lock(descriptor: int, holder: Path) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last owner may have removed the file between our opening and our locking it.
        return os.path.samestat(os.fstat(descriptor), holder.stat())
    except (BlockingIOError, FileNotFoundError):
        return False
    except OSError:  # some network file systems have no locks, and must still take outputs
        return True


def _create_folders(folder: Path) -> None:
    for path in (*reversed(folder.parents), folder):
        if not path.exists():
            path.mkdir(exist_ok=True)
            _cleanup.callback(_remove_if_unused, path)


def _remove(lock_file: Path) -> None:
    with suppress(OSError):
        lock_file.unlink()


def _remove_if_unused(folder: Path) -> None:
    """Remove a folder if it is empty, and no other command has locked it meanwhile."""
    with suppress(OSError), ExitStack() as stack:
        descriptor = os.open(folder, os.O_DIRECTORY)
        stack.callback(os.close, descriptor)
        if _try_lock(descriptor, folder):
            folder.rmdir()
