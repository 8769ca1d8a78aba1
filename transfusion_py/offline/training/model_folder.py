"""The folder that `train` writes: its files, and the checks before one of them is replaced."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from transfusion_py.config.files import read_parameters
from transfusion_py.errors import ModelError
from transfusion_py.geometry.boxes import Label
from transfusion_py.network.files import replacing
from transfusion_py.network.models import find_model
from transfusion_py.network.published import ML_PACKAGE_FILE, ONNX_FILE, REFINER_FILE, REMAPPER_FILE
from transfusion_py.offline.evaluation.learnt_frames import LEARNT_FRAMES_FILE
from transfusion_py.offline.outputs import (
    OutputGuard,
    is_listed,
    is_listed_folder,
    replacing_listed,
)
from transfusion_py.offline.training.recipe import build_model_config

WEIGHTS_FILE = "weights.pt"  # what a later `train --from` starts with
CHECKPOINT_FILE = "checkpoint.pt"  # what this run resumes from
CARD_FILE = "MODEL_CARD.md"
LABELS_FOLDER = "model-labelled"
EXAMPLES_FOLDER = ".examples"  # prepared frames, which are removed when the run ends
SURVEY_FILE = "survey.json"  # in the examples' folder

# The files of a finished model, in the order in which they appear. The network comes last, so a
# new folder that has it is complete.
_MODEL_FILES = (
    WEIGHTS_FILE,
    CARD_FILE,
    LEARNT_FRAMES_FILE,
    REMAPPER_FILE,
    ML_PACKAGE_FILE,
    REFINER_FILE,
    ONNX_FILE,
)


class ModelFolder:
    """The locked output folder of one training run. Files of other names are never touched."""

    def __init__(self, path: Path, guard: OutputGuard) -> None:
        self.path, self._guard = path, guard
        guard.lock_folder(path)
        self.checkpoint_path = path / CHECKPOINT_FILE
        self.examples_path = path / EXAMPLES_FOLDER

    def check_files(self, has_run: bool) -> None:
        """Raise OutputError if the run would replace a file that may hold someone's work.

        `has_run` says that the folder has a checkpoint that opens. Its files without a hash then
        count as those of an earlier release, and are set aside when their turn comes.
        """
        for name in (CHECKPOINT_FILE, *self._list_model_files()):
            self._guard.check_listed(
                self.path / name, self.path, redo=has_run, keep_unlisted=has_run
            )
        if not has_run:
            self._guard.check_folder(self.examples_path, SURVEY_FILE, redo=True)

    @contextmanager
    def replacing_model(self) -> Iterator[Path]:
        """Yield a temporary folder for the model's files, and move them in when all are written.

        An earlier model's file that the new one lacks, such as a second graph, is removed.
        """
        with replacing_listed(self.path, self._list_model_files()) as staging:
            yield staging
        if is_listed_folder(self.examples_path, SURVEY_FILE):
            shutil.rmtree(self.examples_path, ignore_errors=True)

    def read_users_remapping(self) -> dict[str, Any]:
        """Return the parameters in the user's own remapper file, which is kept, if there is one."""
        return read_parameters(self.path / REMAPPER_FILE) if self._has_users_remapper() else {}

    def _has_users_remapper(self) -> bool:
        remapper = self.path / REMAPPER_FILE
        return remapper.exists() and not is_listed(remapper, self.path)

    def _list_model_files(self) -> list[str]:
        kept = [REMAPPER_FILE] if self._has_users_remapper() else []
        return [name for name in _MODEL_FILES if name not in kept]


def find_starting_folder(name: str) -> Path | None:
    """Return the folder that `--from` names, or None for `none`. Raises ModelError."""
    if name == "none":
        return None
    if name != "autoware":
        folder = Path(name).expanduser()
        if name == "builtin" or not folder.is_dir():
            folder = find_model(name).onnx_path.parent
        if find_weights_file(folder).exists():
            return folder
    raise ModelError(
        f"The model {name} cannot be trained: only the built-in one, and a folder that `train` "
        f"wrote, hold weights to start from. To learn from it, use --teacher {name}."
    )


def find_weights_file(folder: Path) -> Path:
    """Return the file with a folder's weights. An unfinished run has only its checkpoint."""
    return folder / (WEIGHTS_FILE if (folder / WEIGHTS_FILE).exists() else CHECKPOINT_FILE)


def write_parameters(parameters: Mapping[str, Any], path: Path) -> None:
    """Write a ROS parameter file that applies to any node."""
    with replacing(path) as partial:
        sections = {"/**": {"ros__parameters": dict(parameters)}}
        partial.write_text(yaml.safe_dump(sections, default_flow_style=None, sort_keys=False))


def build_remapping(*, has_ground_truth: bool) -> dict[str, Any]:
    """Return Autoware's class remapping, without the rules for what the network knows better.

    Autoware makes a TRAILER of every BUS over 36 m², but the network has learnt articulated buses.
    It makes a TRUCK of every CAR over 12.1 m², but ground truth says what the user calls a large van.
    """
    config = build_model_config()
    allowed = np.reshape(config.allow_remapping_by_area_matrix, (len(Label), len(Label)))
    allowed[Label.BUS, Label.TRAILER] = 0
    if has_ground_truth:
        allowed[Label.CAR, Label.TRUCK] = 0
    return {
        "allow_remapping_by_area_matrix": allowed.ravel().tolist(),
        "min_area_matrix": list(config.min_area_matrix),
        "max_area_matrix": list(config.max_area_matrix),
    }
