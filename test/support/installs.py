"""Copies of the project, to build and install outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def copy_of_the_source(target):
    junk = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "demo_output", "docs")
    return shutil.copytree(ROOT, target, ignore=junk)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def colcon_build(workspace, *flags):
    copy_of_the_source(workspace / "src/transfusion_py")
    run(sys.executable, "-m", "colcon", "build", *flags, cwd=workspace)
    return workspace / "install/transfusion_py"
