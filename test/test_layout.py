"""The package's shape: what it holds, and what an import may cost. Layers are import-linter's."""

import ast
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from support.clouds import message, scatter

import transfusion_py

ROOT = Path(__file__).parents[1]


def modules():
    for path in sorted((ROOT / "transfusion_py").rglob("*.py")):
        part = path.relative_to(ROOT).parts[1].removesuffix(".py")
        if part != "__init__":
            yield path, part, ast.parse(path.read_text())


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_the_top_of_the_package_stays_small():
    assert len({part for _, part, _ in modules()} - {"__main__"}) <= 16


def test_only_the_command_line_prints_or_exits():
    for path, part, tree in modules():
        calls = {ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
        assert part == "cli" or not calls & {"print", "exit", "sys.exit", "os._exit"}, path


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "transfusion_py", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "detect" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "onnxruntime", "torch", "rclpy", "bokeh", "pydantic"}


@pytest.mark.parametrize("group", [(), ("model",)])
def test_help_cuts_off_no_summary(cli, group, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert "..." not in cli(*group, "--help").out.partition("Commands:")[2]


def test_no_frame_triggers_a_compile(probe):
    from numba.core import event

    detector = transfusion_py.Detector.load(probe)
    frozen = scatter()
    frozen.flags.writeable = False
    with event.install_recorder("numba:compile") as compiles:
        for i, points in enumerate(
            [scatter(), frozen, scatter().astype(">f8"), message(scatter(), order=">")]
        ):
            result = detector(points, stream=transfusion_py.Stream("a", i, np.eye(4)))
            assert len(result.boxes) == result.prepared.pillars.tensors["voxels"][0, 0].any() == 1
    assert not compiles.buffer


def test_the_manifest_agrees_with_the_code():
    manifest = ElementTree.parse(ROOT / "package.xml").getroot()
    assert manifest.findtext("version") == transfusion_py.__version__
    assert f'version="{transfusion_py.__version__}"' in (ROOT / "setup.py").read_text()
    used = {
        top
        for _, _, tree in modules()
        for top, *_ in imported(tree)
        if top.endswith(("_msgs", "_interfaces"))
    }
    assert used | {"rclpy", "tf2_ros_py", "launch_ros", "rviz2", "rosbag2_storage_mcap"} <= {
        tag.text for tag in manifest.findall("exec_depend")
    }


def test_the_public_names():
    assert [getattr(transfusion_py, name).__name__ for name in transfusion_py.__all__] == [
        "Config",
        "Detector",
        "Pipeline",
        "Preprocessor",
        "Stream",
        "Sweep",
        "detect_recording",
    ]
    with pytest.raises(AttributeError):
        transfusion_py.Network  # noqa: B018
