"""A soak test of the live node: clouds at 10 Hz and tf at 200 Hz, with one bad cloud in twenty.

Usage: tools/isolated python -m benchmarks.soak [SECONDS]
"""

import sys
import tempfile
from pathlib import Path
from random import Random
from time import monotonic, sleep
from typing import Any

import numpy as np
from support import bags, clouds
from support.live import OBJECTS, Bench, stamp

from benchmarks.measure import read_memory_mb
from transfusion_py.geometry import transforms
from transfusion_py.messages import cdr
from transfusion_py.offline.simulation.lidar import standard_rig
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.simulation.street import random_street
from transfusion_py.ros.transport import use_large_cloud_profile

_TICKS_PER_CLOUD, _TICK_S = 20, 0.005
_FAULTS = ("empty", "cut", "not finite", "another layout", "late")


def _build_cloud(i: int, sweeps: list[Any]) -> bytes:
    """Return cloud number `i` as a serialized message. Every twentieth has a fault."""
    points, stamp_ns = sweeps[i % len(sweeps)], stamp(i)
    fault = _FAULTS[i // 20 % len(_FAULTS)] if i % 20 == 19 else None
    if fault == "another layout":
        fields = [*clouds.XYZ, ("i", "u2", 17)]
        return cdr.serialize(clouds.message(points, fields, 26, stamp_ns=stamp_ns))
    if fault == "empty":
        points = points[:0]
    elif fault == "not finite":
        points = points * np.nan
    elif fault == "late":
        stamp_ns = stamp(i - 5)
    data = cdr.serialize(cdr.cloud_message(stamp_ns, "base_link", points))
    return data[: len(data) // 2] if fault == "cut" else data


def run_soak(bench: Any, seconds: float) -> bool:
    """Print the node's counts, latency and memory, and return whether it passed."""
    street = random_street(Random("soak"), moving=True)
    sweeps = [
        scan(street, standard_rig(), 0.1 * i, np.random.default_rng(i)).points for i in range(30)
    ]
    node, frames = bench.start(model="builtin"), round(seconds * 10)
    start, sent_at, delays, memory = monotonic(), {}, [], []
    for tick in range(frames * _TICKS_PER_CLOUD):
        bench.take_messages()
        sleep(max(0, start + tick * _TICK_S - monotonic()))
        bench.tf.publish(cdr.tf_bytes([bags.ego(stamp(0) + tick * 5 * bags.MS)]))
        if (i := tick / _TICKS_PER_CLOUD).is_integer():
            bench.clouds.publish(_build_cloud(int(i), sweeps))
            sent_at[stamp(i)] = monotonic()
            memory.append(read_memory_mb(node.popen.pid, "VmRSS"))
        for answer in bench.heard[OBJECTS]:
            if (sent := sent_at.pop(transforms.stamp_ns(answer.header.stamp), None)) is not None:
                delays.append(1e3 * (monotonic() - sent))
        for messages in bench.heard.values():
            messages.clear()
    bench.pass_time(1)
    counts = {key: int(n) for key, n in bench.status(frames_pending=0)[1].items() if n.isdigit()}
    settled = min(600, frames // 2)
    first, last = np.median(memory[settled - 50 : settled]), np.median(memory[-50:])
    print(f"Sent {frames} clouds. The node counts {counts}.")
    print(
        f"Latency: median {np.median(delays):.0f} ms, 99 % under {np.percentile(delays, 99):.0f} ms."
    )
    print(
        f"Memory: {first:.0f} MB after {settled / 10:.0f} s, {last:.0f} "
        f"MB at the end ({last / first - 1:+.1%})."
    )
    accounted = (
        frames == counts["frames_received"] == counts["frames_published"] + counts["frames_skipped"]
    )
    return bool(accounted and last < 1.05 * first and node.end() == 0)


def main() -> None:
    use_large_cloud_profile()
    with tempfile.TemporaryDirectory() as scratch, Bench(Path(scratch), None) as bench:
        passed = run_soak(bench, float(sys.argv[1]) if sys.argv[1:] else 600)
    sys.exit(
        0
        if passed
        else "The node lost count of a cloud, grew by 5 % or more, or did not exit cleanly."
    )


if __name__ == "__main__":
    main()
