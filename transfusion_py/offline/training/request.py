"""The options of a `train` run, and the check that a stored checkpoint belongs to that run."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.network.files import hash_file
from transfusion_py.network.models import BUILTIN_FOLDER
from transfusion_py.offline.training import checkpoint
from transfusion_py.offline.training.checkpoint import Checkpoint, Weights
from transfusion_py.offline.training.model_folder import find_weights_file
from transfusion_py.offline.training.recipe import FINE_TUNING, Recipe
from transfusion_py.offline.training.recorded.data import TrainingInputs

# A model counts as well trained after this many steps, about half of those of the first built-in
# model.
_STEPS_TO_MATURE = 8000
# The hashes of the built-in weights of earlier releases. A run that began with them still resumes.
_EARLIER_BUILTINS = ("59a9a1311baf7bae28f5c761e1841c7d85c1032669db174b36884259ae5b4287",)
_DATA, _STARTING_MODEL = "data", "starting model"  # the keys of `Checkpoint.origin`


@dataclass(frozen=True)
class TrainingRequest:
    """The options of one run. Where one is None, the checkpoint or else the recipe decides."""

    config: Config  # the classes and the grid of the network
    start: Path | None = None  # the folder of the starting model
    inputs: TrainingInputs | None = None  # without them, it trains on simulated streets alone
    rounds: int | None = None
    minutes: float | None = None
    seed: int | None = None
    threads: int = 1

    @cached_property
    def starting_weights(self) -> Weights:
        """The weights of the starting model, or random ones. Raises InputError."""
        if self.start:
            return checkpoint.read_weights(self.start, self.config)
        return checkpoint.initialize_weights(self.config, self.seed or 0)

    @property
    def start_is_mature(self) -> bool:
        """Whether the starting model is well trained: it gets a low rate and no calibration."""
        return checkpoint.count_training_steps(self.starting_weights) >= _STEPS_TO_MATURE

    def choose_recipe(self) -> Recipe:
        """Return the recipe for a new run."""
        recipe = FINE_TUNING if self.inputs or self.start else Recipe()
        if not self.start_is_mature:
            recipe = replace(recipe, learning_rate=Recipe().learning_rate)
        if self.rounds or self.minutes:
            recipe = replace(recipe, rounds=self.rounds or FINE_TUNING.rounds, minutes=self.minutes)
        return replace(recipe, seed=self.seed or 0)

    def create_checkpoint(self) -> Checkpoint:
        """Return the state of a new run. A teacher must have finished labelling."""
        origin = {_DATA: self.inputs.key} if self.inputs else {}
        if self.start:
            origin[_STARTING_MODEL] = hash_file(find_weights_file(self.start))
        return Checkpoint(self.choose_recipe(), self.starting_weights, origin)

    def find_checkpoint(self, path: Path, force: bool) -> Checkpoint | None:
        """Return the checkpoint at `path` if this run can resume from it. Writes nothing.

        Raises InputError if it is damaged, or is of another run and `force` is not set.
        """
        if not path.exists():
            return None
        stored = Checkpoint.load(path, self.config)
        if differences := self._list_differences(stored):
            if force:
                return None
            raise InputError(
                f"{path} was trained with {', '.join(differences)}. Start again with --force, or "
                "train into another folder."
            )
        if self.minutes and stored.share_done < 1:
            stored.recipe = replace(stored.recipe, minutes=self.minutes)
        return stored

    def _list_differences(self, stored: Checkpoint) -> list[str]:
        key, recipe, differences = get_data_key(stored), stored.recipe, []
        if not (self.inputs.has_key(key) if self.inputs and key else not (self.inputs or key)):
            differences.append("other data")
        if not self._starts_from(stored.origin.get(_STARTING_MODEL)):
            differences.append("another starting model")
        if self.rounds not in (None, recipe.rounds):
            differences.append(f"rounds {recipe.rounds}")
        if self.seed not in (None, recipe.seed):
            differences.append(f"seed {recipe.seed}")
        return differences

    def _starts_from(self, sha256: str | None) -> bool:
        if self.start is None:
            return sha256 is None
        was_builtin = self.start == BUILTIN_FOLDER and sha256 in _EARLIER_BUILTINS
        return was_builtin or sha256 == hash_file(find_weights_file(self.start))


def get_data_key(state: Checkpoint) -> str | None:
    """Return the hash of the data that a run trains on, or None if the data is simulated."""
    return state.origin.get(_DATA)
