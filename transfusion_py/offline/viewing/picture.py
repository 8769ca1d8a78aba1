"""Draws one frame from above, with +x to the right."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from transfusion_py.geometry.boxes import COLOURS, Boxes
from transfusion_py.offline.evaluation.frame_points import Points
from transfusion_py.offline.recordings.atomic import replacing
from transfusion_py.offline.recordings.guard import OutputKind, head_of
from transfusion_py.offline.viewing.points import colour_by_height
from transfusion_py.offline.viewing.scenes import TRUTH, Scene

WIDTH, HEIGHT = 1400, 880
_FINE = 2  # boxes are drawn larger and then shrunk, which smooths their edges
_BACKGROUND, _RING, _TEXT, _WHITE = (13, 17, 23), (38, 45, 56), (170, 178, 190), (255, 255, 255)
_RING_M = 20
_MARGIN, _LINE = 14, 20  # pixels
_LETTERS = 180  # in a line of the caption
_MOST_SCORES = 500

_SIZE_IN_HEADER = b"IHDR" + WIDTH.to_bytes(4, "big") + HEIGHT.to_bytes(4, "big")
PICTURE = OutputKind(
    "an earlier picture", lambda path: _SIZE_IN_HEADER in head_of(path)[:24], False
)

Colour = tuple[int, int, int]


class _Canvas:
    """Takes places in metres, and text in the picture's pixels."""

    def __init__(self, points: Points, reach_m: float) -> None:
        self._scale = WIDTH / (2 * reach_m)
        pixels = np.full((HEIGHT, WIDTH, 3), _BACKGROUND, np.uint8)
        points = points[np.argsort(points[:, 2], kind="stable")]
        column, row = self._pixels(points[:, :2]).T
        seen = (column >= 0) & (column < WIDTH) & (row >= 0) & (row < HEIGHT)
        pixels[row[seen].astype(int), column[seen].astype(int)] = colour_by_height(points[:, 2])[
            seen
        ]
        size = WIDTH * _FINE, HEIGHT * _FINE
        self.image = Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST)
        self._pen = ImageDraw.Draw(self.image)

    def ring(self, radius: int) -> None:
        corners = self._pixels(np.array([[-radius, radius], [radius, -radius]]))
        self._pen.ellipse((corners * _FINE).ravel().tolist(), outline=_RING, width=_FINE)
        self.write(corners[1, 0] + 4, HEIGHT / 2, f"{radius} m", _TEXT)

    def outline(self, boxes: Boxes, colours: Sequence[Colour], width: int) -> None:
        for outline, colour in zip(boxes.outlines(), colours, strict=True):
            pixels = self._pixels(outline) * _FINE
            self._pen.line(pixels.ravel().tolist(), colour, width * _FINE, joint="curve")

    def scores(self, boxes: Boxes, colours: Sequence[Colour]) -> None:
        for outline, score, colour in zip(boxes.outlines(), boxes.scores, colours, strict=False):
            left, top = self._pixels(outline).min(axis=0)
            self.write(left, top - 14, f"{score:.2f}", colour, 11)

    def caption(self, lines: Sequence[str]) -> None:
        top = HEIGHT - _LINE * len(lines) - _MARGIN
        self._pen.rectangle((0, top * _FINE, *self.image.size), _BACKGROUND)
        for i, line in enumerate(lines):
            self.write(_MARGIN, top + _MARGIN / 2 + _LINE * i, line, _TEXT, 14)

    def write(self, x: float, y: float, text: str, colour: Colour, size: int = 15) -> None:
        font = ImageFont.load_default(size * _FINE)
        place = x * _FINE, y * _FINE
        self._pen.text(place, text, colour, font, stroke_width=3, stroke_fill=_BACKGROUND)

    def _pixels(self, places: NDArray[np.floating[Any]]) -> NDArray[np.float64]:
        pixels = places * np.array([self._scale, -self._scale]) + (WIDTH / 2, HEIGHT / 2)
        return np.asarray(np.clip(pixels, -5e4, 5e4), np.float64)


def write_picture(scene: Scene, reach_m: float, facts: Mapping[str, str], path: Path) -> None:
    """Write a PNG that reaches this far ahead and behind, with the facts as its caption."""
    canvas = _Canvas(scene.points, reach_m)
    for radius in range(_RING_M, int(min(reach_m, 200) * 1.2), _RING_M):
        canvas.ring(radius)
    legend: dict[str, Colour] = {}
    if TRUTH in scene.boxes:
        legend[TRUTH] = _WHITE
        canvas.outline(scene.boxes[TRUTH], [_WHITE] * len(scene.boxes[TRUTH]), 1)
    detections = {name: boxes for name, boxes in scene.boxes.items() if name != TRUTH}
    for i, (name, boxes) in enumerate(detections.items()):
        if len(detections) == 1:
            colours = [COLOURS[box.label] for box in boxes]
            legend.update(
                {label.lower(): COLOURS[label] for label in sorted(b.label for b in boxes)}
            )
        else:  # several sets are told apart, not their classes
            legend[name] = list(COLOURS.values())[1 + i % 7]
            colours = [legend[name]] * len(boxes)
        canvas.outline(boxes, colours, 2)
        canvas.scores(boxes[:_MOST_SCORES], colours)
    for i, (name, colour) in enumerate(legend.items()):
        canvas.write(_MARGIN, _MARGIN + _LINE * i, name, colour)
    caption = "   ".join(f"{subject}: {text}." for subject, text in facts.items())
    canvas.caption(textwrap.wrap(caption, _LETTERS, max_lines=6))
    notes = PngInfo()
    notes.add_itxt("Description", caption.encode(errors="replace").decode())
    with replacing(path) as partial:
        canvas.image.reduce(_FINE).save(partial, "PNG", optimize=True, pnginfo=notes)
