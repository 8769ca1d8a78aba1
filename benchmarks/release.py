"""The built-in model of release 12215c1, which the present one is measured against."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks.frames import make_frame_task
from benchmarks.measure import print_ratio, time_in_turns
from transfusion_py.detector import Detector
from transfusion_py.network.published import ML_PACKAGE_FILE, ONNX_FILE

RELEASE = "12215c1"


def extract_release_model(folder: Path) -> Path | None:
    """Copy the model from git's history into `folder`. Return None if this clone lacks the commit."""
    (model := folder / RELEASE).mkdir(exist_ok=True)
    for name in (ONNX_FILE, ML_PACKAGE_FILE):
        command = ["git", "show", f"{RELEASE}:transfusion_py/network/builtin/{name}"]
        shown = subprocess.run(command, capture_output=True, cwd=Path(__file__).parent)
        if shown.returncode:
            return None
        (model / name).write_bytes(shown.stdout)
    return model


def time_frames(models: Sequence[str | Path], bag: Path, threads: int = 1) -> list[float]:
    """Return each model's time for a whole frame of the bag on the CPU, in milliseconds."""
    detectors = (
        Detector.load(model, reuse_buffers=True, execution_provider="cpu", num_threads=threads)
        for model in models
    )
    return time_in_turns(*(make_frame_task(detector, bag) for detector in detectors))


def time_against_release(bag: Path, folder: Path) -> None:
    """Print a row for the built-in model on one thread, and one for two threads."""
    if (release := extract_release_model(folder)) is None:
        print(f"| A whole frame of the built-in model | not run: git has no {RELEASE} | | | |")
        return
    for threads, words in ((1, "one thread"), (2, "two threads")):
        ours, theirs = time_frames(["builtin", release], bag, threads)
        work = f"A whole frame of the built-in model, on {words}"
        print_ratio(work, ours, f"the model of release {RELEASE}", theirs)
