"""Distinguishes system errors, such as a full disk, from damage in an input.

A run skips damaged data and goes on. After a system error it must stop, or good data
would be dropped.
"""

import errno
import sqlite3
from pathlib import Path

from transfusion_py.errors import SetupError, summarize_error

# A damaged offset makes a seek fail with these, and a listed file may be gone.
_INPUT_ERRNOS = (None, errno.EINVAL, errno.EOVERFLOW, errno.ENOENT, errno.EISDIR)


def raise_if_system_error(error: BaseException, reading: Path) -> None:
    """Raise SetupError if `error` is due to a bad disk or a lack of memory, space or permission."""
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
