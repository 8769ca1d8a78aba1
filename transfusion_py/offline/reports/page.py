"""Assembles a report as one HTML file. Users' text goes through the template, which escapes it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from bokeh.embed import components
from bokeh.resources import Resources

from transfusion_py.offline.recordings.atomic import replacing
from transfusion_py.offline.recordings.guard import OutputKind, read_head
from transfusion_py.offline.reports.tables import Table
from transfusion_py.offline.reports.viewer import Viewer

_OWN_HEAD = re.compile(rb'<link rel="icon" href="data:,">\s<title>(Evaluation|Comparison)</title>')

REPORT = OutputKind(
    "an earlier report", lambda path: bool(_OWN_HEAD.search(read_head(path))), False
)


@dataclass(frozen=True)
class Page:
    """The content of a report."""

    title: str
    names: Mapping[str, str]  # the files that were read, by their role
    facts: Mapping[str, str]  # how the boxes were made; at the top, and under each picture
    lines: Sequence[str]  # the first is the headline
    viewer: Viewer
    tables: Sequence[Table]
    charts: Sequence[Any]
    top_tables: Sequence[Table] = ()  # that stand above the viewer
    warnings: Sequence[str] = ()

    def write(self, path: Path) -> None:
        """Write one file that opens offline."""
        script, (viewer_div, *chart_divs) = components([self.viewer.layout, *self.charts])
        template = Path(__file__).with_name("page.html.j2").read_text()
        text = jinja2.Template(template, autoescape=True).render(
            page=self,
            viewer=viewer_div,
            charts=chart_divs,
            library=Resources("inline", components=["bokeh", "bokeh-widgets"]).render_js(),
            script=script,
        )
        with replacing(path) as partial:
            partial.write_text(text, "utf-8", "backslashreplace")
