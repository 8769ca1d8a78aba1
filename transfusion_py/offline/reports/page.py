"""Puts a report together. Names reach the page only through the template, which escapes them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from bokeh.embed import components
from bokeh.resources import Resources

from transfusion_py.offline.recordings.atomic import replacing
from transfusion_py.offline.reports.tables import Table
from transfusion_py.offline.reports.viewer import Viewer


def write_page(
    path: Path,
    title: str,
    names: Mapping[str, str],
    lines: Sequence[str],
    viewer: Viewer,
    tables: Sequence[Table],
    charts: Sequence[Any],
) -> None:
    """Write the file. The first line is the headline."""
    script, (viewer_div, *chart_divs) = components([viewer.layout, *charts])
    template = jinja2.Template(
        Path(__file__).with_name("page.html.j2").read_text(), autoescape=True
    )
    page = template.render(
        title=title,
        names=names,
        lines=lines,
        viewer=viewer_div,
        notes=viewer.notes,
        tables=tables,
        charts=chart_divs,
        library=Resources("inline", components=["bokeh", "bokeh-widgets"]).render_js(),
        script=script,
    )
    with replacing(path) as partial:
        partial.write_text(page, "utf-8", "backslashreplace")
