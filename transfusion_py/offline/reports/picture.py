"""Draws scenes from above, with +x to the right: one as a PNG, or many as a GIF with trails."""

import io
import logging
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from transfusion_py.geometry.boxes import COLOURS, Box, Boxes
from transfusion_py.offline.outputs import write_sealed
from transfusion_py.offline.reports.scenes import TRUTH, ShownFrame, TrailRecorder, Trails

log = logging.getLogger(__name__)

# Red, green and blue, by the metres above the ground.
HEIGHT_COLOURS = {
    0.1: (72, 84, 104),
    0.5: (150, 175, 195),
    1.8: (235, 235, 225),
    4.0: (120, 135, 110),
}

Colour = tuple[int, int, int]

BACKGROUND, RING, TEXT, WHITE = (13, 17, 23), (38, 45, 56), (170, 178, 190), (255, 255, 255)

OBSTACLE_COLOUR = (145, 110, 225)  # a violet, which is far from the colour of every detected class

_OVERSAMPLING = 2  # lines are drawn larger and then shrunk, which smooths their edges
_RING_SPACING_M = 20
_MARGIN, _LINE_HEIGHT, _LETTER_WIDTH = 14, 20, 7.75  # pixels
_MAX_TAGS = 500
_MAX_ID_DIGITS = 5  # longer ids are shortened. A data set's hashed ids have 16 digits


PICTURE_SIZE, ANIMATION_SIZE = (1400, 880), (960, 600)
MAX_ANIMATION_FRAMES = 300  # all are held in memory, and viewers struggle with more

_FRAME_MS = (20, 1000)  # the shortest and the longest time for which a frame is shown


def estimate_ground_level(z: NDArray[np.floating[Any]]) -> float:
    """Return a rough height of the ground from the points' z. It is good enough for colouring."""
    return float(np.percentile(z, 15)) if len(z) else 0.0


def colour_by_height(
    z: NDArray[np.floating[Any]], ground: float | None = None
) -> NDArray[np.uint8]:
    """Return N x 3 greys, which are dim on the ground and bright at the height of road users."""
    above = z - (estimate_ground_level(z) if ground is None else ground)
    channels = [
        np.interp(above, list(HEIGHT_COLOURS), part)
        for part in zip(*HEIGHT_COLOURS.values(), strict=True)
    ]
    return np.stack(channels, axis=1).astype(np.uint8)


def draw_scene(
    scene: ShownFrame,
    size: tuple[int, int],
    reach_m: float,
    caption: str,
    trails: Trails | None = None,
) -> Image.Image:
    """Draw an RGB image of this width and height, which reaches `reach_m` ahead and behind."""
    canvas = _Canvas(scene, size, reach_m)
    for radius in range(_RING_SPACING_M, int(min(reach_m, 200) * 1.2), _RING_SPACING_M):
        canvas.draw_ring(radius)
    legend, colours = _assign_colours(scene.boxes)
    for name in sorted(scene.boxes, key=lambda name: name != TRUTH):
        boxes, width = scene.boxes[name], 1 if name == TRUTH else 2
        for track, outline, colour in zip(boxes.ids, boxes.outlines(), colours[name], strict=True):
            if trails and (name, track) in trails:
                canvas.draw_line(trails[name, track][:, :2], colour, 1)
            canvas.draw_line(outline, colour, width)
        if name != TRUTH:
            canvas.draw_tags(boxes[:_MAX_TAGS], colours[name])
    if len(scene.obstacles):
        legend["obstacles"] = OBSTACLE_COLOUR
    if scene.skipped:
        legend[f"This frame was skipped: {scene.skipped}"] = WHITE
    for i, (name, colour) in enumerate(legend.items()):
        canvas.draw_text(_MARGIN, _MARGIN + _LINE_HEIGHT * i, name, colour)
    canvas.draw_caption(caption)
    return canvas.image.reduce(_OVERSAMPLING)


def format_id(box: Box) -> str:
    """Return a track's id as text. A long id is cut to its last three digits."""
    digits = str(box.id)
    return f"#{digits}" if len(digits) <= _MAX_ID_DIGITS else f"#..{digits[-3:]}"


def _assign_colours(sets: Mapping[str, Boxes]) -> tuple[dict[str, Colour], dict[str, list[Colour]]]:
    """Return the legend and each box's colour: by class for one set, and by set for several."""
    legend = {TRUTH: WHITE} if TRUTH in sets else {}
    names = [name for name in sets if name != TRUTH]
    if len(names) > 1:
        legend.update({name: list(COLOURS.values())[1 + i % 7] for i, name in enumerate(names)})
    colours = {name: [colour] * len(sets[name]) for name, colour in legend.items()}
    if len(names) == 1:
        labels = [box.label for box in sets[names[0]]]
        colours[names[0]] = [COLOURS[label] for label in labels]
        legend.update({label.lower(): COLOURS[label] for label in sorted(labels)})
    return legend, colours


@cache
def _load_font(size: int) -> Any:
    return ImageFont.load_default(size * _OVERSAMPLING)


class _Canvas:
    """An image of points to draw on. Lines are given in metres, and text in pixels."""

    def __init__(self, scene: ShownFrame, size: tuple[int, int], reach_m: float) -> None:
        self._width, self._height = size
        self._pixels_per_m = self._width / (2 * reach_m)
        pixels = np.full((self._height, self._width, 3), BACKGROUND, np.uint8)
        points = scene.points[np.argsort(scene.points[:, 2], kind="stable")]  # the highest on top
        tint = np.full((len(scene.obstacles), 3), OBSTACLE_COLOUR)
        for layer, colours in ((points, colour_by_height(points[:, 2])), (scene.obstacles, tint)):
            positions = self._convert_to_pixels(layer[:, :2])
            is_inside = ((positions >= 0) & (positions < size)).all(axis=1)
            column, row = positions[is_inside].astype(int).T
            pixels[row, column] = colours[is_inside]
        large_size = self._width * _OVERSAMPLING, self._height * _OVERSAMPLING
        self.image = Image.fromarray(pixels).resize(large_size, Image.Resampling.NEAREST)
        self._pen = ImageDraw.Draw(self.image)

    def draw_ring(self, radius_m: int) -> None:
        corners = self._convert_to_pixels(np.array([[-radius_m, radius_m], [radius_m, -radius_m]]))
        bounds = (corners * _OVERSAMPLING).ravel().tolist()
        self._pen.ellipse(bounds, outline=RING, width=_OVERSAMPLING)
        self.draw_text(corners[1, 0] + 4, self._height / 2, f"{radius_m} m", TEXT)

    def draw_line(self, positions: NDArray[np.float64], colour: Colour, width: int) -> None:
        pixels = self._convert_to_pixels(positions) * _OVERSAMPLING
        self._pen.line(pixels.ravel().tolist(), colour, width * _OVERSAMPLING, joint="curve")

    def draw_tags(self, boxes: Boxes, colours: Sequence[Colour]) -> None:
        """Write a track's id, or a detection's score, above each box."""
        for box, outline, colour in zip(boxes, boxes.outlines(), colours, strict=False):
            left, top = self._convert_to_pixels(outline).min(axis=0)
            text = f"{box.score:.2f}" if box.id is None else format_id(box)
            self.draw_text(left, top - 14, text, colour, 11)

    def draw_caption(self, caption: str) -> None:
        lines = textwrap.wrap(caption, int(self._width / _LETTER_WIDTH), max_lines=6)
        top = self._height - _LINE_HEIGHT * len(lines) - _MARGIN
        self._pen.rectangle((0, top * _OVERSAMPLING, *self.image.size), BACKGROUND)
        for i, line in enumerate(lines):
            self.draw_text(_MARGIN, top + _MARGIN / 2 + _LINE_HEIGHT * i, line, TEXT, 14)

    def draw_text(self, x: float, y: float, text: str, colour: Colour, size: int = 15) -> None:
        place, font = (x * _OVERSAMPLING, y * _OVERSAMPLING), _load_font(size)
        self._pen.text(place, text, colour, font, stroke_width=3, stroke_fill=BACKGROUND)

    def _convert_to_pixels(self, positions: NDArray[np.floating[Any]]) -> NDArray[np.float64]:
        scale, centre = self._pixels_per_m, (self._width / 2, self._height / 2)
        return np.asarray(
            np.clip(positions * np.array([scale, -scale]) + centre, -5e4, 5e4), np.float64
        )


def write_picture(path: Path, scene: ShownFrame, reach_m: float, caption: str) -> None:
    """Write a PNG that reaches `reach_m` ahead and behind."""
    notes = PngInfo()
    notes.add_itxt("Description", caption.encode(errors="replace").decode())
    image = draw_scene(scene, PICTURE_SIZE, reach_m, caption)
    content = io.BytesIO()
    image.save(content, "PNG", optimize=True, pnginfo=notes)
    write_sealed(path, content.getvalue())


def write_animation(
    path: Path, scenes: Iterable[ShownFrame], reach_m: float, get_caption: Callable[[], str]
) -> None:
    """Write a looping GIF that plays at the speed of the recording. There must be a scene.

    The caption is asked for at each frame, because `mount: auto` changes the settings that it names.
    """
    scenes, trails, palette = iter(scenes), TrailRecorder(), _build_palette()
    images, stamps_ns = [], []
    for scene in islice(scenes, MAX_ANIMATION_FRAMES):
        image = draw_scene(scene, ANIMATION_SIZE, reach_m, get_caption(), trails.add_scene(scene))
        images.append(image.quantize(palette=palette, dither=Image.Dither.NONE))
        stamps_ns.append(scene.stamp_ns)
    if next(scenes, None):
        log.warning(
            "The animation ends after %d frames. Choose others with --start, --duration and --stride.",
            MAX_ANIMATION_FRAMES,
        )
    # A GIF counts in hundredths of a second. Rounding the stamps keeps the errors from adding up.
    times_ms = [10 * round((stamp - stamps_ns[0]) / 1e7) for stamp in stamps_ns]
    durations = [int(np.clip(b - a, *_FRAME_MS)) for a, b in pairwise(times_ms)] or [100]
    content = io.BytesIO()
    images[0].save(
        content,
        "GIF",
        save_all=True,
        append_images=images[1:],
        duration=[*durations, durations[-1]] if images[1:] else durations[0],
        loop=0,
        optimize=False,  # moving points compress worse between transparent pixels
    )
    write_sealed(path, content.getvalue())


def _build_palette() -> Image.Image:
    """Build one small palette for all frames, so that no colour flickers and the file stays small."""
    classes = np.array(list(COLOURS.values()))
    edges = (classes + BACKGROUND) // 2  # of smoothed lines and letters
    colours = [
        BACKGROUND,
        RING,
        TEXT,
        WHITE,
        OBSTACLE_COLOUR,
        *HEIGHT_COLOURS.values(),
        *classes,
        *edges,
    ]
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.ravel(colours).tolist())
    return palette
