"""One line of a check's output."""

from typing import NamedTuple

OK, NOTE, FAIL = "ok", "note", "FAIL"


class Check(NamedTuple):
    """What was looked at, and what was found. A failure's text names the cure."""

    level: str
    subject: str
    text: str
