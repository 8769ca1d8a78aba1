"""Outputs appear under their final name whole, or not at all."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from transfusion_py.errors import OutputError


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a path beside `target` to write a file or a folder to; on success it becomes `target`."""
    target = Path(os.path.realpath(target))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        workshop = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent))
    except OSError as error:
        raise _cannot_write(target, error) from error
    try:
        partial = workshop / target.name
        yield partial
        if partial.is_dir() and target.exists():
            target.rename(workshop / f"{target.name}.old")
        os.replace(partial, target)
    except (OSError, sqlite3.OperationalError) as error:
        raise _cannot_write(target, error) from error
    finally:
        shutil.rmtree(workshop, ignore_errors=True)


def _cannot_write(target: Path, error: Exception) -> OutputError:
    cause = getattr(error, "strerror", None) or error
    return OutputError(f"Cannot write {target}: {cause}. Make room, or choose another place.")
