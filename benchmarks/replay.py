"""Measures the replay of a bag: against the detector alone, at start-up, and as the bag grows."""

import compileall
from pathlib import Path
from time import perf_counter

import numpy as np
from support import bags, models
from support.clouds import cloud_bytes

import transfusion_py
from benchmarks.frames import load_two_sweeps
from benchmarks.measure import measure_peak_mb, print_ratio, run_python, time_in_turns
from transfusion_py.detector import Detector
from transfusion_py.geometry.transforms import StampedTransform
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.results import Output
from transfusion_py.offline.replay.job import ReplayJob
from transfusion_py.sensor.streams import Stream

_DETECT = "-m", "transfusion_py", "detect", "--force"


def write_long_bag(source: Path, path: Path, frames: int) -> Path:
    """Write a zstd-compressed MCAP in which the source's two clouds alternate, with tf at 50 Hz."""
    clouds, messages = [cloud for cloud, _ in load_two_sweeps(source)], []
    for i in range(frames):
        stamp, cloud = bags.START_NS + i * bags.PERIOD_NS, clouds[i % 2]
        for at in range(stamp - 80 * bags.MS, stamp + 1, 20 * bags.MS):
            messages.append(
                (
                    "/tf",
                    cdr.TF_TYPE,
                    at,
                    cdr.encode_transforms(
                        [StampedTransform("map", "base_link", at, (0, 0, 0, 0, 0, 0, 1))]
                    ),
                )
            )
        cloud.header = cdr.build_header(stamp, "base_link")
        messages.append(("/points", cdr.CLOUD_TYPE, stamp, cdr.serialize(cloud)))
    return bags.write(path, messages, "mcap", "storage")


def time_against_detector(bag: Path, folder: Path) -> None:
    """Compare a whole replay, with reading and writing, with the detector on clouds in memory."""
    detector = Detector.load("builtin", reuse_buffers=True)
    clouds = [cloud for cloud, _ in load_two_sweeps(bag)]
    job = ReplayJob((bag,), Output(folder / "replay.jsonl"), "builtin")
    count, ours, alone = job.run()["frames"], [], []
    for _ in range(5):
        start = perf_counter()
        job.run()
        middle = perf_counter()
        for i in range(count):
            detector(clouds[i % 2], stream=Stream(0, i * bags.PERIOD_NS, np.eye(4), reset=not i))
        ours.append(1e3 * (middle - start) / count)
        alone.append(1e3 * (perf_counter() - middle) / count)
    print_ratio(
        "Replay of a compressed bag, a frame",
        float(np.median(ours)),
        "the detector alone",
        float(np.median(alone)),
    )


def time_start(bag: Path, folder: Path) -> None:
    """Time `detect` from the start of its process to its exit after one cloud."""
    compileall.compile_dir(transfusion_py.__path__[0], quiet=1)  # as pip has done for the peer
    detect = *_DETECT, bag, "--model", "builtin", "--duration", "0.05"
    imports = "from transfusion_py.network import runtime; import numba"
    ours, theirs = time_in_turns(
        lambda _: run_python(*detect, "-o", folder / "first.jsonl"),
        lambda _: run_python("-c", imports),
        rounds=7,
        repeats=1,
        warm_ups=1,
    )
    print_ratio("Start to first result", ours, "importing numba and onnxruntime", theirs)


def measure_growth(folder: Path) -> None:
    """Compare the time for each frame, and the peak memory, on 3,000 frames and on 300.

    tf comes at 200 Hz. The model is tiny, so that the replay's own cost shows.
    """
    model, sizes, jobs = models.probe(folder / "probe"), (300, 3000), []
    for frames in sizes:
        messages = []
        for at in range(bags.START_NS, bags.START_NS + frames * bags.PERIOD_NS, 5 * bags.MS):
            messages.append(("/tf", cdr.TF_TYPE, at, cdr.encode_transforms([bags.ego(at)])))
            if at % bags.PERIOD_NS == 0:
                messages.append(("/points", cdr.CLOUD_TYPE, at, cloud_bytes(at)))
        bag = bags.write(folder / f"frames_{frames}", messages)
        jobs.append(ReplayJob((bag,), Output(folder / "growth.jsonl"), str(model)))
    # The short bag ten times over, so that both are timed for as long.
    short_ms, long_ms = time_in_turns(
        lambda _: [jobs[0].run() for _ in range(10)],
        lambda _: jobs[1].run(),
        rounds=3,
        repeats=1,
        warm_ups=0,
    )
    print_ratio("A frame of 3,000", long_ms / 3000, "a frame of 300", short_ms / 3000)
    detect = *_DETECT, "--model", model, "-o", folder / "growth.jsonl"
    short_mb, long_mb = (measure_peak_mb(*detect, *job.inputs) for job in jobs)
    print_ratio("Peak memory over 3,000 frames", long_mb, "over 300", short_mb, "MB")
