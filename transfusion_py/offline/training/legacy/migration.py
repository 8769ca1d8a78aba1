"""Upgrades the checkpoints and weights of earlier formats to the present one.

Format 1 had only the dense network's first stage. That stage keeps its weights and its optimiser's
state. It gets the second stage of format 2's built-in model, so that the result detects at once.

Format 2 had the dense network, used each example once, and hashed its data in another way.

Format 3 had the small network without some layers. These start with no effect. It did not store the
starting model's weights, had other names for some values, and read clouds without `auto_setup`.
It too hashed its data in a way of its own.
"""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.network.files import hash_file
from transfusion_py.offline.recordings.detection_sets import split_topic
from transfusion_py.offline.recordings.inputs import list_input_files
from transfusion_py.offline.recordings.labels import list_label_files
from transfusion_py.offline.recordings.run_record import SUFFIX, get_record_path, hash_values
from transfusion_py.offline.training.legacy.dense_network import DenseNetwork
from transfusion_py.offline.training.network import SmallNetwork, TrainableNetwork
from transfusion_py.offline.training.optimiser import suits_muon
from transfusion_py.offline.training.options import DataOptions
from transfusion_py.offline.training.recorded.data import TrainingInputs
from transfusion_py.offline.training.recorded.recordings import (
    KEY_PREFIX,
    Recording,
    find_changed_options,
    flatten_options,
)

_SECOND_STAGE_FILE = Path(__file__).parent / "second_stage.pt"
_BATCH_NORM_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")
_WARM_UP_SHARE = 0.01  # Format 1 warmed up for this share of its rounds.
_ADDED_IN_FORMAT_4 = (
    "refiner.extra_features.",
    "refiner.surroundings.",
    "refiner.deeper.",
    "refiner.spreads.",
    "proposer.spreads.",
)
_RENAMED_IN_FORMAT_4 = {
    "views_per_street": "examples_per_scene",
    "held_out_streets": "validation_scenes",
    "checks": "validations",
    "checks_done": "validations_done",
}
# The hashes of the built-in weights in formats 2 and 3.
_EARLIER_BUILTINS = (
    "59a9a1311baf7bae28f5c761e1841c7d85c1032669db174b36884259ae5b4287",
    "8b77c0bf38e991f602c1e6ab70f2bea0f5a3c3b4e7230c0b8a676ce1984f34bd",
)

_VERSION_1_TEXT_SUFFIXES = (".jsonl", ".json", ".txt", ".yaml")
_VERSION_2_SENSOR_SUFFIXES = (".bin", ".npy", ".pcd", ".jpg", ".jpeg", ".png")
_VERSION_1_OPTIONS = (
    "InputOptions(parameters={{}}, "
    "reading=Reading(topic={topic!r}, tf_topics={tf_topics!r}, columns={columns!r}), "
    "selection=Selection(start_s={start_s!r}, duration_s={duration_s!r}, stride={stride!r}), "
    "perturb={perturb!r}, seed={seed!r}, labels={labels!r})"
)


class Upgraded(NamedTuple):
    """The network with all of a file's weights in it, and the fields of a `Checkpoint`, if any."""

    network: TrainableNetwork
    checkpoint: dict[str, Any]


def upgrade(
    content: dict[str, Any], config: Config, inputs: TrainingInputs | None = None
) -> Upgraded:
    """Open the content of a checkpoint or of a weights file. The present format passes unchanged.

    If a checkpoint holds an earlier data key for `inputs`, it gets their present one.
    """
    if "recipe" not in content:
        return Upgraded(_build_network(config, content), {})
    state = dict(content)
    version = state.pop("format_version", 1)
    if version < 2:
        state = _add_second_stage(state)
    if version < 3:
        state["recipe"] = {**state["recipe"], "uses_per_example": 1}
    if version < 4:
        state = _upgrade_from_format_3(state)
    # The dense network once trained on tiles of a frame.
    state["recipe"] = {k: v for k, v in state["recipe"].items() if not k.startswith("tiles_per_")}
    if inputs:
        _upgrade_data_key(state, inputs)
    return Upgraded(_build_network(config, state["weights"]), state)


def _build_network(config: Config, weights: dict[str, torch.Tensor]) -> TrainableNetwork:
    with torch.random.fork_rng(devices=()):
        torch.manual_seed(0)  # for the layers that the weights lack
        is_dense = "backbone.pillar.1.weight" in weights
        network = DenseNetwork(config) if is_dense else SmallNetwork(config)
    added = {k: v for k, v in network.state_dict().items() if k.startswith(_ADDED_IN_FORMAT_4)}
    network.load_state_dict({**added, **weights})
    return network


def _add_second_stage(old: dict[str, Any]) -> dict[str, Any]:
    second_stage = torch.load(_SECOND_STAGE_FILE, "cpu", weights_only=True)
    recipe, (_, best) = dict(old["recipe"]), old["best"]
    del recipe["threads"], recipe["rounds_per_check"]
    recipe.update(views_per_street=1, warm_up_rounds=_WARM_UP_SHARE * recipe["rounds"])
    return {
        "recipe": recipe,
        "weights": {**second_stage, **_rename_weights(old["network"])},
        "rounds_done": old["rounds_done"],
        "share_done": old["rounds_done"] / recipe["rounds"],
        "moments": _rename_weights(_name_optimiser_states(old)),
        "best_weights": {**second_stage, **_rename_weights(best)} if best else {},
    }


def _rename_weights(by_name: dict[str, Any]) -> dict[str, Any]:
    return {
        f"proposer.{name}" if name.startswith("head.") else f"backbone.{name}": value
        for name, value in by_name.items()
    }


def _name_optimiser_states(old: dict[str, Any]) -> dict[str, Any]:
    """Return the optimisers' state by name. Format 1 numbers it, in the network's order."""
    of_muon, of_adam = [], []
    for name, weight in old["network"].items():
        if suits_muon(weight):
            of_muon.append(name)
        elif not name.endswith(_BATCH_NORM_BUFFERS):
            of_adam.append(name)
    return {
        names[number]: state
        for names, optimiser in zip((of_muon, of_adam), old["optimisers"], strict=True)
        for number, state in optimiser["state"].items()
    }


def _upgrade_from_format_3(old: dict[str, Any]) -> dict[str, Any]:
    state, recipe = (
        {_RENAMED_IN_FORMAT_4.get(name, name): value for name, value in values.items()}
        for values in (old, old["recipe"])
    )
    recipe["examples_per_round"] = recipe.pop("streets_per_round") * recipe["examples_per_scene"]
    recipe["auto_setup"] = False
    origin = dict(state.get("origin", {}))
    if origin.get("starting model") in _EARLIER_BUILTINS:
        origin["starting name"] = "builtin"
    stand_in = {"start_weights": state["weights"], "start_round": state["rounds_done"]}
    return {**state, **stand_in, "recipe": recipe, "origin": origin}


def _upgrade_data_key(state: dict[str, Any], inputs: TrainingInputs) -> None:
    key = state["origin"].get("data", KEY_PREFIX)
    if key.startswith(KEY_PREFIX) or not inputs.is_labelled:
        return
    if key.startswith("2:"):
        if key == compute_version_2_key(inputs.recordings, inputs.options):
            state["origin"]["data"] = inputs.key
    elif key == compute_version_1_key(inputs.recordings, inputs.options):
        state["origin"]["data"] = inputs.key
        state["recipe"]["own_validation"] = False  # The run has already learnt from those frames.


def compute_version_1_key(recordings: Sequence[Recording], options: DataOptions) -> str | None:
    """Return the data key of format 2, or None if an option is given that it did not have."""
    if any(f"{name}=" not in _VERSION_1_OPTIONS for name in find_changed_options(options)):
        return None
    digest = hashlib.sha256(_VERSION_1_OPTIONS.format(**flatten_options(options)).encode())
    digest.update(repr(sorted(options.parameters.items())).encode())
    for recording in recordings:
        truth, topic = split_topic(recording.truth)
        digest.update(repr(topic).encode())
        labels = list_label_files(options.labels)
        for file in (*list_input_files(recording.path), *list_input_files(truth), *labels):
            digest.update(_sample_file(file, file.suffix.lower() in _VERSION_1_TEXT_SUFFIXES))
    return digest.hexdigest()[:16]


def compute_version_2_key(recordings: Sequence[Recording], options: DataOptions) -> str:
    """Return the data key of format 3."""

    def hash_files(files: Iterable[Path]) -> str:
        parts = (_sample_file(f, f.suffix.lower() not in _VERSION_2_SENSOR_SUFFIXES) for f in files)
        return hashlib.sha256(b"".join(parts)).hexdigest()

    def is_input(file: Path) -> bool:
        return not (file.name.endswith(SUFFIX) or get_record_path(file).exists())

    files, changed = [], find_changed_options(options)
    for recording in recordings:
        truth, topic = split_topic(recording.truth)
        labels = [] if truth == recording.path else list_input_files(truth)
        inputs = filter(is_input, list_input_files(recording.path))
        files.append([hash_files(inputs), hash_files(labels), topic])
    for name, value in changed.items():
        if isinstance(value, str) and Path(value) in options.reading.files:
            changed[name] = hash_files([Path(value)])
    return "2:" + hash_values([changed, hash_files(list_label_files(options.labels)), files])


def _sample_file(file: Path, is_read_whole: bool) -> bytes:
    """Return the hash of a whole file, or else its size and its first bytes."""
    try:
        if is_read_whole:
            return hash_file(file).encode()
        with file.open("rb") as stream:
            return b"%d" % file.stat().st_size + stream.read(1 << 16)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
