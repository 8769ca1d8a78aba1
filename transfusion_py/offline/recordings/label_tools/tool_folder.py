"""A labelling tool's folder as a data set, whether `transfusion export` wrote it or somebody else."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.config.files import open_text
from transfusion_py.errors import CloudError, InputError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.geometry.transforms import StampedTransform, from_quaternion
from transfusion_py.messages.decoding import LabelParser
from transfusion_py.offline.recordings.bags.reader import is_bag
from transfusion_py.offline.recordings.cloud_files import is_cloud_file, read_cloud_file
from transfusion_py.offline.recordings.file_source import FileSource
from transfusion_py.offline.recordings.files import list_entries, list_files
from transfusion_py.offline.recordings.label_tools import export_notes
from transfusion_py.offline.recordings.label_tools.export_notes import (
    build_boxes,
    is_export,
    merge_corrections,
)
from transfusion_py.offline.recordings.label_tools.formats import (
    LabelTool,
    OpenPcDet,
    SustechPoints,
    ToolBox,
)
from transfusion_py.offline.recordings.label_tools.labelcloud import CLASSES_FILE, LabelCloud
from transfusion_py.offline.recordings.source import DataSet, ReadOptions
from transfusion_py.offline.recordings.stamps import (
    find_dates_in_names,
    make_periodic_stamps,
)
from transfusion_py.preprocess.decode import read_raw_points
from transfusion_py.preprocess.layout import COLUMNS, TIME_LAG
from transfusion_py.sensor.tf import TransformBuffer

TOOLS: dict[str, LabelTool] = {
    "sustech": SustechPoints(),
    "openpcdet": OpenPcDet(),
    "labelcloud": LabelCloud(),
}

_HEAD_BYTES = 4096


class ToolLayout(NamedTuple):
    """The parts of a tool's folder."""

    tool: LabelTool
    labels: Path
    clouds: Path | None  # None if the user has named the folder of labels alone

    @property
    def export_root(self) -> Path | None:
        """The folder that `transfusion export` wrote, if the labels lie in one."""
        root = self.labels.parent if self.clouds else self.labels.resolve().parent
        return root if is_export(root) else None

    def list_cloud_files(self) -> list[Path]:
        """List the clouds that can be read, in natural order."""
        return list(filter(is_cloud_file, list_files(self.clouds))) if self.clouds else []


def find_layout(path: Path) -> ToolLayout | None:
    """Recognise a tool's folder of clouds and labels, or a folder of its labels alone."""
    if not path.is_dir():
        return None
    for tool in TOOLS.values():
        if (path / tool.cloud_folder).is_dir() and (path / tool.label_folder).is_dir():
            return ToolLayout(tool, path / tool.label_folder, path / tool.cloud_folder)
    name = _recognise_labels(path)
    return ToolLayout(TOOLS[name], path, None) if name else None


def _recognise_labels(folder: Path) -> str | None:
    """Name the tool whose label files fill this folder."""
    if (folder / CLASSES_FILE).is_file():
        return "labelcloud"
    entries = list_entries(folder)
    texts, documents = (
        [file for file in entries if file.suffix.lower() == suffix and file.is_file()]
        for suffix in (".txt", ".json")
    )
    is_mostly_labels = 2 * max(len(texts), len(documents)) > len(entries)
    if not is_mostly_labels or any(map(_is_recording, entries)):
        return None
    if len(texts) > len(documents):
        return "openpcdet"
    with open_text(documents[0]) as file:
        head = file.read(_HEAD_BYTES)
    return "labelcloud" if '"objects"' in head else "sustech"


def _is_recording(path: Path) -> bool:
    return is_cloud_file(path) or is_bag(path) or path.suffix.lower() == ".jsonl"


class ToolFolder(FileSource, DataSet):
    """Cloud files with a label file for each. A cloud without one counts as unlabelled."""

    parameters: Mapping[str, Any] = {}
    is_labelled_in_cloud_frame = True

    def __init__(self, layout: ToolLayout, reading: ReadOptions) -> None:
        self.layout, files = layout, layout.list_cloud_files()
        super().__init__(files, reading)

    def truth(self, label_parser: LabelParser) -> Iterator[BoxesAtStamp]:
        files = self.layout.tool.list_label_files(self.layout.labels)
        stamps = self._find_label_stamps(files)
        if not (files := [file for file in files if file.stem in stamps]):
            raise InputError(
                f"{self.layout.labels} holds no {self.layout.tool.label_suffix} file of "
                f"{self.layout.tool.title} that has the name of a cloud. Label some frames first."
            )
        for file, saved in zip(files, self.layout.tool.read_labels(files), strict=True):
            frame = self._build_frame(file.stem, stamps[file.stem], saved)
            yield _assign_classes(frame, saved, label_parser)

    def _find_label_stamps(self, files: Sequence[Path]) -> dict[str, int]:
        """Return each frame's stamp by its name. Without clouds, the label files are the frames."""
        if self.stamped_files:
            return {file.stem: stamp for stamp, file in self.stamped_files}
        stamps = find_dates_in_names(files) or make_periodic_stamps(len(files))
        return {file.stem: stamp for file, stamp in zip(files, stamps, strict=True)}

    def _build_frame(self, name: str, stamp_ns: int, saved: Sequence[ToolBox]) -> BoxesAtStamp:
        frame = BoxesAtStamp(stamp_ns, "", build_boxes(saved), file=name)
        is_untouched = bool(saved) and all(box.is_by_machine for box in saved)
        return replace(frame, labelled_by="model") if is_untouched else frame


class ExportedFolder(ToolFolder):
    """A folder that `transfusion export` wrote.

    Its clouds have their recording's stamps and past sweeps, and its boxes come back in the frame of
    the detections. A frame stays model-labelled until a person changes or confirms it.
    """

    is_labelled_in_cloud_frame = False

    def __init__(self, layout: ToolLayout, root: Path, reading: ReadOptions) -> None:
        super().__init__(layout, reading)
        self._root, self.settings = root, export_notes.read_settings(root)
        self._exported = export_notes.read_exported_frames(root)
        self.stamped_files = sorted(
            (self._find_exported(file).stamp_ns, file) for _, file in self.stamped_files
        )
        self._frame_id, self.assumes_period = self.settings.cloud_frame_id, False
        self.forced_parameters = {
            name: getattr(Config(), name) for name in self.settings.applied_parameters
        }
        self._past_frames = 0

    def adapt_to(self, config: Config) -> None:
        """Store only the number of past sweeps. The export has fixed the frame and intensity."""
        self._past_frames = config.densification_num_past_frames

    @cached_property
    def poses(self) -> TransformBuffer:
        buffer, settings = TransformBuffer(), self.settings
        frames = settings.cloud_frame_id, settings.boxes_frame_id
        buffer.add(StampedTransform(*frames, 0, settings.cloud_from_boxes, static=True))
        return buffer

    @cached_property
    def _checked(self) -> set[str]:
        return export_notes.read_checked_names(self._root, self._exported)

    def _load(self, file: Path) -> Any:
        sweep, past_file = super()._load(file), export_notes.find_past_sweeps(self._root, file.stem)
        if not (self._past_frames and past_file.is_file()):
            return sweep
        past, rows = read_cloud_file(past_file), read_raw_points(sweep, Config())
        if past.shape[1:] != (len(COLUMNS),) or not (len(past) and np.isfinite(past).all()):
            raise CloudError(f"{past_file} holds no past sweeps as export writes them. Delete it.")
        past = past[past[:, TIME_LAG] <= np.unique(past[:, TIME_LAG])[: self._past_frames].max()]
        return np.concatenate([np.pad(rows, [(0, 0), (0, past.shape[1] - rows.shape[1])]), past])

    def _find_exported(self, file: Path) -> BoxesAtStamp:
        if file.stem not in self._exported:
            raise InputError(
                f"{file} was not exported into {self._root}, so its stamp and its frame are unknown. "
                f"Move it to a folder of its own. Or delete {self._root / export_notes.NOTES_FOLDER}, "
                "after which all labels here count as a person's."
            )
        return self._exported[file.stem]

    def _find_label_stamps(self, files: Sequence[Path]) -> dict[str, int]:
        if self.stamped_files:
            return super()._find_label_stamps(files)
        return {file.stem: self._find_exported(file).stamp_ns for file in files}

    def _build_frame(self, name: str, stamp_ns: int, saved: Sequence[ToolBox]) -> BoxesAtStamp:
        has_ids, settings = self.layout.tool.has_ids, self.settings
        frame = merge_corrections(
            self._exported[name], saved, has_ids=has_ids, is_checked=name in self._checked
        )
        boxes = frame.boxes.transformed(np.linalg.inv(from_quaternion(settings.cloud_from_boxes)))
        return BoxesAtStamp(
            stamp_ns,
            settings.boxes_frame_id,
            boxes,
            file=name,
            velocity_relative_to=frame.velocity_relative_to,
            labelled_by=frame.labelled_by,
        )


def open_tool_folder(layout: ToolLayout, reading: ReadOptions) -> ToolFolder:
    """Open a tool's folder, with the notes of `transfusion export` if it has them."""
    root = layout.export_root
    return ExportedFolder(layout, root, reading) if root else ToolFolder(layout, reading)


def open_exported_clouds(files: Sequence[Path], reading: ReadOptions) -> ExportedFolder | None:
    """Open these cloud files with their export's notes. Return None unless all lie in one export."""
    folder, *others = {file.parent.resolve() for file in files}
    if others or not export_notes.is_export(folder.parent):
        return None
    if (layout := find_layout(folder.parent)) is None or layout.clouds != folder:
        return None
    source, names = ExportedFolder(layout, folder.parent, reading), {file.name for file in files}
    source.stamped_files = [pair for pair in source.stamped_files if pair[1].name in names]
    source.count = len(source.stamped_files)
    return source


def _assign_classes(
    frame: BoxesAtStamp, saved: Sequence[ToolBox], label_parser: LabelParser
) -> BoxesAtStamp:
    labels = [label_parser(box.name) for box in saved]
    classes = Boxes.from_arrays(frame.boxes.geometry, [label or 0 for label in labels])
    boxes = replace(frame.boxes, labels=classes.labels, oriented=classes.oriented)
    return replace(frame, boxes=boxes[np.array([label is not None for label in labels], bool)])
