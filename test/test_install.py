"""Installs outside the checkout. Dependencies are borrowed from this environment, offline."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import numba
import numpy as np
import pytest
from support import installs, scenes
from support.clouds import scatter
from support.installs import run

pytestmark = pytest.mark.heavy

PLAIN = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONPATH", "NUMBA_CACHE_DIR")
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A git repository of the source, and the sdist and the wheel that are built from it."""
    pytest.importorskip("build")
    source = installs.copy_of_the_source(tmp_path_factory.mktemp("built") / "source")
    for words in (
        "init",
        "add .",
        "-c user.name=test -c user.email=test@example.invalid commit -m source",
    ):
        run("git", *words.split(), cwd=source)
    run(
        sys.executable,
        "-m",
        "build",
        "--no-isolation",
        "--skip-dependency-check",
        "--outdir",
        source.parent / "dist",
        source,
    )
    files = {kind: next(source.parent.glob(f"dist/*.{kind}")) for kind in ("whl", "tar.gz")}
    return {"git": f"git+{source.as_uri()}", **files}


def install(what, folder):
    run(sys.executable, "-m", "venv", "--without-pip", folder, env=PLAIN)
    site = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    # A path in a .pth file does not bring that folder's own .pth files along, so not the checkout.
    (site / "borrowed.pth").write_text(str(Path(numba.__file__).parents[1]))
    options = "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"
    run(folder / "bin/python", "-m", "pip", "install", *options, what, cwd=folder, env=PLAIN)
    return site / "transfusion_py"


def detects(folder, *command, **environment):
    """Run `detect`, and return its warnings."""
    np.save(folder / "cloud.npy", scatter())
    done = run(
        *command,
        "detect",
        "cloud.npy",
        "--model",
        "builtin",
        "-o",
        "out.jsonl",
        cwd=folder,
        env=PLAIN | environment,
    )
    assert scenes.read(folder / "out.jsonl")[0]["status"] == "ok"
    return done.stderr


# Unoptimised kernels compile faster, and these tests are not about them.
QUICK = {"NUMBA_OPT": "0"}


@pytest.mark.parametrize("kind", ["tar.gz", "git"])
def test_pip_installs_it_whole(built, tmp_path, kind):
    package = install(built[kind], tmp_path / "env")
    detects(tmp_path, tmp_path / "env/bin/transfusion", **QUICK)
    ours = installs.ROOT / "transfusion_py"
    assert [
        f
        for f in ours.rglob("*.*")
        if "__pycache__" not in f.parts and not (package / f.relative_to(ours)).exists()
    ] == []


def test_the_wheel_runs_read_only_and_without_a_home(built, tmp_path):
    package = install(built["whl"], tmp_path / "env")
    # Root writes anywhere, so a file stands where each cache folder would be.
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        if folder.name != "__pycache__":
            shutil.rmtree(folder / "__pycache__", ignore_errors=True)
            (folder / "__pycache__").touch()
    nowhere = {"HOME": "/dev/null/home", "XDG_CACHE_HOME": "/dev/null/cache"}
    assert (
        detects(tmp_path, tmp_path / "env/bin/transfusion", **nowhere).count("NUMBA_CACHE_DIR") == 1
    )


@pytest.mark.parametrize("flags", [[], ["--symlink-install"]])
def test_colcon_builds_it(tmp_path, flags):
    pytest.importorskip("colcon_ros")
    prefix = installs.colcon_build(tmp_path / "workspace", *flags)
    for path in (
        "launch/transfusion.launch.py",
        "launch/lidar_transfusion.launch.xml",
        "config/transfusion.param.yaml",
        "package.xml",
    ):
        assert (prefix / "share/transfusion_py" / path).exists()
    scripts = prefix / "lib/transfusion_py"
    assert os.access(scripts / "lidar_transfusion_node", os.X_OK)
    sourced = "bash", "-c", '. "$0" && exec "$@"', prefix.parent / "local_setup.bash"
    active = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    detects(tmp_path, *sourced, scripts / "transfusion", **active, **QUICK)
    where = run(
        *sourced,
        sys.executable,
        "-c",
        "import transfusion_py as t; print(t.__file__)",
        cwd=tmp_path,
    )
    assert where.stdout.startswith(str(tmp_path))
