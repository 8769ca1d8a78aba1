"""Training on simulated streets, the checkpoint, and the export."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

pytest.importorskip("torch")

from pathlib import Path

import torch
from support.stored import SIX_TENSOR_MODEL

from transfusion_py import Config, Detector
from transfusion_py.network import spec
from transfusion_py.network.models import BUILTIN_FOLDER, find_model
from transfusion_py.offline.training import checkpoint
from transfusion_py.offline.training.checkpoint import Checkpoint
from transfusion_py.offline.training.examples import ExampleLoader
from transfusion_py.offline.training.finishing import average_unless_worse
from transfusion_py.offline.training.model_folder import build_remapping
from transfusion_py.offline.training.network import SmallNetwork
from transfusion_py.offline.training.options import TrainOptions
from transfusion_py.offline.training.recipe import MODEL_PARAMETERS, Recipe
from transfusion_py.offline.training.simulated import SimulatedStreets
from transfusion_py.offline.training.start import StartingModel, create_checkpoint
from transfusion_py.offline.training.trainer import Trainer
from transfusion_py.offline.training.validation import Score

pytestmark = pytest.mark.heavy

CONFIG = Config(**MODEL_PARAMETERS)
SHORT = Recipe(
    rounds=4,
    examples_per_round=1,
    examples_per_scene=1,
    uses_per_example=3,
    frames_per_step=1,
    warm_up_rounds=0.5,
    validation_scenes=1,
    validations=1,
)


def train(path, rounds, recipe=SHORT, validate=lambda _: Score(0.0, 0)):
    torch.set_num_threads(1)
    trainer = Trainer(CONFIG, Checkpoint(recipe, checkpoint.initialize_weights(CONFIG, 0)), path)
    with ExampleLoader(1) as loader:
        examples = loader.load_rounds(SimulatedStreets(1), recipe, 0)
        list(islice(trainer.run(examples, validate, 0.0), rounds))
    trainer.save()
    return trainer


def test_training_resumes_exactly(cli, refusal, tmp_path):
    train(tmp_path / "whole.pt", 4)
    train(tmp_path / "model/checkpoint.pt", 2)
    assert "trained with seed 0" in refusal("train", "-o", "model", "--seed", 1)
    assert "after round 2" in cli("train", "-o", "model").err
    whole, resumed = (
        Checkpoint.load(tmp_path / name) for name in ("whole.pt", "model/checkpoint.pt")
    )
    assert all(map(torch.equal, resumed.weights.values(), whole.weights.values()))
    assert Detector.load(tmp_path / "model").config.grid_size == (512, 512)
    assert "Simulated streets alone" in (tmp_path / "model/MODEL_CARD.md").read_text()


@pytest.mark.parametrize(("objects", "kept"), [(50, 1), (5000, 0)])
def test_an_earlier_checkpoint_wins_only_by_more_than_chance(tmp_path, objects, kept):
    aps, seen = [0.93, 0.91], []

    def score(network):
        seen.append(checkpoint.copy_weights(network))
        return Score(aps[len(seen) - 1], objects)

    trainer = train(tmp_path / "c.pt", 4, replace(SHORT, validations=2, uses_per_example=1), score)
    best = checkpoint.copy_weights(trainer.build_best_network()).values()
    same = [all(map(torch.equal, best, weights.values())) for weights in seen]
    assert same == [check == kept for check in range(2)]


@pytest.mark.parametrize(("objects", "expected"), [(50, 2.0), (5000, 3.0)])
def test_tuned_weights_are_averaged_with_the_start_unless_that_is_clearly_worse(objects, expected):
    def fill(value):
        weights = checkpoint.initialize_weights(CONFIG, 0)
        return {name: torch.full_like(tensor, value) for name, tensor in weights.items()}

    def score(network):
        return Score(0.93 if network is tuned else 0.91, objects)

    tuned = checkpoint.build_network(CONFIG, fill(3))
    weights = average_unless_worse(
        tuned, checkpoint.build_network(CONFIG, fill(1)), score
    ).state_dict()
    assert all((w == expected).all() for w in weights.values() if w.is_floating_point())
    assert checkpoint.count_training_steps(weights) == 3


def create_run(start):
    return create_checkpoint(TrainOptions(Path("mine"), start=start), StartingModel.load(start, 0))


def test_with_no_option_the_recipe_and_the_parameters_are_the_shipped_ones():
    run, shipped = create_run("none"), find_model("builtin").own_parameters()
    assert run.recipe == Recipe()
    remapping = build_remapping(has_ground_truth=False)
    assert {**MODEL_PARAMETERS, **run.parameters, **remapping} == shipped


def test_only_a_mature_model_is_tuned_gently(tmp_path):
    checkpoint.save_weights(SmallNetwork(CONFIG), tmp_path)
    young, mature = (create_run(start).recipe for start in (str(tmp_path), "builtin"))
    assert young.learning_rate == Recipe().learning_rate > mature.learning_rate


def test_the_shipped_graph_agrees_with_the_shipped_weights():
    network = checkpoint.build_network(CONFIG, checkpoint.read_weights(BUILTIN_FOLDER, CONFIG))
    detector = Detector.load("builtin")
    for example in SimulatedStreets(2)("export"):
        pillars = detector(example.rows).prepared.pillars
        theirs, ours = (
            np.concatenate(list(outputs.values()), 1)[0].T
            for outputs in (network.detect(example), detector.runner.run(pillars).outputs)
        )
        theirs = theirs[theirs[:, :5].max(axis=1) > 0.05]
        # Rounding may exchange proposals of equal rank, so each is held against its nearest.
        gaps = abs(theirs[:, None] - ours).max(axis=2).min(axis=1)
        assert (gaps < 1e-4).mean() > 0.97
    assert sum(file.stat().st_size for file in BUILTIN_FOLDER.iterdir()) < 10e6


@pytest.mark.parametrize("pillars", [1, spec.MAX_PILLARS])
def test_the_outputs_are_finite_and_an_empty_proposal_scores_nothing(pillars):
    inputs = spec.make_pillars(np.arange(pillars) * 4, CONFIG)
    outputs = Detector.load(SIX_TENSOR_MODEL).network(inputs)
    assert all(np.isfinite(values).all() for values in outputs.values())
    if pillars == 1:
        assert (outputs["cls_score0"].max(axis=1) > 0).sum() < 100


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_a_checkpoint_cannot_run_code_and_a_model_is_not_overwritten(refusal, tmp_path):
    torch.save({"recipe": Trap()}, tmp_path / "checkpoint.pt")
    assert "is not a checkpoint" in refusal("train", "-o", tmp_path)
    assert not (tmp_path / "sprung").exists()
    (tmp_path / "checkpoint.pt").rename(tmp_path / "transfusion.onnx")
    assert "--force" in refusal("train", "-o", tmp_path)
