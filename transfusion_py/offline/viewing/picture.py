"""Draws one frame from above, with +x to the right."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from transfusion_py.geometry.boxes import COLOURS, Boxes, label_name
from transfusion_py.offline.recordings.atomic import replacing
from transfusion_py.offline.viewing.points import height_colours
from transfusion_py.offline.viewing.scenes import TRUTH, Scene

WIDTH, HEIGHT = 1400, 880
_FINE = 2  # boxes are drawn larger and then shrunk, which smooths their edges
_BACKGROUND, _RING, _TEXT, _WHITE = (13, 17, 23), (38, 45, 56), (170, 178, 190), (255, 255, 255)
_RING_M = 20


def draw(scene: Scene, reach_m: float, path: Path) -> None:
    """Write a PNG that reaches this far ahead and behind."""
    scale = WIDTH / (2 * reach_m)
    canvas = np.full((HEIGHT, WIDTH, 3), _BACKGROUND, np.uint8)
    points = scene.points[np.argsort(scene.points[:, 2], kind="stable")]
    column, row = _pixels(points[:, :2], scale).T
    seen = (column >= 0) & (column < WIDTH) & (row >= 0) & (row < HEIGHT)
    canvas[row[seen].astype(int), column[seen].astype(int)] = height_colours(points[:, 2])[seen]

    image = Image.fromarray(canvas).resize(
        (WIDTH * _FINE, HEIGHT * _FINE), Image.Resampling.NEAREST
    )
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(15 * _FINE)
    for radius in range(_RING_M, int(min(reach_m, 200) * 1.2), _RING_M):
        corners = _pixels(np.array([[-radius, radius], [radius, -radius]]), scale) * _FINE
        pen.ellipse(corners.ravel().tolist(), outline=_RING, width=_FINE)
        pen.text((corners[1, 0] + 8, HEIGHT * _FINE / 2), f"{radius} m", _TEXT, font)
    legend: dict[str, tuple[int, int, int]] = {}
    others = [name for name in scene.boxes if name != TRUTH]
    if TRUTH in scene.boxes:
        legend[TRUTH] = _WHITE
        _outline(pen, scene.boxes[TRUTH], scale, [_WHITE] * len(scene.boxes[TRUTH]), 1)
    for i, name in enumerate(others):
        labels = list(map(label_name, scene.boxes[name].labels.tolist()))
        own = list(COLOURS.values())[1 + i % 7]  # several sources are told apart, not their classes
        colours = [COLOURS[label] if len(others) == 1 else own for label in labels]
        legend.update(
            {label.lower(): COLOURS[label] for label in sorted(labels)}
            if len(others) == 1
            else {name: own}
        )
        _outline(pen, scene.boxes[name], scale, colours, 2)
    for i, (name, colour) in enumerate(legend.items()):
        pen.text(
            (14 * _FINE, (12 + 21 * i) * _FINE),
            name,
            colour,
            font,
            stroke_width=3,
            stroke_fill=_BACKGROUND,
        )
    with replacing(path) as partial:
        image.reduce(_FINE).save(partial, "PNG", optimize=True)


def _pixels(places: NDArray[np.floating], scale: float) -> NDArray[np.float64]:
    return np.asarray(places * np.array([scale, -scale]) + (WIDTH / 2, HEIGHT / 2), np.float64)


def _outline(
    pen: ImageDraw.ImageDraw,
    boxes: Boxes,
    scale: float,
    colours: list[tuple[int, int, int]],
    width: int,
) -> None:
    for outline, colour in zip(boxes.outlines(), colours, strict=True):
        pixels = np.clip(_pixels(outline, scale) * _FINE, -1e5, 1e5)
        pen.line(pixels.ravel().tolist(), colour, width * _FINE, joint="curve")
