"""The report's frame viewer: boxes over points from above, the most telling frames first."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from bokeh import models
from bokeh.layouts import column, row
from bokeh.plotting import figure
from bokeh.transform import linear_cmap

from transfusion_py.geometry.boxes import Boxes, label_name
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.evaluation.pairing import Pair
from transfusion_py.offline.reports.backdrop import backdrops
from transfusion_py.offline.viewing.points import Points, ground_level, height_colours

# With the limit on points, these keep the file under 20 MB, however long the run.
MOST_FRAMES = 40
MOST_BOXES = 150  # in one layer of one frame

_TOP_M = 5.0
_HOVER = [
    ("score", "@score{0.00}"),
    ("x, y", "@x{0.0}, @y{0.0} m"),
    ("size", "@length{0.0} x @width{0.0} x @height{0.0} m"),
]

Columns = dict[str, Any]


class Style(NamedTuple):
    """How one layer of boxes is drawn."""

    colour: str
    width: float = 2.0


class Viewer(NamedTuple):
    """The widget, and what it leaves out."""

    layout: Any
    notes: list[str]


def build_viewer(
    pairs: Sequence[Pair],
    badness: Sequence[float],
    layers_of: Callable[[int], Mapping[str, Boxes]],
    styles: Mapping[str, Style],
    clouds: str | None,
) -> Viewer:
    """Show the worst of the pairs. `layers_of` sorts one pair's boxes into the styles' layers."""
    worst = np.argsort(-np.asarray(badness), kind="stable")[:MOST_FRAMES].tolist()
    shown, layers = [pairs[i] for i in worst], [layers_of(i) for i in worst]
    notes = [
        f"The {len(worst)} worst of {len(pairs)} frames, worst first. Drag to pan, "
        "scroll to zoom, point at a box for its values."
    ]
    if any(len(boxes) > MOST_BOXES for frame in layers for boxes in frame.values()):
        notes.append(f"Only the first {MOST_BOXES} boxes of each kind are drawn in a frame.")
    plot = _plot(Boxes.joined(boxes for frame in layers for boxes in frame.values()))

    sources = [_sources([_point_columns(points) for points in backdrops(shown, clouds, notes)])]
    palette = [
        f"#{r:02x}{g:02x}{b:02x}" for r, g, b in height_colours(np.linspace(0, _TOP_M, 32), 0.0)
    ]
    plot.scatter(
        "x",
        "y",
        source=sources[0][1],
        size=1.5,
        marker="square",
        line_color=None,
        fill_color=linear_cmap("z", palette, 0, 255),
    )
    for name, style in styles.items():
        sources.append(_sources([_box_columns(frame[name][:MOST_BOXES]) for frame in layers]))
        _draw_boxes(plot, sources[-1][1], name, style)
    plot.legend.update(
        click_policy="hide",
        location="top_left",
        background_fill_color="#0d1117",
        label_text_color="#dddddd",
        border_line_color=None,
    )

    captions = [_caption(pair, frame) for pair, frame in zip(shown, layers, strict=True)]
    controls = {
        "previous": models.Button(label="Previous", width=90),
        "next": models.Button(label="Next", width=90),
        "slider": models.Slider(
            name="frame",
            start=1,
            end=max(len(shown), 2),
            value=1,
            step=1,
            title="Rank",
            width=300,
            disabled=len(shown) < 2,
        ),
        "caption": models.Div(name="caption", text=captions[0], render_as_text=True),
    }
    code = Path(__file__).with_name("viewer.js").read_text()
    show = models.CustomJS(args={**controls, "layers": sources, "captions": captions}, code=code)
    controls["slider"].js_on_change("value", show)
    for name in ("previous", "next"):
        controls[name].js_on_event("button_click", show)
    buttons = row(controls["previous"], controls["next"], controls["slider"])
    return Viewer(column(buttons, controls["caption"], plot), notes)


def _plot(boxes: Boxes) -> Any:
    places = boxes.geometry[:, :2] if len(boxes) else np.zeros((1, 2))
    # Boxes that could not be brought out of a map frame lie far from the origin.
    x, y = np.median(places, axis=0) if np.hypot(*places.T).min() > 200 else (0.0, 0.0)
    plot = figure(
        name="viewer",
        frame_width=1080,
        frame_height=600,
        x_range=(x - 63, x + 63),
        y_range=(y - 35, y + 35),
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


def _draw_boxes(plot: Any, source: Any, name: str, style: Style) -> None:
    look = {
        "source": source,
        "line_color": style.colour,
        "line_width": style.width,
        "legend_label": name,
    }
    boxes = plot.rect(
        "x", "y", "length", "width", angle="yaw", fill_alpha=0.08, fill_color=style.colour, **look
    )
    plot.segment("x", "y", "front_x", "front_y", **look)
    plot.add_tools(
        models.HoverTool(renderers=[boxes], tooltips=[(name, "@label"), *_HOVER], visible=False)
    )


def _sources(frames: Sequence[Columns]) -> list[Any]:
    """All frames' rows in one source, the first frame's in another, and where each frame starts."""
    joined = {name: np.concatenate([frame[name] for frame in frames]) for name in frames[0]}
    starts = np.cumsum([0, *(len(frame["x"]) for frame in frames)]).tolist()
    return [models.ColumnDataSource(joined), models.ColumnDataSource(frames[0]), starts]


def _box_columns(boxes: Boxes) -> Columns:
    x, y, _, length, width, height, yaw = boxes.geometry.T
    front_x, front_y = boxes.outlines()[:, 1].T
    numbers = {"x": x, "y": y, "length": length, "width": width, "height": height, "yaw": yaw}
    numbers.update(front_x=front_x, front_y=front_y, score=boxes.scores)
    labels = np.array(list(map(label_name, boxes.labels.tolist())), object)
    return {
        "label": labels,
        **{name: values.astype(np.float32) for name, values in numbers.items()},
    }


def _point_columns(points: Points) -> Columns:
    above = points[:, 2] - ground_level(points[:, 2])
    return {
        "x": points[:, 0].copy(),
        "y": points[:, 1].copy(),
        "z": (np.clip(above / _TOP_M, 0, 1) * 255).astype(np.uint8),
    }


def _caption(pair: Pair, layers: Mapping[str, Boxes]) -> str:
    frame = pair.first
    counts = ", ".join(f"{name}: {len(boxes)}" for name, boxes in layers.items())
    skipped = "" if frame.status == "ok" else f" Skipped: {frame.status:.40}."
    place = f"{pair.sides[0].name[-80:]} at {frame.stamp_ns / NS_PER_S:.3f} s in {frame.frame_id or '?':.60}"
    return f"{place}{f' ({frame.file:.80})' if frame.file else ''}.{skipped} {counts}."
