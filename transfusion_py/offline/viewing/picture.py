"""Writes scenes from above: one as a PNG picture, or many as a GIF animation with trails."""

import io
import logging
from collections.abc import Callable, Iterable
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from transfusion_py.geometry.boxes import COLOURS
from transfusion_py.offline.outputs import write_sealed
from transfusion_py.offline.viewing.drawing import BACKGROUND, RING, TEXT, WHITE, draw_scene
from transfusion_py.offline.viewing.points import HEIGHT_COLOURS
from transfusion_py.offline.viewing.scenes import Scene
from transfusion_py.offline.viewing.trails import TrailRecorder

log = logging.getLogger(__name__)

PICTURE_SIZE, ANIMATION_SIZE = (1400, 880), (960, 600)
MAX_ANIMATION_FRAMES = 300  # all are held in memory, and viewers struggle with more

_FRAME_MS = (20, 1000)  # the shortest and the longest time for which a frame is shown


def write_picture(path: Path, scene: Scene, reach_m: float, caption: str) -> None:
    """Write a PNG that reaches `reach_m` ahead and behind."""
    notes = PngInfo()
    notes.add_itxt("Description", caption.encode(errors="replace").decode())
    image = draw_scene(scene, PICTURE_SIZE, reach_m, caption)
    content = io.BytesIO()
    image.save(content, "PNG", optimize=True, pnginfo=notes)
    write_sealed(path, content.getvalue())


def write_animation(
    path: Path, scenes: Iterable[Scene], reach_m: float, get_caption: Callable[[], str]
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
    colours = [BACKGROUND, RING, TEXT, WHITE, *HEIGHT_COLOURS.values(), *classes, *edges]
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.ravel(colours).tolist())
    return palette
