"""Writes level clouds and their boxes as the folder of a labelling tool."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.network.files import list_contents, replacing
from transfusion_py.offline.outputs import record_files
from transfusion_py.offline.recordings.frame_matcher import strip_file_name
from transfusion_py.offline.recordings.label_tools import export_notes
from transfusion_py.offline.recordings.label_tools.export_notes import ExportSettings
from transfusion_py.offline.recordings.label_tools.tool import LabelTool
from transfusion_py.offline.replay.stored_boxes import LabelledFrame
from transfusion_py.preprocess.layout import TIME_LAG
from transfusion_py.sensor.frames import CloudFrames

# The frame id of clouds that a mount has levelled. tf's own base_link may lie elsewhere.
LEVEL_FRAME = "level"


def write_tool_folder(
    target: Path,
    tool: LabelTool,
    frames: Iterable[LabelledFrame],
    describe: Callable[[CloudFrames], ExportSettings],
) -> list[BoxesAtStamp]:
    """Write the folder whole or not at all, and return the frames that it holds.

    `describe` gives the export's settings for a frame's transforms. Raises InputError if two clouds
    have the same name, or need different transforms back into the frame of their boxes.
    """
    written: dict[str, BoxesAtStamp] = {}
    settings = None
    with replacing(target) as root:
        for folder in (tool.cloud_folder, tool.label_folder):
            (root / folder).mkdir(parents=True)
        for level in frames:
            file = level.step.cloud.file
            name = strip_file_name(file) if file else f"{level.step.number:06}"
            if name in written:
                raise InputError(
                    f"Two clouds are named {name}, but a labelling tool needs a name for each. "
                    "Detect and export each folder of clouds on its own."
                )
            if describe(level.prepared.frames) != (
                settings := settings or describe(level.prepared.frames)
            ):
                raise InputError(
                    f"The clouds come in several frames, such as '{level.prepared.frames.cloud_frame_id}'. "
                    "Bring them into one with -p model_frame_id:=base_link."
                )
            written[name] = _write_frame(root, tool, name, level, settings.cloud_frame_id)
        assert settings is not None
        tool.write_project_files(root, {name: len(frame.boxes) for name, frame in written.items()})
        export_notes.write_notes(root, settings, list(written.values()))
        record_files(root, list_contents(root))
    return list(written.values())


def describe_export(transforms: CloudFrames, config: Config) -> ExportSettings:
    """Return the transform to the detections' frame, and the parameters applied to the clouds."""
    applied: list[export_notes.AppliedParameter] = ["intensity_field"]
    if config.intensity_scale != 1:
        applied.append("intensity_scale")
    if transforms.network_from_cloud is not None:
        applied += ["mount", "model_frame_id"]
    boxes_frame = transforms.output_frame_id
    if (move := transforms.network_from_output) is None:
        return ExportSettings(boxes_frame, boxes_frame, [0, 0, 0, 0, 0, 0, 1], applied)
    pose = [*move[:3, 3].tolist(), *Rotation.from_matrix(move[:3, :3]).as_quat().tolist()]
    return ExportSettings(LEVEL_FRAME, boxes_frame, pose, applied)


def _write_frame(
    root: Path, tool: LabelTool, name: str, level: LabelledFrame, frame_id: str
) -> BoxesAtStamp:
    cloud_file, rows = name + tool.cloud_suffix, level.prepared.points
    is_past = rows[:, TIME_LAG] > rows[:, TIME_LAG].min()
    tool.write_cloud(root / tool.cloud_folder / cloud_file, rows[~is_past, :TIME_LAG])
    if is_past.any():
        past_file = export_notes.find_past_sweeps(root, name)
        past_file.parent.mkdir(parents=True, exist_ok=True)
        np.save(past_file, rows[is_past])
    # The notes keep float32, and the labels must equal them to count as untouched.
    frame = replace(
        level.labels,
        stamp_ns=level.step.cloud.stamp_ns,
        frame_id=frame_id,
        boxes=level.labels.boxes.rounded(),
        file=cloud_file,
    )
    labels_file = root / tool.label_folder / (name + tool.label_suffix)
    tool.write_labels(labels_file, frame.boxes, by_model=frame.labelled_by == "model")
    return frame
