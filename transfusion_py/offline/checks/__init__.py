"""Checks that users run on their own machine: of a model, of the machine, of an input."""

from typing import NamedTuple

# A note is information, or a problem that an option solves. No option solves a warning.
OK, NOTE, WARN, FAIL = "ok", "note", "warn", "FAIL"


class Check(NamedTuple):
    """One line of `doctor` or `model check`. A failure also says what to do."""

    level: str
    subject: str
    text: str
