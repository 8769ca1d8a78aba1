"""Sends scenes to the Rerun viewer, or into a file for it."""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from transfusion_py.errors import SetupError
from transfusion_py.geometry.boxes import COLOURS, Boxes
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.recordings.atomic import replacing
from transfusion_py.offline.recordings.guard import OutputKind, head_of
from transfusion_py.offline.viewing.points import colour_by_height
from transfusion_py.offline.viewing.scenes import TRUTH, Scene

RERUN_FILE = OutputKind("a Rerun recording", lambda path: head_of(path).startswith(b"RRF"), False)


def play_in_rerun(
    scenes: Iterable[Scene], save: Path | None, progress: Callable[[int], None]
) -> None:
    """Log every scene. Without `save`, a viewer opens."""
    try:
        import rerun
    except ImportError as error:
        raise SetupError(
            "The 3D view needs Rerun: pip install 'transfusion_py[view]'. -o F.png needs nothing."
        ) from error
    if (
        not save
        and sys.platform == "linux"
        and not ({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
    ):
        raise SetupError("There is no display. Use --save F.rrd, or -o F.png.")
    with ExitStack() as stack:
        recording = rerun.RecordingStream("transfusion_py")
        if save:
            recording.save(stack.enter_context(replacing(save)))
        else:
            recording.spawn()
        stack.callback(recording.disconnect)
        recording.log("/", rerun.ViewCoordinates.FLU, static=True)
        first_ns = None
        names: set[str] = set()
        for done, scene in enumerate(scenes):
            first_ns = scene.stamp_ns if first_ns is None else first_ns
            recording.set_time("frame", sequence=done)
            recording.set_time("time", duration=(scene.stamp_ns - first_ns) / NS_PER_S)
            colours = colour_by_height(scene.points[:, 2])
            recording.log("points", rerun.Points3D(scene.points, colors=colours, radii=0.03))
            names.update(scene.boxes)
            for name in sorted(names):  # a source without this frame must not keep its old boxes
                boxes = scene.boxes.get(name, Boxes.empty())
                entity = "truth" if name == TRUTH else name
                recording.log(["boxes", entity], _boxes(rerun, boxes, name == TRUTH))
            progress(done + 1)


def _boxes(rerun: Any, boxes: Boxes, is_truth: bool) -> Any:
    return rerun.Boxes3D(
        centers=boxes.centres,
        sizes=boxes.sizes,
        quaternions=boxes.quaternions,
        colors=[(255, 255, 255) if is_truth else COLOURS[box.label] for box in boxes] or None,
        labels=[box.label if is_truth else f"{box.label} {box.score:.2f}" for box in boxes],
        show_labels=False,
    )
