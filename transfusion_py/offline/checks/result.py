"""The result of one check, which is one line of the output of `doctor` or `model check`."""

from typing import NamedTuple

# A note is for information, or is dealt with by an option. A warning is a fault that no option cures.
OK, NOTE, WARN, FAIL = "ok", "note", "warn", "FAIL"


class Check(NamedTuple):
    """A check's level, what it looked at, and what it found. A failure's text names the cure."""

    level: str
    subject: str
    text: str
