import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from types import SimpleNamespace

import pytest
from support import bags, scenes
from support.stored import SIX_TENSOR_MODEL

from transfusion_py.offline.replay.fleet import run_in_worker
from transfusion_py.offline.replay.options import InputOptions

PERTURB = "--perturb", "jitter:0.1"


@pytest.fixture
def fleet(tmp_path):
    """Two of the bags share a name."""
    paths = [tmp_path / name for name in ("monday/drive", "friday/drive", "other")]
    return [bags.write(path, bags.drive(3 + i)) for i, path in enumerate(paths)]


@pytest.mark.slow
def test_processes_give_the_serial_bytes_and_a_broken_bag_fails_alone(fleet, cli, probe, tmp_path):
    (tmp_path / "broken.mcap").write_text("junk")
    command = "detect", *fleet, "broken.mcap", "--model", probe, *PERTURB, "-o", "all", "--jobs", 2
    first = cli(*command, check=False)
    assert first.status == 2
    assert "1 of 4 inputs failed" in first.err
    assert "broken.mcap is not a bag file" in first.err.splitlines()[-1]
    for bag, name in zip(fleet, ["monday_drive", "friday_drive", "other"], strict=True):
        cli("detect", bag, "--model", probe, *PERTURB, "-o", f"{name}.jsonl")
        assert (tmp_path / f"all/{name}.jsonl").read_bytes() == (
            tmp_path / f"{name}.jsonl"
        ).read_bytes()

    (tmp_path / "all/other.jsonl").unlink()
    second = cli(*command, check=False)
    assert (second.out.count("finished earlier"), second.out.count("5 frames")) == (2, 1)
    changed = cli("detect", *fleet, "--model", probe, "-o", "all", check=False)
    assert (changed.out, changed.err.count("--force")) == ("", 3)


@pytest.mark.parametrize(
    ("parameters", "is_one_of_many", "visible"),
    [({}, True, ""), ({}, False, "0"), ({"execution_provider": "cuda"}, True, "0")],
)
def test_workers_leave_the_gpu_alone_unless_it_is_named(
    monkeypatch, parameters, is_one_of_many, visible
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    job = SimpleNamespace(
        options=InputOptions(parameters), run=lambda: os.environ["CUDA_VISIBLE_DEVICES"]
    )
    assert run_in_worker(job, is_one_of_many).record == visible


def test_several_bags_need_a_folder(fleet, refusal):
    assert "must be a folder" in refusal("detect", *fleet, "-o", "x.jsonl")


def when_writing(folder, action):
    def watch():
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and not list(folder.glob(".partial*/*.jsonl")):
            time.sleep(0.01)
        action()

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    return thread


@pytest.mark.slow
def test_a_killed_workers_bag_is_tried_again(cli, tmp_path):
    bag = bags.write(tmp_path / "long", bags.drive(40))
    killer = when_writing(
        tmp_path / "all", lambda: os.kill(multiprocessing.active_children()[0].pid, signal.SIGKILL)
    )
    cli("detect", bag, "--model", SIX_TENSOR_MODEL, "-o", "all", "--jobs", 1)
    killer.join()
    assert not list((tmp_path / "all").glob(".partial*"))  # the second try has removed it
    cli("detect", bag, "--model", SIX_TENSOR_MODEL, "-o", "serial.jsonl")
    assert (tmp_path / "all/long.jsonl").read_bytes() == (tmp_path / "serial.jsonl").read_bytes()


def test_ray_with_two_nodes_of_which_one_is_killed(private_network, cli, tmp_path, monkeypatch):
    """The model is a slow one and the bags are long, so that both jobs are at work at once."""
    cluster_utils = pytest.importorskip("ray.cluster_utils")
    paths = [bags.write(tmp_path / name, bags.drive(120)) for name in "ab"]
    small = {"num_cpus": 1, "object_store_memory": 100 * 2**20}
    with tempfile.TemporaryDirectory() as short_path:  # Ray's sockets lie in it
        monkeypatch.setenv("RAY_TMPDIR", short_path)
        head = {**small, "include_dashboard": False}
        cluster = cluster_utils.Cluster(initialize_head=True, head_node_args=head)
        try:
            second = cluster.add_node(**small)
            command = [
                "detect",
                *paths,
                "--model",
                SIX_TENSOR_MODEL,
                "-o",
                tmp_path / "all",
                "--ray",
                cluster.address,
            ]
            with subprocess.Popen([sys.executable, "-m", "transfusion_py", *command]) as client:
                while (
                    client.poll() is None and len(list(tmp_path.glob("all/.partial*/*.jsonl"))) < 2
                ):
                    time.sleep(0.01)
                assert client.poll() is None, "both nodes should be at work"
                cluster.remove_node(second, allow_graceful=False)
                assert client.wait(240) == 0
        finally:
            cluster.shutdown()
    cli("detect", paths[0], "--model", SIX_TENSOR_MODEL, "-o", "serial.jsonl")
    assert len(scenes.read(tmp_path / "serial.jsonl")) == 120
    for name in "ab":
        assert (tmp_path / f"all/{name}.jsonl").read_bytes() == (
            tmp_path / "serial.jsonl"
        ).read_bytes()


@pytest.mark.parametrize("force", [(), ("--force",)])
@pytest.mark.parametrize("command", [("label",), ("detect", "--jobs", 1)])
def test_a_corrected_file_that_became_shorter_is_never_replaced(
    command, force, fleet, cli, probe, tmp_path
):
    command = *command, fleet[2], fleet[0], "--model", probe, "-o", "all"
    cli(*command)
    lines = scenes.read(tmp_path / "all/other.jsonl")[:-1]
    lines[0]["objects"][0]["x"] += 1
    scenes.write(tmp_path / "all/other.jsonl", lines)
    assert "was edited" in cli(*command, *force, check=False).err
    assert scenes.read(tmp_path / "all/other.jsonl") == lines


def test_force_spares_a_copy_without_a_run_record(fleet, cli, spared, probe, tmp_path):
    cli("label", fleet[0], "--model", probe, "-o", "labels.jsonl")
    (tmp_path / "copy.jsonl").write_bytes((tmp_path / "labels.jsonl").read_bytes())
    assert "Not even" in spared("label", fleet[0], "--model", probe, "-o", "copy.jsonl", "--force")


def test_a_bag_of_the_first_release_is_finished_only_while_it_is_whole(fleet, cli, probe, tmp_path):
    bag, path = fleet[2], tmp_path / "all/other.run.json"
    cli("detect", bag, "--model", probe, "-o", "all/other")
    record = json.loads(path.read_text())
    del record["output_sha256"], record["input"]["fingerprint"]
    record["settings"]["input_changed_ns"] = max(file.stat().st_mtime_ns for file in bag.iterdir())
    path.write_text(json.dumps(record))
    command = "detect", bag, "--model", probe, "--storage", "mcap", "--jobs", 1, "-o", "all"
    assert "finished earlier" in cli(*command).out
    os.truncate(tmp_path / "all/other/other.mcap", 100)
    again = cli(*command, check=False)
    assert (again.status, again.out) == (2, "")
