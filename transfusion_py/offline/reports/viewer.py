"""The frame viewer of the reports: boxes over points, seen from above, one frame at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from bokeh import models
from bokeh.layouts import column, row
from bokeh.plotting import figure
from bokeh.transform import linear_cmap
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.evaluation.pairing import Pair
from transfusion_py.offline.replay.stored_boxes import CloudInput
from transfusion_py.offline.reports.box_layers import (
    MAX_BOXES,
    MAX_SHADED_HEIGHT_M,
    TOP_LEVEL,
    Columns,
    Layer,
    build_point_columns,
    load_backdrops,
)
from transfusion_py.offline.reports.picture import colour_by_height

# With the limits on points and boxes, these keep the file under 20 MB, however long the run.
MAX_RANKED_FRAMES = 40
# This many frames around the top-ranked one are added, for viewing in time order.
MAX_NEIGHBOURS = 40
_MAX_BOXES_WITH_NEIGHBOURS = 40_000

_HOVER = [("x, y", "@x{0.0}, @y{0.0} m"), ("size", "@length{0.0} x @width{0.0} x @height{0.0} m")]


class Viewer(NamedTuple):
    """The Bokeh layout, and notes for the reader on its use and on what it leaves out."""

    layout: Any
    notes: list[str]


class _Sources(NamedTuple):
    """The Bokeh data sources of one layer.

    Attributes:
        all_frames: The rows of all frames.
        shown: The rows that are drawn. `viewer.js` copies one frame's rows into it.
        starts: The first row of each frame in `all_frames`.
    """

    all_frames: Any
    shown: Any
    starts: list[int]


def build_viewer(
    pairs: Sequence[Pair],
    ranking: NDArray[Any],
    rank_word: str,
    layers: Sequence[Layer],
    clouds: CloudInput,
) -> Viewer:
    """Build a viewer of the pairs that have the highest `ranking`, and of those around the first.

    `rank_word` says what a high rank means, such as "worst". `clouds` names the input, if the run
    record does not.
    """
    ranked = np.argsort(-ranking, kind="stable")[:MAX_RANKED_FRAMES].tolist()
    frames = ranked + _choose_neighbours(ranked, len(pairs), layers)
    shown = [pairs[i] for i in frames]
    backdrops, point_notes = load_backdrops(shown, clouds)
    notes = [_describe_choice(len(ranked), len(frames), len(pairs), rank_word), *point_notes]
    if any((layer.pool.frames == i).sum() > MAX_BOXES for layer in layers for i in frames):
        notes.append(f"Only the first {MAX_BOXES} boxes of each kind are drawn in a frame.")

    plot = _create_plot(
        Boxes.concatenate(side.boxes for pair in shown for side in (pair.first, pair.second))
    )
    points = _build_sources(list(map(build_point_columns, backdrops)))
    _draw_backdrop(plot, points.shown)
    drawn = []
    for layer in layers:
        sources = _build_sources([layer.build_columns(i) for i in frames])
        _draw_boxes(plot, sources.shown, layer)
        drawn.append((layer.name, list(sources), [layer.count_by_level(i) for i in frames]))
    plot.legend.update(
        click_policy="hide",
        location="top_left",
        background_fill_color="#0d1117",
        label_text_color="#dddddd",
        border_line_color=None,
    )

    captions = list(map(_write_caption, shown))
    tally = ", ".join(f"{name}: {counts[0][0]}" for name, _, counts in drawn)
    caption = models.Div(
        name="caption", text=f"{captions[0]} {tally}.", render_as_text=True, width=1080
    )
    content = {"points": list(points), "layers": drawn, "captions": captions}
    orders = {
        f"{rank_word.capitalize()} first": list(range(len(ranked))),
        "In time order": np.argsort(frames).tolist(),
    }
    controls = _build_controls(orders, {**content, "caption": caption, "topLevel": TOP_LEVEL})
    return Viewer(column(controls, caption, plot), notes)


def describe_frame(pair: Pair) -> str:
    """Return a frame's recording and stamp, and its file if it has one."""
    text = f"{pair.sets[0].name[-80:]} at {pair.first.stamp_ns / NS_PER_S:.3f} s"
    return f"{text} ({pair.first.file:.80})" if pair.first.file else text


def _choose_neighbours(ranked: list[int], frames: int, layers: Sequence[Layer]) -> list[int]:
    """Return the unranked frames nearest to the top-ranked one, as many as fit in the file."""
    boxes = np.sum(
        [np.bincount(layer.pool.frames, minlength=frames).clip(0, MAX_BOXES) for layer in layers],
        axis=0,
    )
    nearest = np.argsort(abs(np.arange(frames) - ranked[0]), kind="stable")
    neighbours = nearest[~np.isin(nearest, ranked)][:MAX_NEIGHBOURS]
    has_room = boxes[ranked].sum() + np.cumsum(boxes[neighbours]) <= _MAX_BOXES_WITH_NEIGHBOURS
    return list(neighbours[has_room].tolist())


def _describe_choice(ranked: int, shown: int, frames: int, rank_word: str) -> str:
    text = f"The {ranked} {rank_word} of {frames} frames."
    if shown > ranked:
        text += f" In time order, {shown - ranked} more are shown, around the {rank_word} one."
    return f"{text} Drag to pan, scroll to zoom, point at a box for its values."


def _build_controls(orders: dict[str, list[int]], content: dict[str, Any]) -> Any:
    """Build the buttons and sliders, which all run `viewer.js` with `content` as its variables."""
    frames = len(next(iter(orders.values())))
    order = models.RadioButtonGroup(labels=list(orders), active=0)
    buttons = {name: models.Button(label=name.title(), width=90) for name in ("previous", "next")}
    sliders = {
        "slider": models.Slider(
            name="frame", title="Frame", start=1, end=max(frames, 2), value=1, disabled=frames < 2
        ),
        "score": models.Slider(
            name="score", title="Lowest score", start=0, end=1, value=0, step=1 / TOP_LEVEL
        ),
    }
    variables = {"order": order, "orders": list(orders.values()), **buttons, **sliders, **content}
    show = models.CustomJS(args=variables, code=Path(__file__).with_name("viewer.js").read_text())
    order.js_on_change("active", show)
    for slider in sliders.values():
        slider.js_on_change("value", show)
    for button in buttons.values():
        button.js_on_event("button_click", show)
    return row(order, *buttons.values(), *sliders.values())


def _create_plot(boxes: Boxes) -> Any:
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


def _draw_backdrop(plot: Any, points: Any) -> None:
    shades = colour_by_height(np.linspace(0, MAX_SHADED_HEIGHT_M, 32), 0.0)
    fill = linear_cmap("z", [f"#{r:02x}{g:02x}{b:02x}" for r, g, b in shades], 0, 255)
    plot.scatter(
        "x", "y", source=points, size=1.5, marker="square", line_color=None, fill_color=fill
    )


def _draw_boxes(plot: Any, source: Any, layer: Layer) -> None:
    common = {"source": source, "legend_label": layer.name}
    line = {"line_color": layer.colour, "line_width": layer.line_width, **common}
    fill = {"fill_color": layer.colour, "fill_alpha": 0.08}
    boxes = plot.rect("x", "y", "length", "width", angle="yaw", **fill, **line)
    plot.segment("x", "y", "front_x", "front_y", **line)
    tips = [(layer.name, "@label"), *_HOVER]
    if layer.has_scores:
        font = {"text_color": layer.colour, "text_font_size": "10px", "text_align": "center"}
        plot.text("x", "top", "text", **font, **common)
        tips.append(("score", "@score{0.000}"))
    plot.add_tools(models.HoverTool(renderers=[boxes], tooltips=tips, visible=False))


def _build_sources(frames: Sequence[Columns]) -> _Sources:
    """Join the frames' columns. The page opens on the first frame, with the score slider at 0."""
    first = frames[0]
    joined = {name: np.concatenate([frame[name] for frame in frames]) for name in first}
    starts = np.cumsum([0, *(len(frame["x"]) for frame in frames)]).tolist()
    if "first_level" in first:
        first = {name: values[first["first_level"] == 0] for name, values in first.items()}
    return _Sources(models.ColumnDataSource(joined), models.ColumnDataSource(first), starts)


def _write_caption(pair: Pair) -> str:
    frame = pair.first
    text = f"{describe_frame(pair)} in {frame.frame_id or '?':.60}."
    return text if frame.status == "ok" else f"{text} Skipped: {frame.status:.40}."
