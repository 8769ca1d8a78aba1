"""The result of one check, which is one line of the output of `doctor` or `model check`."""

from typing import NamedTuple

# A note is information, or a problem that an option solves. No option solves a warning.
OK, NOTE, WARN, FAIL = "ok", "note", "warn", "FAIL"


class Check(NamedTuple):
    """A check's level, what it looked at, and what it found. A failure also says what to do."""

    level: str
    subject: str
    text: str
