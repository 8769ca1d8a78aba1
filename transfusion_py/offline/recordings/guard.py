"""The one check before any command writes: an output destroys nothing but an earlier one of its kind."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from transfusion_py.errors import OutputError
from transfusion_py.offline.recordings.bags.reader import is_bag

_HEAD_BYTES = 1 << 16


class OutputKind(NamedTuple):
    """What an output is, and how to know an earlier one."""

    name: str
    recognises: Callable[[Path], bool]
    needs_force: bool = True  # pictures and reports are made again so often that they do not


def real(path: Path) -> Path:
    """A path without links and `..`, whether it exists or not."""
    return Path(os.path.realpath(path))


def head_of(path: Path) -> bytes:
    """A file's first bytes, to know its kind by. A folder has none."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


class OutputGuard:
    """Knows all that a run reads."""

    def __init__(self, reads: Iterable[Path], force: bool = False) -> None:
        self._reads = {real(path) for path in reads}
        self._holders = {parent: path for path in self._reads for parent in (path, *path.parents)}
        self._force = force

    def check(self, path: Path, kind: OutputKind, *, redo: bool = False) -> Path:
        """Refuse, or return the real path to write to. `redo` allows what --force allows."""
        target = real(path)
        if read := self._endangered(target):
            raise OutputError(
                f"Writing {path} would change the input {read}, which this run reads. "
                "Choose another place."
            )
        if not os.path.lexists(target):
            return target
        if not (_is_empty(target) or kind.recognises(target)):
            raise OutputError(
                f"{path} exists, and holds other things than {kind.name}. Not even --force replaces "
                "that: choose another name, or remove it yourself."
            )
        if kind.needs_force and not (self._force or redo):
            raise OutputError(f"{path} exists. Choose another name, or replace it with --force.")
        return target

    def _endangered(self, target: Path) -> Path | None:
        """What writing here would replace or add to. A folder of loose files may hold outputs."""
        if target in self._holders:
            return self._holders[target]
        return next((p for p in target.parents if p in self._reads and is_bag(p)), None)


def _is_empty(path: Path) -> bool:
    if path.is_dir():
        return not any(path.iterdir())
    return path.is_file() and path.stat().st_size == 0
