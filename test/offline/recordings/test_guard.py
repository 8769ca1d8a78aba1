"""No output destroys anything but an earlier one of its own kind."""

import shutil

import numpy as np
import pytest
from support import bags, models, scenes
from support.clouds import scatter
from support.scenes import box, frame


@pytest.fixture
def bag(tmp_path):
    return bags.write(tmp_path / "bag", bags.drive(2))


@pytest.mark.parametrize("force", [[], ["--force"]])
@pytest.mark.parametrize("target", ["nosuch/../keep", "link", "keep/"])
def test_a_path_is_resolved_before_it_is_judged(bag, probe, spared, tmp_path, target, force):
    (tmp_path / "keep").mkdir()
    (tmp_path / "keep/thesis.txt").write_text("years")
    (tmp_path / "link").symlink_to("keep")
    assert "other things" in spared("detect", bag, "--model", probe, "-o", target, *force)
    assert "other things" in spared("simulate", "--frames", 1, "-o", target, *force)


def test_force_spares_all_that_the_run_reads(bag, probe, spared, tmp_path):
    model = shutil.copytree(probe, tmp_path / "model")
    params = models.write_parameters(tmp_path / "own.jsonl", score_threshold=0.2)
    command = "detect", bag, "--model", model, "--params", params, "--force", "-o"
    for target in (params, model, model / "transfusion.onnx", bag / "bag.mcap", bag / "new"):
        assert "this run reads" in spared(*command, target)
    (tmp_path / "clouds").mkdir()
    np.save(tmp_path / "clouds/0.npy", scatter())
    assert "other things" in spared("detect", "clouds", "--force", "-o", "clouds/0.npy")


def test_force_spares_recordings_and_ground_truth(bag, cli, probe, spared, tmp_path):
    other = bags.write(tmp_path / "recordings/monday", bags.drive(1))
    truth = scenes.write(tmp_path / "bag.truth.jsonl", [frame([box()])])
    for target in (other, other.parent, truth):
        assert "other things" in spared("detect", bag, "--model", probe, "--force", "-o", target)
    assert "other things" in spared("simulate", "--frames", 1, "--force", "-o", other)
    shutil.rmtree(bag)
    assert "bag.truth.jsonl" in spared("simulate", "--frames", 1, "--force", "-o", "bag")
    for force in ([], ["--force"]):
        cli("simulate", "--frames", 1, "--beams", 4, "-o", "drive", *force)


@pytest.mark.slow
def test_reports_pictures_and_thresholds_replace_only_their_own_kind(
    bag, cli, probe, spared, tmp_path
):
    scenes.write(tmp_path / "a.jsonl", [frame([box(score=0.9)])])
    view = "view", bag, "--model", probe
    for *command, name in (
        ("evaluate", "a.jsonl", "a.jsonl", "--report", "e.html"),
        ("evaluate", "a.jsonl", "a.jsonl", "--write-thresholds", "t.yaml"),
        ("compare", "a.jsonl", "a.jsonl", "--report", "c.html"),
        (*view, "-o", "p.png"),
    ):
        for _ in range(2):
            cli(*command, name)
        (tmp_path / name).write_text("the user's own")
        assert "other things" in spared(*command, name)
    (tmp_path / "r.rrd").write_text("the user's own")
    assert "other things" in spared(*view, "--save", "r.rrd")
    assert "this run reads" in spared(
        "evaluate", "a.jsonl", "a.jsonl", "--write-thresholds", "a.jsonl"
    )


def test_train_and_optimize_spare_what_they_read(bag, probe, spared, tmp_path):
    model = shutil.copytree(probe, tmp_path / "model")
    assert "this run reads" in spared(
        "train", "--data", bag, "--teacher", model, "-o", model, "--force"
    )
    assert "this run reads" in spared("train", "--data", bag, "--teacher", model, "-o", bag)
    optimize = "model", "optimize", model, "--calibrate", bag, "--force", "-o"
    assert "this run reads" in spared(*optimize, model)
    assert "other things" in spared(*optimize, shutil.copytree(probe, tmp_path / "other"))
