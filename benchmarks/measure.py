"""Times pieces of work against each other, and prints the rows of a Markdown table."""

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

from transfusion_py.network.hardware import usable_cores

DATA = Path(os.environ.get("BENCH_DATA") or Path(__file__).parents[2] / "shared" / "data")

Work = Callable[[int], object]  # told the repetition, so that frames can change


def medians_ms(*works: Work, rounds: int = 5, repeats: int = 20, warm_ups: int = 2) -> list[float]:
    """The works take turns, so that a busy spell hits all alike. A turn starts with a warm-up."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, times, strict=True):
            for i in range(-warm_ups, repeats):
                start = perf_counter()
                work(i)
                if i >= 0:
                    taken.append(1e3 * (perf_counter() - start))
    return [median(taken) for taken in times]


def run_python(*arguments: str | Path) -> None:
    """Run a new Python to its end."""
    subprocess.run([sys.executable, *arguments], capture_output=True, check=True)


def transfusion(*arguments: object) -> str:
    """Run a command in a new process, and return what it printed."""
    command = [sys.executable, "-m", "transfusion_py", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout + done.stderr


def peak_mb(*arguments: str | Path) -> float:
    """A new Python's peak memory. getrusage would count this process's too, from before the exec."""
    peak, quiet = 0.0, subprocess.DEVNULL
    with subprocess.Popen([sys.executable, *arguments], stdout=quiet, stderr=quiet) as process:
        while process.poll() is None:
            with suppress(OSError, StopIteration):  # it has just ended
                peak = memory_mb(process.pid, "VmHWM")
            sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"python {' '.join(map(str, arguments))} failed")
    return peak


def memory_mb(pid: int, kind: str) -> float:
    """A running process's memory: VmRSS now, or VmHWM at its peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(kind)) / 1024


def start_table() -> None:
    """Name the machine, and head the table."""
    logging.getLogger("transfusion_py").setLevel(logging.ERROR)
    info = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    cpu = next(
        (line.partition(": ")[2] for line in info if line.startswith("model name")),
        platform.machine(),
    )
    print(f"{cpu}, {usable_cores()} cores, Python {platform.python_version()}\n")
    print("| Work | Ours | Peer | Peer's | Ratio |\n|---|---|---|---|---|")


def faster(work: str, ours: float, peer: str, theirs: float, unit: str = "ms") -> None:
    """A row for work that should beat its peer."""
    _row(work, ours, peer, theirs, unit, f"{theirs / ours:.1f} times faster")


def within(work: str, ours: float, peer: str, theirs: float, unit: str = "ms") -> None:
    """A row for work that should cost little more than its peer."""
    _row(work, ours, peer, theirs, unit, f"{ours / theirs:.2f} times")


def _row(work: str, ours: float, peer: str, theirs: float, unit: str, ratio: str) -> None:
    a, b = (f"{value:.3g}" if value < 1000 else f"{value:.0f}" for value in (ours, theirs))
    print(f"| {work} | {a} {unit} | {peer} | {b} {unit} | {ratio} |", flush=True)
