"""Writes text and tables as Markdown, for the notes in model folders."""

import html
import re

from transfusion_py.offline.reports.tables import Table

# An underscore inside a word, as in most file names, has no meaning.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]|:(?=//)")


def escape_markdown(text: str) -> str:
    """Return text, such as a file's name, as one line that shows no link, picture or markup."""
    return html.escape(_MARKUP.sub(r"\\\g<0>", " ".join(text.split())), quote=False)


def format_markdown_table(table: Table) -> str:
    """Return a table with its title above it. All its text is escaped."""
    header, *rows = ([*map(escape_markdown, row)] for row in (table.columns, *table.rows))
    lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
    return f"{escape_markdown(table.title)}:\n\n" + "\n".join(lines)
