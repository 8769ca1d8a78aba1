"""Reads small text files that hold one record on each line, such as stamps, poses and labels."""

from pathlib import Path
from typing import NamedTuple

from transfusion_py.errors import InputError


class TextRow(NamedTuple):
    """The words of one line, and where that line stands."""

    path: Path
    line_number: int
    words: list[str]

    def error(self, expected: str) -> InputError:
        """Build the error for this line. `expected` completes the sentence "It must hold ..."."""
        found = " ".join(self.words)
        return InputError(
            f"{self.path}, line {self.line_number}, is {found!r:.120}. It must hold {expected}."
        )


def read_rows(path: Path) -> list[TextRow]:
    """Split a file's lines at white space. Empty lines and comments after `#` are left out.

    Raises InputError if the file cannot be read as UTF-8 text.
    """
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    return [
        TextRow(path, number, words)
        for number, line in enumerate(lines, 1)
        if (words := line.partition("#")[0].split())
    ]
