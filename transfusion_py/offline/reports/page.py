"""Assembles a report as one HTML file. The template escapes all text that comes from the user."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from bokeh.embed import components
from bokeh.resources import Resources

from transfusion_py.offline.outputs import write_sealed
from transfusion_py.offline.reports.tables import Table
from transfusion_py.offline.reports.viewer import Viewer


@dataclass(frozen=True)
class Page:
    """The content of a report."""

    title: str
    names: Mapping[str, str]  # the name of each file that was read, keyed by its role
    facts: Mapping[str, str]  # how the boxes were made; shown at the top and under each picture
    lines: Sequence[str]  # the summary, whose first line is the headline
    viewer: Viewer
    tables: Sequence[Table]
    charts: Sequence[Any]
    top_tables: Sequence[Table] = ()  # shown above the viewer
    warnings: Sequence[str] = ()

    def write(self, path: Path) -> None:
        """Write the report as one HTML file, which opens without a network connection."""
        script, (viewer_div, *chart_divs) = components([self.viewer.layout, *self.charts])
        template = Path(__file__).with_name("page.html.j2").read_text()
        text = jinja2.Template(template, autoescape=True).render(
            page=self,
            viewer=viewer_div,
            charts=chart_divs,
            library=Resources("inline", components=["bokeh", "bokeh-widgets"]).render_js(),
            script=script,
        )
        write_sealed(path, text.encode(errors="backslashreplace"))
