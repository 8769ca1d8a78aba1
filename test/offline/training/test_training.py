from dataclasses import astuple, replace
from itertools import islice

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from transfusion_py import Detector
from transfusion_py.errors import InputError
from transfusion_py.offline.training import recipe
from transfusion_py.offline.training.examples import example
from transfusion_py.offline.training.network import WholeFrame
from transfusion_py.offline.training.trainer import Trainer

SHORT = recipe.Recipe(
    rounds=4,
    streets_per_round=1,
    tiles_per_street=12,
    tiles_per_step=3,
    held_out_streets=1,
    rounds_per_check=1,
)


def test_training_learns_resumes_exactly_and_exports_what_it_learnt(cli, tmp_path, monkeypatch):
    whole = Trainer(SHORT, tmp_path / "whole.pt")
    progress = list(whole.run())
    assert progress[-1].held_out_loss < progress[0].held_out_loss
    assert len(list(islice(Trainer(SHORT, tmp_path / "model/checkpoint.pt").run(), 2))) == 2

    monkeypatch.setattr(recipe.Recipe.__init__, "__defaults__", astuple(SHORT))
    assert "after round 2 of 4" in cli("train", "-o", "model").err
    resumed = Trainer(SHORT, tmp_path / "model/checkpoint.pt").best_network()
    assert all(
        map(torch.equal, resumed.state_dict().values(), whole.best_network().state_dict().values())
    )

    detector = Detector.load(tmp_path / "model")
    inputs = detector.preprocess(example("export")[0]).onnx_inputs()
    with torch.no_grad():
        theirs = torch.cat(WholeFrame(resumed)(*map(torch.from_numpy, inputs.values())), 1)[
            0
        ].T.numpy()
    ours = np.concatenate(list(detector.network(inputs).values()), 1)[0].T
    # Rounding may swap peaks of equal height, so each proposal is held against its nearest.
    assert (abs(ours[:, None] - theirs).max(axis=2).min(axis=1) < 1e-4).mean() > 0.95

    with pytest.raises(InputError, match="trained with seed 0"):
        Trainer(replace(SHORT, seed=1), tmp_path / "whole.pt")


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_a_checkpoint_cannot_run_code_and_a_model_is_not_overwritten(refusal, tmp_path):
    torch.save({"recipe": Trap()}, tmp_path / "checkpoint.pt")
    assert "is no checkpoint" in refusal("train", "-o", tmp_path)
    assert not (tmp_path / "sprung").exists()
    (tmp_path / "checkpoint.pt").rename(tmp_path / "transfusion.onnx")
    assert "--force" in refusal("train", "-o", tmp_path)
