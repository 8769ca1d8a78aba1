"""Recognises which labelling tool a folder belongs to, and where its clouds and labels are."""

from pathlib import Path
from typing import NamedTuple

from transfusion_py.config.files import open_text
from transfusion_py.offline.recordings.bags.reader import is_bag
from transfusion_py.offline.recordings.cloud_files import is_cloud_file
from transfusion_py.offline.recordings.files import list_entries, list_files
from transfusion_py.offline.recordings.label_tools.export_notes import is_export
from transfusion_py.offline.recordings.label_tools.labelcloud import CLASSES_FILE, LabelCloud
from transfusion_py.offline.recordings.label_tools.openpcdet import OpenPcDet
from transfusion_py.offline.recordings.label_tools.sustech import SustechPoints
from transfusion_py.offline.recordings.label_tools.tool import LabelTool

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
