"""Decides what a command may overwrite. Every output path is checked here before the first write.

The rule for all commands: refuse before writing anything, hold a lock on each output, and replace
only what this program can be shown to have written.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from transfusion_py.errors import InputError, OutputError
from transfusion_py.offline.recordings import locks
from transfusion_py.offline.recordings.bags.reader import is_bag
from transfusion_py.offline.recordings.inputs import list_input_files

_HEAD_BYTES = 1 << 16


class OutputKind(NamedTuple):
    """A kind of output, such as a report, and how to distinguish it from a user's own file."""

    name: str  # completes the sentence "It holds other things than ..."
    recognises: Callable[[Path], bool]  # may raise OutputError, to give a more exact reason
    needs_force: bool = True  # False for pictures and reports, which are often made again


def read_head(path: Path) -> bytes:
    """Read a file's first 64 kB, by which its kind is recognised. A folder gives no bytes."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def describe_edited_output(path: Path) -> OutputError:
    """Return the error to raise for an earlier output that now holds someone's work."""
    return OutputError(
        f"{path} was edited after it was written. Not even --force replaces that: choose "
        "another name, or remove it yourself."
    )


class OutputGuard:
    """Checks and locks the outputs of one command.

    `reads` are all files and folders that the command reads. `force` is its `--force`.
    """

    def __init__(self, reads: Iterable[Path], force: bool = False) -> None:
        self._reads = {_resolve(path) for path in reads}
        self._force = force
        self._outputs: set[Path] = set()
        self._output_parents: set[Path] = set()

    def check(self, path: Path, kind: OutputKind, *, redo: bool = False) -> Path:
        """Lock an output that will be replaced whole, and return its path without links.

        `redo` allows what --force allows. Raises OutputError if the output is an input, is not an
        earlier output of this kind, needs --force, or is being written by another command.
        """
        target = _resolve(path)
        self._refuse_changing_an_input(path, target)
        if target in self._output_parents or not self._outputs.isdisjoint(target.parents):
            raise OutputError(
                f"{path} and another output of this run lie inside each other. Put them side by side."
            )
        was_free = not os.path.lexists(target)
        self._refuse_replacing(path, target, kind, redo)
        locks.lock_path(target)
        if was_free:  # another command may have finished just before the lock was taken
            self._refuse_replacing(path, target, kind, redo)
        self._outputs.add(target)
        self._output_parents.update(target.parents)
        return target

    def lock_folder(self, path: Path) -> Path:
        """Lock a folder that will be filled in place, and return its path without links.

        Each file to be written in it must still pass `check`. Raises OutputError if the path is a
        file or lies in an input bag, or if another command holds the lock.
        """
        target = _resolve(path)
        self._refuse_changing_an_input(path, target / "any new file")
        if os.path.lexists(target) and not target.is_dir():
            raise OutputError(
                f"{path} is a file, but this output is a folder. Choose another name."
            )
        locks.lock_folder(target)
        return target

    def _refuse_replacing(self, path: Path, target: Path, kind: OutputKind, redo: bool) -> None:
        if not os.path.lexists(target):
            return
        if not (_is_empty(target) or kind.recognises(target)):
            raise OutputError(
                f"{path} exists, and holds other things than {kind.name}. Not even --force replaces "
                "that: choose another name, or remove it yourself."
            )
        if kind.needs_force and not (self._force or redo):
            raise OutputError(f"{path} exists. Choose another name, or replace it with --force.")

    def _refuse_changing_an_input(self, path: Path, target: Path) -> None:
        """Refuse to replace an input or to add to a bag. A folder of clouds may take outputs."""
        read = self._inputs_by_identity.get(_identify(target)) if target.exists() else None
        bags = (parent for parent in target.parents if parent in self._reads and is_bag(parent))
        if read := read or next(bags, None):
            raise OutputError(
                f"Writing {path} would change the input {read}, which this run reads. "
                "Choose another place."
            )

    @cached_property
    def _inputs_by_identity(self) -> dict[object, Path]:
        """Map the identity of each input, link target and parent folder to that input."""
        files = set(self._reads)
        for path in self._reads:
            with suppress(InputError):  # the command reports an unreadable input when it opens it
                resolved = {file: _resolve(file) for file in list_input_files(path)}
                files.update(real for file, real in resolved.items() if real != file)
        places = {place: file for file in files for place in (file, *file.parents)}
        return {_identify(place): file for place, file in places.items()}


def _resolve(path: Path) -> Path:
    """Return the path without links and `..`, whether it exists or not."""
    return Path(os.path.realpath(path))


def _identify(path: Path) -> object:
    """Return a value that is equal for all paths to one file or folder, even across mounts.

    A file is known by its folder and name: replacing one hard link leaves the others whole.
    """
    try:
        is_folder = path.is_dir()
        status = (path if is_folder else path.parent).stat()
    except OSError:
        return path
    return status.st_dev, status.st_ino, "" if is_folder else path.name


def _is_empty(path: Path) -> bool:
    if path.is_dir():
        return not any(path.iterdir())
    return path.is_file() and path.stat().st_size == 0
