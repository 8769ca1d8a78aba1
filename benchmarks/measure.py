"""Measures time and memory, and prints the results as rows of a Markdown table."""

import logging
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

from transfusion_py.network.hardware import count_usable_cores

DATA = Path(os.environ.get("BENCH_DATA") or Path(__file__).parents[2] / "shared" / "data")

Task = Callable[[int], object]  # gets the number of the repetition, so that its input can change


def time_in_turns(
    *tasks: Task, rounds: int = 5, repeats: int = 20, warm_ups: int = 2
) -> list[float]:
    """Return each task's median time in milliseconds.

    The tasks take turns, so that a busy machine slows all alike. In each of the `rounds`, a task
    runs `warm_ups` times untimed, and then `repeats` times.
    """
    times: list[list[float]] = [[] for _ in tasks]
    for _ in range(rounds):
        for task, taken in zip(tasks, times, strict=True):
            for i in range(-warm_ups, repeats):
                start = perf_counter()
                task(i)
                if i >= 0:
                    taken.append(1e3 * (perf_counter() - start))
    return [median(taken) for taken in times]


def run_python(*arguments: str | Path) -> None:
    """Run Python with these arguments in a new process, and wait for it."""
    subprocess.run([sys.executable, *arguments], capture_output=True, check=True)


def run_transfusion(*arguments: object) -> str:
    """Run a `transfusion` command in a new process, and return what it printed."""
    command = [sys.executable, "-m", "transfusion_py", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout + done.stderr


def measure_peak_mb(*arguments: str | Path) -> float:
    """Run Python with these arguments in a new process, and return its peak memory in MB.

    It polls /proc, because getrusage would count this process's memory too, from before the exec.
    """
    peak, quiet = 0.0, subprocess.DEVNULL
    with subprocess.Popen([sys.executable, *arguments], stdout=quiet, stderr=quiet) as process:
        while process.poll() is None:
            with suppress(OSError, StopIteration):  # it has just ended
                peak = read_memory_mb(process.pid, "VmHWM")
            sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"python {' '.join(map(str, arguments))} failed")
    return peak


def read_memory_mb(pid: int, kind: str) -> float:
    """Return a running process's memory in MB. `kind` is VmRSS for now, or VmHWM for its peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(kind)) / 1024


def start_table() -> None:
    """Print a line about the machine, and the table's heading."""
    logging.getLogger("transfusion_py").setLevel(logging.ERROR)
    info = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    cpu = next(
        (line.partition(": ")[2] for line in info if line.startswith("model name")),
        platform.machine(),
    )
    print(f"{cpu}, {count_usable_cores()} cores, Python {platform.python_version()}\n")
    print("| Task | Ours | Peer | Peer's | Ratio |\n|---|---|---|---|---|")


def print_speedup(work: str, ours: float, peer: str, theirs: float, unit: str = "ms") -> None:
    """Print a row for work that should be faster than the peer that it is compared with."""
    _print_row(work, ours, peer, theirs, unit, f"{theirs / ours:.1f} times faster")


def print_ratio(work: str, ours: float, peer: str, theirs: float, unit: str = "ms") -> None:
    """Print a row for work that should cost little more than the peer that it is compared with."""
    _print_row(work, ours, peer, theirs, unit, f"{ours / theirs:.2f} times")


def _print_row(work: str, ours: float, peer: str, theirs: float, unit: str, ratio: str) -> None:
    a, b = (f"{value:.3g}" if value < 1000 else f"{value:.0f}" for value in (ours, theirs))
    print(f"| {work} | {a} {unit} | {peer} | {b} {unit} | {ratio} |", flush=True)


def print_heading(*columns: str) -> None:
    """Begin a Markdown table with these columns."""
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def print_cells(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
