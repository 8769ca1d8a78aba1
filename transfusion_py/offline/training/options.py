"""The options of `train`, and the checks that come before PyTorch is imported."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from transfusion_py.config import Config
from transfusion_py.config.files import MODEL
from transfusion_py.errors import InputError, SetupError
from transfusion_py.network.models import resolve_model
from transfusion_py.offline.recordings.detection_sets import list_set_files
from transfusion_py.offline.recordings.inputs import is_data_set
from transfusion_py.offline.recordings.labels import list_label_files
from transfusion_py.offline.replay.options import InputOptions
from transfusion_py.offline.training.model_folder import find_starting_folder, find_weights_file
from transfusion_py.offline.training.recipe import build_model_config

# Before 2.10, a crafted file could run code in `torch.load`, even with `weights_only=True`.
_OLDEST_SAFE_VERSION = "2.10"
_INSTALL = "pip install 'transfusion_py[train]'"


@dataclass(frozen=True)
class DataOptions(InputOptions):
    """The options for reading clouds and labels. They apply to every recording of a run."""

    labels: tuple[str, ...] = ()  # the values of --labels
    fov_deg: float | None = None

    def configure(self, own_parameters: Mapping[str, Any]) -> Config:
        """Return the parameters for preparing clouds: the new model's own, and then the user's."""
        given = {name: value for name, value in self.parameters.items() if name != MODEL}
        return build_model_config(**{**own_parameters, **given, "preprocess_device": "cpu"})


@dataclass(frozen=True)
class TrainOptions:
    """The options of one run. Raises InputError or ModelError if they do not fit together.

    Where `rounds`, `minutes` or `seed` is None, the checkpoint or else the recipe decides.

    Attributes:
        output: The model folder.
        data: The recordings to learn from. Without any, it learns from simulated streets alone.
        truths: The labels of those recordings, in any form that `evaluate` takes.
        teacher: The model that labels them, in place of `truths`.
        start: The model to start from, as `--from` names it.
        began: The `time.monotonic` from which the minutes count.
    """

    output: Path
    data: tuple[Path, ...] = ()
    truths: tuple[str, ...] = ()
    teacher: str | None = None
    data_options: DataOptions = field(default_factory=DataOptions)
    start: str | None = None
    rounds: int | None = None
    minutes: float | None = None
    seed: int | None = None
    threads: int = 1
    force: bool = False
    began: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        has_labels = bool(self.truths or self.teacher)
        has_data_options = self.data_options != DataOptions(seed=self.data_options.seed)
        if self.truths and self.teacher:
            raise InputError("Give --truth or --teacher, not both.")
        if not self.data and (has_labels or has_data_options):
            raise InputError("These options are about recordings. Name one with --data.")
        if len({path.resolve() for path in self.data}) < len(self.data):
            raise InputError("An input is given twice, and would be held out against itself.")
        find_starting_folder(self.start_name)
        if not has_labels and (unlabelled := [path for path in self.data if not is_data_set(path)]):
            raise InputError(
                f"{unlabelled[0]} has no labels. Make some with `transfusion label`, correct a few "
                "frames with `transfusion export --pick 30`, and train on that folder. Or give "
                "--truth, or a larger model as --teacher."
            )

    @property
    def start_name(self) -> str:
        """The model to start from: `builtin`, a folder, or `none` for random weights."""
        return self.start or ("builtin" if self.data else "none")

    def list_read_files(self) -> list[Path]:
        """Return what the run reads, and so must not replace."""
        files = [*self.data, *list_set_files(self.truths), *self.data_options.files]
        files += list_label_files(self.data_options.labels)
        if folder := find_starting_folder(self.start_name):
            files.append(find_weights_file(folder))
        if self.teacher:
            teacher, _ = resolve_model(self.teacher, self.data_options.parameters)
            files += teacher.files
        return files


def require_pytorch() -> None:
    """Raise SetupError if PyTorch is missing, too old to load weights safely, or cannot export."""
    try:
        import torch
        from torch.torch_version import TorchVersion
    except ImportError as error:
        raise SetupError(
            f"Training needs PyTorch, which cannot be imported ({error}). Install it with: {_INSTALL}"
        ) from error
    if TorchVersion(torch.__version__) < _OLDEST_SAFE_VERSION:
        raise SetupError(
            f"PyTorch {torch.__version__} is installed, but training needs {_OLDEST_SAFE_VERSION} "
            f"or later: in older versions, a weights file can run code. Upgrade it with: {_INSTALL}"
        )
    if not find_spec("onnxscript"):
        raise SetupError(f"PyTorch needs onnxscript to write a model. Install it with: {_INSTALL}")
