"""Times every command and public call, on a small input and on ten times the usual size.

Only `model download` is left out, since the network sets its time.
"""

from collections.abc import Callable
from contextlib import nullcontext
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.frames import load_two_sweeps
from benchmarks.live import NODE, run_in_background
from benchmarks.measure import run_transfusion, time_in_turns
from transfusion_py import Config, Detector, Pipeline, Preprocessor, detect_recording

_FRAMES = (3, 300)  # A usual clip has 30.
_WARM_UP_FRAMES = 4  # A command's first run may compile kernels.
_POINTS = (2_000, 2_000_000)  # A usual cloud has 200,000 with its past sweep.
# In the order in which they need each other's outputs. Words in capitals stand for paths.
_COMMANDS = (
    "simulate -o BAG --beams 32 --frames {frames}",
    "detect BAG --model builtin -o BOXES.jsonl",
    "detect BAG --model builtin --track -o TRACKS.jsonl",
    "detect BAG --model builtin --with-input -o RESULT",
    "label BAG --model builtin -o LABELS.jsonl",
    "evaluate TRACKS.jsonl BAG.truth.jsonl",
    "evaluate BOXES.jsonl BAG.truth.jsonl --report REPORT.html",
    "evaluate TRACKS.jsonl BAG.truth.jsonl --against BOXES.jsonl",
    "compare BOXES.jsonl RESULT",
    "view BOXES.jsonl -o PICTURE.png",
    "view TRACKS.jsonl -o ANIMATION.gif",
    "export LABELS.jsonl --format sustech -o EXPORT",
    "export TRACKS.jsonl --format tracks -o TABLE.csv",
    "doctor BAG --model builtin",
    "drive BAG -o LIVE.jsonl",
    "train --data BAG --truth BAG.truth.jsonl --rounds 1 -o MODEL",
    "model optimize builtin --calibrate BAG -o QUANTIZED --no-verify",
    "model info builtin",
    "model check builtin",
)


def time_calls(bag: Path) -> None:
    """Print a table of the calls that take one cloud. The large one is the bag's, many times over."""
    rng, config = np.random.default_rng(0), Config(cloud_capacity=3 * _POINTS[1])
    rows = Preprocessor()(load_two_sweeps(bag)[0][0]).points[:, :4]
    clouds = [
        rng.choice(rows, size) + rng.normal(0, 0.02, (size, 4)).astype("f4") for size in _POINTS
    ]
    pipeline, stamps = Pipeline.load("builtin", config, tracking=True), count(step=10**8)
    densifying = Pipeline.load("builtin", config, densification_num_past_frames=1)

    def feed(cloud: Any) -> Any:
        return pipeline(cloud, next(stamps), np.eye(4))

    calls: dict[str, Callable[[Any], object]] = {
        "`Preprocessor`": Preprocessor(config),
        "`Detector`": Detector.load("builtin", config),
        "`Pipeline`, with tracking": feed,
        "The same, with `obstacles`": lambda cloud: feed(cloud).obstacles,
        "`Pipeline.pass_over`, with a past sweep": lambda cloud: densifying.pass_over(
            cloud, next(stamps), np.eye(4)
        ),
    }
    _print_heading("Call", "points", _POINTS, "Each further 100,000")
    for name, call in calls.items():
        small, large = (_time_call(call, cloud) for cloud in clouds)
        further = (large - small) * 1e5 / (_POINTS[1] - _POINTS[0])
        print(f"| {name} | {small:.1f} ms | {large:.0f} ms | {further:.1f} ms |", flush=True)
    load_ms = _time_call(Detector.load, "builtin")
    print(f"| `Detector.load`, after the first | {load_ms:.0f} ms | | |", flush=True)


def time_commands(folder: Path) -> None:
    """Print a table of the commands, each from its start to its exit, and of `detect_recording`."""
    _print_heading("Command", "frames", _FRAMES, "Each further frame")
    for command in _COMMANDS:
        name = command.replace(" --model builtin", "").format(frames="N")
        if command.startswith("train") and not find_spec("torch"):
            print(f"| `{name}` | not run: it needs PyTorch | | |")
            continue
        if "BAG" not in command and ".jsonl" not in command:  # it has no input that could grow
            best = min(_time_command(command, folder, 0) for _ in range(2))
            print(f"| `{name}` | {best:.1f} s | | |", flush=True)
            continue
        is_drive = command.startswith("drive")
        with run_in_background(NODE) if is_drive else nullcontext():
            seconds = [_time_command(command, folder, n) for n in (_WARM_UP_FRAMES, *_FRAMES)]
        _print_times(name, seconds[1:])
    detector, seconds = Detector.load("builtin"), []
    for frames in _FRAMES:
        start = perf_counter()
        assert sum(1 for _ in detect_recording(folder / f"{frames}_BAG", detector)) == frames
        seconds.append(perf_counter() - start)
    _print_times("detect_recording(BAG, detector)", seconds)


def _time_call(call: Callable[[Any], object], cloud: Any) -> float:
    return time_in_turns(lambda _: call(cloud), rounds=1, repeats=5)[0]


def _time_command(command: str, folder: Path, frames: int) -> float:
    words = command.format(frames=frames).split()
    start = perf_counter()
    run_transfusion(*(folder / f"{frames}_{word}" if word[0].isupper() else word for word in words))
    return perf_counter() - start


def _print_heading(subject: str, unit: str, sizes: tuple[int, int], last: str) -> None:
    print(
        f"\n| {subject} | {sizes[0]:,} {unit} | {sizes[1]:,} {unit} | {last} |\n|---|---|---|---|"
    )


def _print_times(name: str, seconds: list[float]) -> None:
    short, long = seconds
    further_ms = 1e3 * max(long - short, 0) / (_FRAMES[1] - _FRAMES[0])
    print(f"| `{name}` | {short:.1f} s | {long:.1f} s | {further_ms:.0f} ms |", flush=True)
