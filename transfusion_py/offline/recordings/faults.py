"""Tells a fault of the machine from damage to an input. Only damage may cost a part of a run."""

import errno
import sqlite3
from pathlib import Path

from transfusion_py.errors import SetupError, summarize_error

# A damaged offset makes a seek fail with these, and a listed file may be gone.
_OF_THE_INPUT = (None, errno.EINVAL, errno.EOVERFLOW, errno.ENOENT, errno.EISDIR)


def raise_if_system_error(error: BaseException, reading: Path) -> None:
    """Raise for a lack of memory, room or permission, or a failing disk."""
    if isinstance(error, MemoryError):
        raise SetupError(f"There is not enough memory to read {reading}. Free some.") from error
    of_the_system = isinstance(error, OSError) and error.errno not in _OF_THE_INPUT
    of_the_disk = isinstance(error, sqlite3.OperationalError) and (
        "disk is full" in str(error) or "I/O" in str(error)
    )
    if of_the_system or of_the_disk:
        raise SetupError(
            f"Cannot read {reading}: {getattr(error, 'strerror', None) or summarize_error(error)}. "
            "Check its permissions and its disk, and that TMPDIR names a folder with room to "
            "unpack it in."
        ) from error
