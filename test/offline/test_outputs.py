"""No output destroys anything but an earlier one of its own kind."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import bags, models, scenes
from support.clouds import scatter
from support.scenes import box, frame

from transfusion_py.errors import OutputError
from transfusion_py.network.files import replacing
from transfusion_py.offline.outputs import OutputGuard
from transfusion_py.offline.recordings.results import Output
from transfusion_py.offline.recordings.run_record import writing_record

WRITE_SLOWLY = """
import sys
from transfusion_py.network.files import replacing
with replacing(sys.argv[1]) as partial:
    partial.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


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


def test_force_spares_what_links_in_an_input_lead_to(bag, cli, probe, spared, tmp_path):
    cli("detect", bag, "--model", probe, "-o", "res", "--with-input")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/res.mcap").symlink_to(tmp_path / "res/res.mcap")
    (tmp_path / "alias").symlink_to("res")
    for source, target in (("links", "res"), ("links", "alias"), ("alias", "res")):
        assert "this run reads" in spared(
            "detect", source, "--model", probe, "-o", target, "--force"
        )

    copy = shutil.copytree(tmp_path / "res", tmp_path / "hard links", copy_function=os.link)
    before = (copy / "res.mcap").read_bytes()
    cli("detect", copy, "--model", probe, "-o", "res", "--force")
    assert (copy / "res.mcap").read_bytes() == before != (tmp_path / "res/res.mcap").read_bytes()


def test_results_among_the_clouds_can_be_replaced(cli, probe, tmp_path):
    (tmp_path / "clouds").mkdir()
    np.save(tmp_path / "clouds/0.npy", scatter())
    for _ in range(2):
        cli("detect", "clouds", "--model", probe, "-o", "clouds/boxes.jsonl", "--force")
    assert len(scenes.read(tmp_path / "clouds/boxes.jsonl")) == 1


def test_edited_results_are_the_users_own(bag, cli, probe, spared, tmp_path):
    detect = "detect", bag, "--model", probe, "-o", "a.jsonl", "--force"
    fit = "evaluate", "a.jsonl", "a.jsonl", "--write-thresholds", "t.yaml"
    lines, thresholds = tmp_path / "a.jsonl", tmp_path / "t.yaml"
    cli(*detect)
    cli(*detect)
    cli(*fit)
    thresholds.write_text(thresholds.read_text().replace("0.1000", "0.2", 1))
    assert "was edited" in spared(*fit)
    lines.write_text(lines.read_text().replace('"x": ', '"x":  ', 1))
    assert "was edited" in spared(*detect)


def test_outputs_of_one_run_may_not_hold_each_other(tmp_path):
    for names in (("bag", "bag/a.jsonl"), ("bag/a.jsonl", "bag")):
        with OutputGuard([], force=True) as guard:
            guard.check_results(Output(tmp_path / names[0]))
            with pytest.raises(OutputError, match="inside each other"):
                guard.check_results(Output(tmp_path / names[1]))
    assert not list(tmp_path.iterdir())


def test_replacing_a_folder_keeps_new_files_and_survives_an_interrupt(tmp_path, monkeypatch):
    target = tmp_path / "bag"
    target.mkdir()
    (target / "old").touch()
    with replacing(target) as partial:
        partial.mkdir()
        (partial / "new").touch()
        (target / "notes.txt").touch()
    assert sorted(os.listdir(tmp_path / "bag.kept-1")) == ["notes.txt", "old"]

    rename = Path.rename

    def interrupt_second_rename(path, to):
        if path == partial:
            raise KeyboardInterrupt
        return rename(path, to)

    monkeypatch.setattr(Path, "rename", interrupt_second_rename)
    with pytest.raises(KeyboardInterrupt), replacing(target) as partial:
        partial.mkdir()
    assert os.listdir(target) == ["new"]


def test_an_edit_made_while_the_job_waits_or_runs_is_kept(bag, cli, probe, tmp_path):
    lines = tmp_path / "a.jsonl"
    cli("detect", bag, "--model", probe, "-o", lines)
    lines.write_text("before")
    with writing_record(lines), replacing(lines) as partial:
        partial.write_text("new")
        lines.write_text("during")
    found = [(tmp_path / f"a.jsonl{end}").read_text() for end in ("", ".kept-1", ".kept-2")]
    assert found == ["new", "before", "during"]


def test_the_next_run_removes_what_a_killed_one_left_but_not_a_running_ones(tmp_path):
    def write():
        with replacing(tmp_path / "out") as partial:
            partial.touch()
        return len(list(tmp_path.glob(".partial-*")))

    (tmp_path / ".partial-my_notes").mkdir()
    command = sys.executable, "-c", WRITE_SLOWLY, tmp_path / "other"
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline()
        assert write() == 2
        other.kill()
    assert write() == 1


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_a_sealed_picture_opens_and_is_spared_once_edited(bag, cli, probe, spared, name):
    command = "view", bag, "--model", probe, "-o", name
    cli(*command)
    cli(*command)
    with Image.open(name) as image:
        image.verify()
    with Image.open(name) as image:
        image.rotate(180).save(f"edited {name}", comment=b"transfusion view")
    os.replace(f"edited {name}", name)
    assert "Not even --force" in spared(*command)


def test_one_commands_folder_is_not_replaced_by_anothers(bag, cli, probe, spared):
    cli("simulate", "--frames", 1, "--beams", 4, "-o", "drive")
    cli("detect", bag, "--model", probe, "-o", "objects")
    cli("export", "objects", "--format", "sustech", "-o", "export")
    for target in ("drive", "export"):
        assert spared("detect", bag, "--model", probe, "-o", target, "--force")
    for target in ("objects", "export"):
        assert spared("simulate", "--frames", 1, "-o", target, "--force")


def test_train_and_optimize_spare_what_they_read(bag, probe, spared, tmp_path):
    model = shutil.copytree(probe, tmp_path / "model")
    assert "this run reads" in spared(
        "train", "--data", bag, "--teacher", model, "-o", model, "--force"
    )
    assert "this run reads" in spared("train", "--data", bag, "--teacher", model, "-o", bag)
    optimize = "model", "optimize", model, "--calibrate", bag, "--force", "-o"
    assert "this run reads" in spared(*optimize, model)
    assert "other things" in spared(*optimize, shutil.copytree(probe, tmp_path / "other"))
