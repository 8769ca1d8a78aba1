"""Times the built-in model against the one with six tensors that release 0.1 has shipped."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.frames import make_frame_task
from benchmarks.measure import print_ratio, time_in_turns
from transfusion_py.detector import Detector

RELEASE_MODEL = Path(__file__).parents[1] / "test/stored/format_3/model"


def time_frames(models: Sequence[str | Path], bag: Path, threads: int = 1) -> list[float]:
    """Return each model's time for a whole frame of the bag on the CPU, in milliseconds."""
    detectors = (
        Detector.load(model, reuse_buffers=True, execution_provider="cpu", num_threads=threads)
        for model in models
    )
    return time_in_turns(*(make_frame_task(detector, bag) for detector in detectors))


def time_against_release(bag: Path) -> None:
    """Print a row for the built-in model on one thread, and one for two threads."""
    for threads, words in ((1, "one thread"), (2, "two threads")):
        ours, theirs = time_frames(["builtin", RELEASE_MODEL], bag, threads)
        work = f"A whole frame of the built-in model, on {words}"
        print_ratio(work, ours, "the model of 0.1", theirs)
