"""The report's frame viewer: boxes over points from above, the most telling frames first."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from bokeh import models
from bokeh.layouts import column, row
from bokeh.plotting import figure
from bokeh.transform import linear_cmap

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.evaluation.pairing import Pair
from transfusion_py.offline.evaluation.region import Region
from transfusion_py.offline.reports.backdrop import backdrops
from transfusion_py.offline.reports.box_layers import (
    MOST_BOXES,
    STEPS,
    TOP_M,
    Columns,
    Layer,
    border_columns,
    point_columns,
)
from transfusion_py.offline.viewing.points import colour_by_height

# With the limits on points and boxes, this keeps the file under 20 MB, however long the run.
MOST_FRAMES = 40

_HOVER = [("x, y", "@x{0.0}, @y{0.0} m"), ("size", "@length{0.0} x @width{0.0} x @height{0.0} m")]


class Viewer(NamedTuple):
    """The widget, and what it leaves out."""

    layout: Any
    notes: list[str]


class _Sources(NamedTuple):
    all_frames: Any
    shown: Any
    starts: list[int]  # of each frame's rows


def build_viewer(
    pairs: Sequence[Pair],
    badness: Sequence[float],
    layers: Sequence[Layer],
    clouds: str | None,
    region_of: Callable[[Pair], Region | None] = lambda _: None,
) -> Viewer:
    """Show the worst of the pairs."""
    worst = np.argsort(-np.asarray(badness), kind="stable")[:MOST_FRAMES].tolist()
    shown = [pairs[i] for i in worst]
    notes = [
        f"The {len(worst)} worst of {len(pairs)} frames, worst first. Drag to pan, "
        "scroll to zoom, point at a box for its values."
    ]
    if any((layer.pool.frames == i).sum() > MOST_BOXES for layer in layers for i in worst):
        notes.append(f"Only the first {MOST_BOXES} boxes of each kind are drawn in a frame.")

    plot = _plot(
        Boxes.concatenate(frame.boxes for pair in shown for frame in (pair.first, pair.second))
    )
    points = _sources([point_columns(points) for points in backdrops(shown, clouds, notes)])
    borders = _sources([border_columns(region_of(pair)) for pair in shown])
    _draw_backdrop(plot, points.shown, borders.shown)
    drawn = []
    for layer in layers:
        sources = _sources([layer.columns(i) for i in worst])
        _draw_boxes(plot, sources.shown, layer)
        drawn.append((layer.name, list(sources), [layer.counts(i) for i in worst]))
    plot.legend.update(
        click_policy="hide",
        location="top_left",
        background_fill_color="#0d1117",
        label_text_color="#dddddd",
        border_line_color=None,
    )

    captions = [_caption(pair) for pair in shown]
    tally = ", ".join(f"{name}: {counts[0][0]}" for name, _, counts in drawn)
    caption = models.Div(name="caption", text=f"{captions[0]} {tally}.", render_as_text=True)
    content = {"backdrops": [list(points), list(borders)], "layers": drawn, "captions": captions}
    controls = _controls(len(shown), {**content, "caption": caption, "steps": STEPS})
    return Viewer(column(controls, caption, plot), notes)


def _controls(frames: int, content: dict[str, Any]) -> Any:
    buttons = {name: models.Button(label=name.title(), width=90) for name in ("previous", "next")}
    sliders = {
        "slider": models.Slider(
            name="frame", title="Rank", start=1, end=max(frames, 2), value=1, disabled=frames < 2
        ),
        "score": models.Slider(
            name="score", title="Least score", start=0, end=1, value=0, step=1 / STEPS
        ),
    }
    code = Path(__file__).with_name("viewer.js").read_text()
    show = models.CustomJS(args={**buttons, **sliders, **content}, code=code)
    for slider in sliders.values():
        slider.js_on_change("value", show)
    for button in buttons.values():
        button.js_on_event("button_click", show)
    return row(*buttons.values(), *sliders.values())


def _plot(boxes: Boxes) -> Any:
    # Boxes that could not be brought out of a map frame lie far from the origin.
    is_far = len(boxes) and boxes.ranges.min() > 200
    x, y, _ = np.median(boxes.centres, axis=0) if is_far else (0.0, 0.0, 0.0)
    plot = figure(
        name="viewer",
        frame_width=1080,
        frame_height=600,
        x_range=(x - 72, x + 72),
        y_range=(y - 40, y + 40),
        x_axis_label="x (m)",
        y_axis_label="y (m)",
        tools="pan,wheel_zoom,reset",
        active_scroll="wheel_zoom",
        background_fill_color="#0d1117",
    )
    plot.grid.grid_line_color = "#1c232e"
    plot.toolbar.logo = None
    plot.select_one(models.WheelZoomTool).zoom_on_axis = False
    return plot


def _draw_backdrop(plot: Any, points: Any, border: Any) -> None:
    shades = colour_by_height(np.linspace(0, TOP_M, 32), 0.0)
    fill = linear_cmap("z", [f"#{r:02x}{g:02x}{b:02x}" for r, g, b in shades], 0, 255)
    plot.scatter(
        "x", "y", source=points, size=1.5, marker="square", line_color=None, fill_color=fill
    )
    legend = {"legend_label": "scored region"} if len(border.data["x"]) > 1 else {}
    plot.line("x", "y", source=border, color="#7aa2f7", line_dash="dashed", **legend)


def _draw_boxes(plot: Any, source: Any, layer: Layer) -> None:
    common = {"source": source, "legend_label": layer.name}
    line = {"line_color": layer.colour, "line_width": layer.width, **common}
    fill = {"fill_color": layer.colour, "fill_alpha": 0.08}
    boxes = plot.rect("x", "y", "length", "width", angle="yaw", **fill, **line)
    plot.segment("x", "y", "front_x", "front_y", **line)
    tips = [(layer.name, "@label"), *_HOVER]
    if layer.has_scores:
        font = {"text_color": layer.colour, "text_font_size": "10px", "text_align": "center"}
        plot.text("x", "top", "score_text", **font, **common)
        tips.append(("score", "@score{0.000}"))
    plot.add_tools(models.HoverTool(renderers=[boxes], tooltips=tips, visible=False))


def _sources(frames: Sequence[Columns]) -> _Sources:
    """At first the first frame is shown, at the lowest level."""
    first = frames[0]
    joined = {name: np.concatenate([frame[name] for frame in frames]) for name in first}
    starts = np.cumsum([0, *(len(frame["x"]) for frame in frames)]).tolist()
    if "first_level" in first:
        first = {name: values[first["first_level"] == 0] for name, values in first.items()}
    return _Sources(models.ColumnDataSource(joined), models.ColumnDataSource(first), starts)


def _caption(pair: Pair) -> str:
    frame = pair.first
    text = f"{pair.sets[0].name[-80:]} at {frame.stamp_ns / NS_PER_S:.3f} s"
    text += f" in {frame.frame_id or '?':.60}"
    if frame.file:
        text += f" ({frame.file:.80})"
    return f"{text}." if frame.status == "ok" else f"{text}. Skipped: {frame.status:.40}."
