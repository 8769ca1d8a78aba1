"""The interface that each labelling tool's format implements."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config.files import open_text
from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import LENGTH, NO_ID, YAW, Boxes
from transfusion_py.offline.recordings.files import list_files
from transfusion_py.offline.recordings.pcd import write_pcd

DECIMALS = 6  # metres and angles are written with this many decimals


class ToolBox(NamedTuple):
    """One box of a label file, in the cloud's frame and in the units of `Boxes`."""

    name: str
    geometry: Sequence[float]  # x, y, z of the centre, length, width, height, yaw
    tilt: Sequence[float] = (0.0, 0.0)  # roll and pitch
    id: int = NO_ID
    is_by_machine: bool = False  # True if the tool notes that no person has edited the box

    @property
    def is_valid(self) -> bool:
        """Whether all numbers are finite, and no size is negative."""
        numbers = *self.geometry, *self.tilt
        return all(abs(n) < 1e9 for n in numbers) and min(self.geometry[LENGTH:YAW]) >= 0


class LabelTool(ABC):
    """A tool's format: a folder of clouds, and a folder with a label file of the same name for each."""

    title: str
    cloud_folder: str
    cloud_suffix = ".pcd"
    label_folder: str
    label_suffix = ".json"
    has_ids = False
    how_to_open: str  # a shell command, in which {folder} stands for the export's path

    def list_label_files(self, folder: Path) -> list[Path]:
        """List the label files of a folder, in natural order."""
        return [file for file in list_files(folder) if file.suffix.lower() == self.label_suffix]

    @abstractmethod
    def read_labels(self, files: Sequence[Path]) -> list[list[ToolBox]]:
        """Read the label files of one folder. Raises InputError with the file and the cause."""

    @abstractmethod
    def write_labels(self, path: Path, boxes: Boxes, *, by_model: bool) -> None:
        """Write one frame's boxes, without roll and pitch."""

    def write_cloud(self, path: Path, points: NDArray[np.float32]) -> None:
        """Write rows of x, y, z and intensity."""
        write_pcd(path, points)

    def write_project_files(self, root: Path, box_counts: Mapping[str, int]) -> None:  # noqa: B027
        """Write the tool's other files. `box_counts` maps each frame's name to its box count."""


def format_class_name(label: str) -> str:
    """Spell one of our classes as the tools do: CAR becomes Car."""
    return label.title()


def parse_class_name(value: Any) -> str:
    """Return the class of an object in a JSON file. Raises ValueError if it has none."""
    if value in (None, ""):
        raise ValueError("its class is empty")
    return str(value)


def read_json(path: Path) -> Any:
    """Read a JSON file. Raises InputError."""
    try:
        with open_text(path) as file:
            return json.load(file)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Save it again in its tool.") from error


def parse_objects(
    path: Path, objects: Any, parse: Callable[[Any], ToolBox], expected: str
) -> list[ToolBox]:
    """Parse the list of objects of a JSON label file. `expected` says what each must have."""
    if not isinstance(objects, list):
        raise InputError(f"{path} holds no list of objects. Each object needs {expected}.")
    boxes = []
    for number, item in enumerate(objects, 1):
        try:
            box = parse(item)
            if not box.is_valid:
                raise ValueError("a number is not finite, or a size is negative")
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(
                f"Object {number} of {path} is not a box: {cause!s:.100}. It needs {expected}."
            ) from error
        boxes.append(box)
    return boxes
