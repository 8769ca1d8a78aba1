"""Where a run begins: at its starting model, or at a stored checkpoint of the same run."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transfusion_py.config.files import read_parameters
from transfusion_py.errors import InputError
from transfusion_py.network.files import hash_file
from transfusion_py.network.models import BUILTIN_FOLDER
from transfusion_py.network.published import ML_PACKAGE_FILE, REMAPPER_FILE
from transfusion_py.offline.training import checkpoint
from transfusion_py.offline.training.checkpoint import Checkpoint, Weights
from transfusion_py.offline.training.model_folder import (
    CHECKPOINT_FILE,
    find_starting_folder,
    find_weights_file,
)
from transfusion_py.offline.training.options import TrainOptions
from transfusion_py.offline.training.recipe import (
    FINE_TUNING,
    INHERITED_PARAMETERS,
    PAST_SWEEPS,
    Recipe,
    build_model_config,
)
from transfusion_py.offline.training.recorded.data import TrainingInputs

_STEPS_TO_MATURE = 8000


@dataclass(frozen=True)
class StartingModel:
    """The model that `--from` names.

    Attributes:
        folder: None for random weights, which have no `sha256` either.
        parameters: Those that a new model inherits. Random weights have the built-in model's.
        remapping: The parameters in its remapper file, if it has one.
    """

    folder: Path | None
    sha256: str | None
    weights: Weights
    parameters: dict[str, Any]
    remapping: dict[str, Any]

    @classmethod
    def load(cls, name: str, seed: int) -> "StartingModel":
        """Read the model. Raises InputError if it is damaged."""
        config, folder = build_model_config(), find_starting_folder(name)
        if folder is None:
            weights = checkpoint.initialize_weights(config, seed)
            return cls(None, None, weights, _read_inherited_parameters(BUILTIN_FOLDER), {})
        return cls(
            folder,
            hash_file(find_weights_file(folder)),
            checkpoint.read_weights(folder, config),
            _read_inherited_parameters(folder),
            _read_if_present(folder / REMAPPER_FILE),
        )

    @property
    def is_builtin(self) -> bool:
        """Whether this is the model that ships in the package."""
        return self.folder == BUILTIN_FOLDER


def is_mature(weights: Weights) -> bool:
    """Tell whether weights are well trained. They then get a low rate, and no new calibration."""
    return checkpoint.count_training_steps(weights) >= _STEPS_TO_MATURE


def create_checkpoint(options: TrainOptions, start: StartingModel) -> Checkpoint:
    """Return the state of a new run. It lacks the data key, for which the labels must exist."""
    recipe = FINE_TUNING if options.data or start.folder else Recipe()
    if not is_mature(start.weights):
        recipe = replace(recipe, learning_rate=Recipe().learning_rate)
    if options.rounds or options.minutes:
        rounds = options.rounds or FINE_TUNING.rounds
        recipe = replace(recipe, rounds=rounds, minutes=options.minutes)
    recipe = replace(recipe, seed=options.seed or 0)

    origin = {"starting model": start.sha256} if start.sha256 else {}
    if start.is_builtin:
        origin["starting name"] = "builtin"
    return Checkpoint(
        recipe, start.weights, origin, _choose_parameters(options, start), start.weights
    )


def resume_checkpoint(
    path: Path, options: TrainOptions, start: StartingModel, inputs: TrainingInputs | None
) -> Checkpoint | None:
    """Return the checkpoint at `path`, if there is one of this run. Writes nothing.

    Raises InputError if it is damaged, or if it is of another run and `force` is not set.
    """
    if not path.exists():
        return None
    state = Checkpoint.load(path, inputs)
    if differences := _list_differences(state, options, start, inputs):
        if options.force:
            return None
        raise InputError(
            f"{path} was trained with {', '.join(differences)}. Start again with --force, or "
            "train into another folder."
        )
    if options.minutes and state.share_done < 1:
        state.recipe = replace(state.recipe, minutes=options.minutes)
    lacks_start = state.start_round or not state.start_weights
    if lacks_start and state.origin.get("starting model") == start.sha256:
        state.start_weights, state.start_round = start.weights, 0
        state.parameters = _choose_parameters(options, start)
    return state


def _choose_parameters(options: TrainOptions, start: StartingModel) -> dict[str, Any]:
    """Return the starting model's own parameters, with the past sweeps that the data will have."""
    given = options.data_options.parameters
    if PAST_SWEEPS in given:
        return {**start.parameters, PAST_SWEEPS: given[PAST_SWEEPS]}
    return start.parameters


def _list_differences(
    state: Checkpoint, options: TrainOptions, start: StartingModel, inputs: TrainingInputs | None
) -> list[str]:
    origin, recipe, differences = state.origin, state.recipe, []
    if inputs:
        has_same_data = inputs.is_labelled and origin.get("data") == inputs.key
    else:
        has_same_data = "data" not in origin
    if not has_same_data:
        differences.append("other data")
    # A run goes on after an upgrade of this package, which may have replaced the built-in model.
    both_are_builtin = start.is_builtin and origin.get("starting name") == "builtin"
    if origin.get("starting model") != start.sha256 and not both_are_builtin:
        differences.append("another starting model")
    if options.rounds not in (None, recipe.rounds):
        differences.append(f"rounds {recipe.rounds}")
    if options.seed not in (None, recipe.seed):
        differences.append(f"seed {recipe.seed}")
    return differences


def _read_inherited_parameters(folder: Path) -> dict[str, Any]:
    if (file := find_weights_file(folder)).name == CHECKPOINT_FILE:
        return Checkpoint.load(file).parameters
    own = _read_if_present(folder / ML_PACKAGE_FILE)
    return {name: own[name] for name in INHERITED_PARAMETERS if name in own}


def _read_if_present(path: Path) -> dict[str, Any]:
    return read_parameters(path) if path.exists() else {}
