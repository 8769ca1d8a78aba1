"""Sends scenes to the Rerun viewer, or into a file for it."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from uuid import UUID

from transfusion_py.errors import SetupError
from transfusion_py.geometry.boxes import COLOURS, Box, Boxes
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.network.files import replacing
from transfusion_py.network.hardware import find_cache_folder
from transfusion_py.offline.recordings.run_record import writing_record
from transfusion_py.offline.reports.picture import (
    OBSTACLE_COLOUR,
    WHITE,
    Colour,
    colour_by_height,
    format_id,
)
from transfusion_py.offline.reports.scenes import TRUTH, ShownFrame, TrailRecorder, Trails

_APPLICATION = "transfusion_py"


def play_in_rerun(scenes: Iterable[ShownFrame], save: Path | None) -> None:
    """Write the scenes into the file `save`, or else open a viewer with them.

    Raises SetupError if Rerun is not installed, or if a viewer has no display.
    """
    try:
        import rerun
    except ImportError as error:
        raise SetupError(
            "The 3D view needs Rerun: pip install 'transfusion_py[view]'. A picture (-o F.png) or an "
            "animation (-o F.gif) needs nothing more."
        ) from error
    has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if not (save or has_display):
        raise SetupError("There is no display. Use --save F.rrd, -o F.png or -o F.gif.")
    with ExitStack() as stack:
        recording = rerun.RecordingStream(_APPLICATION)
        if save:
            stack.enter_context(writing_record(save))
            partial = stack.enter_context(replacing(save))
            recording.save(stack.enter_context(_pipe_into_file(partial)))
        else:
            _turn_analytics_off()
            recording.spawn()
        stack.callback(recording.disconnect)
        _log_scenes(rerun, recording, scenes)


def _turn_analytics_off() -> None:
    """Give the viewer that this process starts a configuration of its own, without analytics."""
    home = find_cache_folder() / "transfusion_py_rerun"
    file = home / "rerun" / "analytics.json"
    settings = {"analytics_enabled": False, "analytics_id": str(UUID(int=0)), "metadata": {}}
    paths = {"config_file_path": str(file), "data_dir_path": str(home)}
    with replacing(file) as partial:
        partial.write_text(json.dumps(settings | paths))
    # Only Linux takes the folder from there. Elsewhere, a viewer that finds CI set sends nothing.
    os.environ.update(XDG_CONFIG_HOME=str(home), CI="1")


@contextmanager
def _pipe_into_file(path: Path) -> Iterator[str]:
    """Yield the name of a pipe whose bytes go into `path`. Raises OSError if they cannot.

    If Rerun writes a file itself and the disk fills, it reports nothing, or hangs.
    """
    read_end, write_end = os.pipe()

    def copy() -> None:
        with os.fdopen(read_end, "rb") as pipe:
            try:
                with path.open("wb") as file:
                    shutil.copyfileobj(pipe, file)
            finally:
                while pipe.read(1 << 20):  # Rerun must be able to finish
                    pass

    with ThreadPoolExecutor(1) as pool:
        copying = pool.submit(copy)
        try:
            yield f"/dev/fd/{write_end}"
        finally:
            os.close(write_end)
    copying.result()


def _log_scenes(rerun: Any, recording: Any, scenes: Iterable[ShownFrame]) -> None:
    recording.log("/", rerun.ViewCoordinates.FLU, static=True)
    first_ns, recorder = None, TrailRecorder()
    # A set that lacks a frame is logged as empty there, or Rerun would keep its old boxes.
    names, names_with_ids = set[str](), set[str]()
    for number, scene in enumerate(scenes):
        first_ns = scene.stamp_ns if first_ns is None else first_ns
        recording.set_time("frame", sequence=number)
        recording.set_time("time", duration=(scene.stamp_ns - first_ns) / NS_PER_S)
        colours = colour_by_height(scene.points[:, 2])
        recording.log("points", rerun.Points3D(scene.points, colors=colours, radii=0.03))
        obstacles = rerun.Points3D(scene.obstacles, colors=OBSTACLE_COLOUR, radii=0.05)
        recording.log("obstacles", obstacles)
        trails = recorder.add_scene(scene)
        names.update(scene.boxes)
        names_with_ids.update(name for name, _ in trails)
        for name in sorted(names):
            boxes, entity = scene.boxes.get(name, Boxes.empty()), "truth" if name == TRUTH else name
            recording.log(["boxes", entity], _convert_boxes(rerun, boxes, name))
            if name in names_with_ids:
                recording.log(["trails", entity], _convert_trails(rerun, boxes, name, trails))


def _convert_boxes(rerun: Any, boxes: Boxes, name: str) -> Any:
    return rerun.Boxes3D(
        centers=boxes.centres,
        sizes=boxes.sizes,
        quaternions=boxes.quaternions,
        colors=[_choose_colour(box, name) for box in boxes] or None,
        labels=[_format_label(box, name) for box in boxes],
        show_labels=False,
    )


def _convert_trails(rerun: Any, boxes: Boxes, name: str, trails: Trails) -> Any:
    """Build the trails. They carry the ids, which are always shown; a box's label is shown on hover."""
    tracks = [(box, box.id) for box in boxes if box.id is not None]
    return rerun.LineStrips3D(
        [trails[name, track] for _, track in tracks],
        colors=[_choose_colour(box, name) for box, _ in tracks] or None,
        labels=[format_id(box) for box, _ in tracks],
        show_labels=name != TRUTH,
    )


def _choose_colour(box: Box, name: str) -> Colour:
    return WHITE if name == TRUTH else COLOURS[box.label]


def _format_label(box: Box, name: str) -> str:
    text = box.label if name == TRUTH else f"{box.label} {box.score:.2f}"
    return text if box.id is None else f"#{box.id} {text}"
