"""OpenPCDet's custom data set: `points/NAME.npy` and `labels/NAME.txt`.

Each line is a box: `x y z dx dy dz heading class`. These are its centre, its length, width and
height, and radians from +x towards +y.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import GEOMETRY, Boxes, Label
from transfusion_py.offline.recordings.files import TextRow, read_rows
from transfusion_py.offline.recordings.label_tools.tool import (
    DECIMALS,
    LabelTool,
    ToolBox,
    format_class_name,
)

_CONFIG_FILE, _SPLITS_FOLDER = "custom_dataset.yaml", "ImageSets"
_EXPECTED = "'x y z length width height yaw class', as OpenPCDet's custom data set does"
_KITTI_WIDTHS = (15, 16)
_VALIDATION_SHARE = 0.2


class OpenPcDet(LabelTool):
    """The format of OpenPCDet's `CustomDataset`."""

    title = "OpenPCDet"
    cloud_folder, cloud_suffix = "points", ".npy"
    label_folder, label_suffix = "labels", ".txt"
    how_to_open = f"ln -s {{folder}} OpenPCDet/data/custom  # its settings are in {_CONFIG_FILE}"

    def read_labels(self, files: Sequence[Path]) -> list[list[ToolBox]]:
        return [[_parse_box(row) for row in read_rows(file)] for file in files]

    def write_labels(self, path: Path, boxes: Boxes, *, by_model: bool) -> None:
        lines = (
            [*(f"{value:.{DECIMALS}f}" for value in geometry), format_class_name(label)]
            for label, _, *geometry in boxes
        )
        path.write_text("".join(" ".join(words) + "\n" for words in lines))

    def write_cloud(self, path: Path, points: NDArray[np.float32]) -> None:
        np.save(path, points)

    def write_project_files(self, root: Path, box_counts: Mapping[str, int]) -> None:
        # OpenPCDet's `get_infos` fails on a frame without boxes, so no split lists one.
        names = [name for name, count in box_counts.items() if count]
        cut = len(names) - max(round(_VALIDATION_SHARE * len(names)), len(names) > 1)
        (root / _SPLITS_FOLDER).mkdir()
        for split, part in (("train", names[:cut]), ("val", names[cut:])):
            text = "".join(f"{name}\n" for name in part)
            (root / _SPLITS_FOLDER / f"{split}.txt").write_text(text, "utf-8")
        config = yaml.safe_dump(_build_config(), sort_keys=False, default_flow_style=None)
        (root / _CONFIG_FILE).write_text(config)


def _parse_box(row: TextRow) -> ToolBox:
    numbers, name = row.words[: len(GEOMETRY)], " ".join(row.words[len(GEOMETRY) :])
    if len(row.words) in _KITTI_WIDTHS and row.words[0][0].isalpha():
        raise row.error(
            f"{_EXPECTED}. It is in KITTI's form, which is read from a folder with velodyne/, "
            "label_2/ and calib/"
        )
    try:
        box = ToolBox(name, list(map(float, numbers)))
    except ValueError as error:
        raise row.error(_EXPECTED) from error
    # A class may be a number or several words, but a number before a name is one column too many.
    has_more_numbers = " " in name and not name[0].isalpha()
    if not name or has_more_numbers or not box.is_valid:
        raise row.error(_EXPECTED)
    return box


def _build_config() -> dict[str, Any]:
    """Build the settings that `CustomDataset` reads. The grid is one that its voxel models accept."""
    classes = [format_class_name(label.name) for label in Label if label != Label.UNKNOWN]
    in_kitti = {"Pedestrian": "Pedestrian", "Bicycle": "Cyclist", "Motorcycle": "Cyclist"}
    features = ["x", "y", "z", "intensity"]
    return {
        "DATASET": "CustomDataset",
        "DATA_PATH": "../data/custom",
        "CLASS_NAMES": classes,
        "MAP_CLASS_TO_KITTI": {name: in_kitti.get(name, "Car") for name in [*classes, "Unknown"]},
        "POINT_CLOUD_RANGE": [-76.8, -76.8, -2.0, 76.8, 76.8, 4.0],
        "DATA_SPLIT": {"train": "train", "test": "val"},
        "INFO_PATH": {"train": ["custom_infos_train.pkl"], "test": ["custom_infos_val.pkl"]},
        "POINT_FEATURE_ENCODING": {
            "encoding_type": "absolute_coordinates_encoding",
            "used_feature_list": features,
            "src_feature_list": list(features),
        },
        "DATA_AUGMENTOR": {
            "DISABLE_AUG_LIST": [],
            "AUG_CONFIG_LIST": [{"NAME": "random_world_flip", "ALONG_AXIS_LIST": ["x", "y"]}],
        },
        "DATA_PROCESSOR": [
            {"NAME": "mask_points_and_boxes_outside_range", "REMOVE_OUTSIDE_BOXES": True},
            {"NAME": "shuffle_points", "SHUFFLE_ENABLED": {"train": True, "test": False}},
            {
                "NAME": "transform_points_to_voxels",
                "VOXEL_SIZE": [0.1, 0.1, 0.15],
                "MAX_POINTS_PER_VOXEL": 5,
                "MAX_NUMBER_OF_VOXELS": {"train": 150_000, "test": 150_000},
            },
        ],
    }
