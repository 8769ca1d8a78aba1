"""Assembles a report as one HTML file with Bokeh's charts. The template escapes the user's text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from bokeh.embed import components
from bokeh.models import HoverTool
from bokeh.palettes import Blues256
from bokeh.plotting import figure
from bokeh.resources import Resources
from bokeh.transform import dodge, linear_cmap
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import COLOURS
from transfusion_py.offline.outputs import write_sealed
from transfusion_py.offline.reports.tables import Table
from transfusion_py.offline.reports.viewer import Viewer

_BLUE = "#3b7dd8"


@dataclass(frozen=True)
class Page:
    """The content of a report."""

    title: str
    names: Mapping[str, str]  # the name of each file that was read, keyed by its role
    facts: Mapping[str, str]  # how the boxes were made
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


def _create_chart(title: str, width: int = 360, height: int = 280, **options: Any) -> Any:
    chart = figure(
        title=title, width=width, height=height, tools="", toolbar_location=None, **options
    )
    chart.outline_line_color = None
    chart.grid.grid_line_color = "#eef1f5"
    return chart


def _get_colour(label: str) -> str:
    return "#{:02x}{:02x}{:02x}".format(*(int(part * 0.85) for part in COLOURS[label]))


def _move_legend_aside(chart: Any) -> Any:
    for legend in chart.legend[:1]:
        legend.update(border_line_color=None, label_text_font_size="11px")
        chart.add_layout(legend, "right")
    return chart


def draw_precision_recall(title: str, sides: Sequence[Mapping[str, NDArray[np.float64]]]) -> Any:
    """Draw each class's precision over evenly spaced recalls. A second detector is dashed."""
    chart = _create_chart(
        title,
        560,
        x_axis_label="Recall",
        y_axis_label="Precision",
        x_range=(0, 1),
        y_range=(0, 1.03),
    )
    for curves, dash in zip(sides, ("solid", "dashed"), strict=False):
        for label, curve in curves.items():
            style = {"color": _get_colour(label), "line_width": 2, "line_dash": dash}
            chart.line(np.linspace(0, 1, len(curve)), curve, legend_label=label, **style)
    return _move_legend_aside(chart)


def draw_bars_by_class(
    title: str, groups: Sequence[str], values: Mapping[str, Sequence[float | None]]
) -> Any:
    """Draw a bar from 0 to 1 for each class in each group. None leaves a gap."""
    chart = _create_chart(title, 560, x_range=list(groups), y_range=(0, 1))
    width = 0.8 / len(values)
    for i, (label, heights) in enumerate(values.items()):
        data = {
            "group": list(groups),
            "value": [np.nan if value is None else value for value in heights],
        }
        place = dodge("group", (i + 0.5) * width - 0.4, chart.x_range)
        chart.vbar(
            place,
            width * 0.9,
            top="value",
            source=data,
            color=_get_colour(label),
            legend_label=label,
        )
    chart.add_tools(HoverTool(tooltips="@value{0.000}"))
    return _move_legend_aside(chart)


def draw_histogram(title: str, values: NDArray[np.float64]) -> Any:
    """Draw a histogram from 0 to the maximum value."""
    counts, edges = np.histogram(values, 30, (0, max(float(values.max(initial=0)), 1e-3)))
    chart = _create_chart(title, y_axis_label="Objects")
    chart.quad(edges[:-1], edges[1:], counts, 0, color=_BLUE, line_color="white")
    chart.y_range.start = 0
    return chart


def draw_confusion(title: str, axes: tuple[str, str], counts: Mapping[tuple[str, str], int]) -> Any:
    """Draw counts by row and column, shaded by their share of the row. `axes` names the two."""
    names = [name for name in [*COLOURS, "none"] if any(name in cell for cell in counts)]
    cells = [(row, column) for row in names for column in names]
    totals = {row: sum(counts.get((row, column), 0) for column in names) for row in names}
    shares = [counts.get(cell, 0) / max(totals[cell[0]], 1) for cell in cells]
    data = {
        "row": [row for row, _ in cells],
        "column": [column for _, column in cells],
        "count": [str(counts.get(cell, "")) for cell in cells],
        "share": shares,
        "ink": ["white" if share > 0.6 else "#1c2330" for share in shares],
    }
    chart = _create_chart(
        title,
        560,
        340,
        x_range=names,
        y_range=names[::-1],
        y_axis_label=axes[0],
        x_axis_label=axes[1],
    )
    chart.rect(
        "column",
        "row",
        1,
        1,
        source=data,
        line_color="white",
        fill_color=linear_cmap("share", Blues256[::-1], 0, 1),
    )
    chart.text(
        "column",
        "row",
        "count",
        source=data,
        text_color="ink",
        text_align="center",
        text_baseline="middle",
        text_font_size="12px",
    )
    return chart


def draw_time_by_stage(title: str, timings: Mapping[str, Mapping[str, float]]) -> Any:
    """Draw a bar up to each stage's median time, and a line on to its 95th percentile."""
    stages = [stage for stage in timings if stage.isidentifier()]
    medians, slow = ([timings[stage][kind] for stage in stages] for kind in ("median", "p95"))
    chart = _create_chart(
        title, 560, 340, y_range=stages[::-1], x_axis_label="ms: median, and 95th percentile"
    )
    chart.hbar(stages, 0.6, right=medians, color=_BLUE)
    chart.segment(medians, stages, slow, stages, color="#1c2330")
    chart.x_range.start = 0
    return chart
