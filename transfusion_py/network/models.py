"""Finds the model that a user names, and merges its parameters with the user's."""

import hashlib
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from transfusion_py.config import Config
from transfusion_py.config.files import ANY_MODEL, MODEL, read_parameters
from transfusion_py.config.parameters import MODEL_NAME, MODEL_NAME_VARIABLE, MODEL_PATH_VARIABLE
from transfusion_py.errors import ConfigError, ModelError
from transfusion_py.network import published
from transfusion_py.network.files import hash_file
from transfusion_py.network.published import ML_PACKAGE_FILE, ONNX_FILE, REFINER_FILE, REMAPPER_FILE

log = logging.getLogger(__name__)

BUILTIN_FOLDER = Path(__file__).parent / "builtin"
_GRID_PARAMETERS = ("point_cloud_range", "voxel_size")
# Names in an ONNX file. Only the small model's backbone has the first. The second is in the graphs
# with six tensors that `train` wrote, whose geometry does not survive fp16.
_BACKBONE_INPUT, _SECOND_STAGE = b"fine_neighbours", b"refiner"

ModelName = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Model:
    """An ONNX file, and the name under which messages and run records report it."""

    name: str
    onnx_path: Path

    @cached_property
    def _names_found(self) -> set[bytes]:
        with _reading_files():
            content = self.onnx_path.read_bytes()
        return {name for name in (_BACKBONE_INPUT, _SECOND_STAGE) if name in content}

    @property
    def is_small(self) -> bool:
        """Whether the file is the small model's backbone, and not a graph with six tensors."""
        return _BACKBONE_INPUT in self._names_found

    @property
    def graph_paths(self) -> list[Path]:
        """The ONNX file, and for a small model the refiner's. Raises ModelError if that is missing."""
        if not self.is_small:
            return [self.onnx_path]
        if not (refiner := self.onnx_path.with_name(REFINER_FILE)).is_file():
            raise ModelError(
                f"{self.onnx_path} is the first of a small model's two graphs, but {refiner} is "
                "missing. Copy it from the same model folder."
            )
        return [self.onnx_path, refiner]

    @cached_property
    def sha256(self) -> str:
        """The SHA-256 of the ONNX file. For two graphs, it is that of their two hashes in a row."""
        with _reading_files():
            hashes = "".join(map(hash_file, self.graph_paths))
        return hashlib.sha256(hashes.encode()).hexdigest() if self.is_small else hashes

    @property
    def is_builtin(self) -> bool:
        """Whether this is the small model that ships in the package."""
        return self.onnx_path.resolve() == (BUILTIN_FOLDER / ONNX_FILE).resolve()

    @property
    def parameter_files(self) -> list[Path]:
        """The parameter files that are in the same folder as the ONNX file."""
        files = [self.onnx_path.with_name(name) for name in (ML_PACKAGE_FILE, REMAPPER_FILE)]
        return [file for file in files if file.exists()]

    @property
    def files(self) -> list[Path]:
        """Every file that loading the model reads."""
        return [*self.graph_paths, *self.parameter_files]

    def own_parameters(self) -> dict[str, Any]:
        """Read the parameters in the model's folder."""
        return {k: v for file in self.parameter_files for k, v in read_parameters(file).items()}

    def configure(self, given: Mapping[str, Any]) -> Config:
        """Return the defaults, overridden by the model's own parameters and then by `given`.

        Raise ConfigError if `given` changes the grid that the model was trained with.
        """
        folder, own = self.onnx_path.parent, self.own_parameters()
        precise = {"trt_precision": "fp32"} if self._names_found else {}
        config = Config(**{**precise, **own, **given})
        for name in _GRID_PARAMETERS:
            if name in own and not np.allclose(own[name], getattr(config, name), 1e-6, 0):
                raise ConfigError(
                    f"Parameter {name} is {list(getattr(config, name))}, but the model in {folder} "
                    f"was trained with {own[name]}. Leave it out, or name the model that it is for."
                )
        if not (self.is_small or all(name in own or name in given for name in _GRID_PARAMETERS)):
            log.warning(
                "No %s gives the grid of %s, so Autoware's is used.", ML_PACKAGE_FILE, self.name
            )
        engine_path = config.engine_path.replace(MODEL_PATH_VARIABLE, str(folder))
        engine_path = engine_path.replace(MODEL_NAME_VARIABLE, MODEL_NAME)
        return config.replace(onnx_path=str(self.onnx_path), engine_path=engine_path)


@contextmanager
def _reading_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelError(f"Cannot read {error.filename}: {error.strerror}.") from error


def resolve_model(model: ModelName, given: Mapping[str, Any]) -> tuple[Model, Config]:
    """Find a model, and return it with its complete parameters.

    Args:
        model: `autoware`, `builtin`, a model folder or an ONNX file. If it is None, the parameter
            `model` in `given` is used, and without that the default model.
        given: The user's parameters.

    Raises:
        ModelError: The model cannot be found or downloaded.
        ConfigError: A parameter is wrong.
    """
    parameters = dict(given)
    named = parameters.pop(MODEL, None)
    if model is None and named not in (None, "", ANY_MODEL):
        model = str(named)
    parameters = Config.by_ros_name(parameters)
    for name, value in parameters.items():  # before any download
        Config.check_alone(name, value)
    found = find_model(model, str(parameters.get("onnx_path", "")))
    return found, found.configure(parameters)


def find_model(model: ModelName = None, onnx_path: str = "") -> Model:
    """Return the model of this name or path. If it is missing, raise ModelError.

    `onnx_path` is the parameter of that name: a full path, or one under `$(var model_path)`. With
    neither argument, this is Autoware's model if that is on disk, and else the built-in one.
    """
    onnx_path = onnx_path.replace(MODEL_NAME_VARIABLE, MODEL_NAME)
    inside_model = onnx_path.startswith(MODEL_PATH_VARIABLE)
    if "$(" in onnx_path.removeprefix(MODEL_PATH_VARIABLE):
        raise ConfigError(
            f"Parameter onnx_path is '{onnx_path}', which holds an unresolved substitution. "
            f"Outside a launch file only {MODEL_PATH_VARIABLE} and {MODEL_NAME_VARIABLE} are known; "
            "write the path out."
        )
    if onnx_path and not inside_model:
        by_parameter = _find_at_path(Path(onnx_path))
        if model is not None and not _find_by_name(model).onnx_path.samefile(
            by_parameter.onnx_path
        ):
            raise ConfigError(
                f"The model is '{model}', but onnx_path is {onnx_path}. Give only one."
            )
        return by_parameter if model is None else _find_by_name(model)
    return _find_by_name(
        model, onnx_path.removeprefix(MODEL_PATH_VARIABLE).lstrip("/") or ONNX_FILE
    )


def _find_by_name(model: ModelName, file: str = ONNX_FILE) -> Model:
    """Return the model of a name or path. Download Autoware's if it is named and missing."""
    if model is None and published.find_folder_on_disk() is None:
        log.warning(
            "Autoware's model is not on this machine, so the small built-in one is used, which is "
            "not for driving. Get Autoware's with `transfusion model download`."
        )
        model = "builtin"
    if model == "builtin":
        return Model("builtin", _find_at_path(BUILTIN_FOLDER, file).onnx_path)
    if model is not None and model != "autoware":
        return _find_at_path(Path(model), file)
    if (folder := published.find_folder_on_disk()) is None:
        folder = published.list_usual_folders()[0]
        log.warning("Downloading Autoware's model (172 MB) to %s.", folder)
        published.download(folder)
    found = Model("autoware", _find_at_path(folder, file).onnx_path)
    if (release := published.RELEASES.get(found.sha256)) != published.TAG:
        what = f"Autoware's {release}" if release else "no file that Autoware published"
        log.warning("%s is %s, not %s.", found.onnx_path, what, published.TAG)
    return found


def _find_at_path(path: Path, file: str = ONNX_FILE) -> Model:
    """Return the model in an ONNX file, or in the folder that holds `file`."""
    path = Path(os.path.expanduser(path))
    onnx_path = path / file if os.path.isdir(path) else path
    if not os.path.isfile(onnx_path):
        raise ModelError(
            f"There is no model at {onnx_path}. Name a model folder, an .onnx file, 'builtin' or "
            "'autoware'; `transfusion model download` fetches Autoware's."
        )
    return Model(str(path), onnx_path.absolute())
