"""A soak test of the live node: clouds at 10 Hz and tf at 200 Hz, with one bad cloud in twenty.

Usage: tools/isolated python -m benchmarks.soak [SECONDS] [--threads N] [--one-core] [--lidars N]
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from random import Random
from time import monotonic, sleep
from typing import Any

import numpy as np
from autoware_internal_debug_msgs.msg import Float64Stamped
from autoware_perception_msgs.msg import TrackedObjects
from sensor_msgs.msg import PointCloud2
from support import bags, clouds
from support.live import Bench, stamp

from benchmarks.measure import read_memory_mb
from transfusion_py.geometry import Points, transforms
from transfusion_py.geometry.transforms import StampedTransform, Transform
from transfusion_py.messages import cdr
from transfusion_py.offline.simulation.lidar import build_standard_rig
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.simulation.street import build_random_street
from transfusion_py.pipeline import Pipeline
from transfusion_py.ros.installed import use_large_cloud_profile

_TICKS_PER_CLOUD, _TICK_S = 20, 0.005
# A shared machine's speed drifts. So the sender pauses after each stretch of clouds, and some frames
# are timed without ROS.
_CLOUDS_PER_STRETCH, _FRAMES_ALONE = 300, 20
_TOTAL_TIME_TOPIC = "/lidar_transfusion/debug/processing_time/total_ms"
_TICKS_BETWEEN_LIDARS = 3
_FAULTS = ("empty", "cut", "not finite", "another layout", "late")
_SWEEPS = 30
_MAP_FROM_STREET = transforms.from_euler(8e4, 4e4, 3.0)  # far from the map's origin


class Drive:
    """A short drive that is played forwards and backwards in turn, so that its poses fit its clouds."""

    def __init__(self) -> None:
        street = build_random_street(Random("soak"), moving=True)
        self._sweeps = [
            scan(street, build_standard_rig(), 0.1 * i, np.random.default_rng(i)).points
            for i in range(_SWEEPS)
        ]
        ticks = range((_SWEEPS - 1) * _TICKS_PER_CLOUD + 1)
        self._poses = [_MAP_FROM_STREET @ street.get_ego_pose(tick * _TICK_S) for tick in ticks]

    def get_sweep(self, i: int) -> Points:
        """Return the points of cloud number `i`."""
        return self._sweeps[_fold(i, len(self._sweeps) - 1)]

    def get_pose(self, tick: int) -> Transform:
        """Return map_from_base, so many ticks after the first cloud."""
        return self._poses[_fold(tick, len(self._poses) - 1)]


def _fold(count: int, last: int) -> int:
    return last - abs(last - count % (2 * last))


def _name_frame(lidar: int) -> str:
    return f"lidar_{lidar}" if lidar else "base_link"


def _choose_fault(i: int) -> str | None:
    return _FAULTS[i // 20 % len(_FAULTS)] if i % 20 == 19 else None


def _build_cloud(i: int, drive: Drive, lidar: int, lidars: int) -> bytes:
    """Return a lidar's share of cloud number `i`, serialized. Every twentieth has a fault."""
    delay_ns, frame_id = lidar * _TICKS_BETWEEN_LIDARS * 5 * bags.MS, _name_frame(lidar)
    points, stamp_ns = np.array_split(drive.get_sweep(i), lidars)[lidar], stamp(i) + delay_ns
    fault = _choose_fault(i)
    if fault == "another layout":
        fields = [*clouds.XYZ, ("i", "u2", 17)]
        return cdr.serialize(
            clouds.message(points, fields, 26, stamp_ns=stamp_ns, frame_id=frame_id)
        )
    if fault == "empty":
        points = points[:0]
    elif fault == "not finite":
        points = points * np.nan
    elif fault == "late":
        stamp_ns = stamp(i - 5) + delay_ns
    data = cdr.serialize(cdr.build_cloud_message(stamp_ns, frame_id, points))
    return data[: len(data) // 2] if fault == "cut" else data


def time_frames_alone(pipeline: Pipeline, drive: Drive, first: int) -> list[float]:
    """Return the times in ms of a few frames with tracking, at the sensor's rate but without ROS."""
    times = []
    for i in range(first, first + _FRAMES_ALONE):
        message = cdr.build_cloud_message(stamp(i), "base_link", drive.get_sweep(i))
        pose = drive.get_pose(i * _TICKS_PER_CLOUD)
        times.append(pipeline(message, stamp(i), pose).timings["total_ms"])
        sleep(max(0, _TICKS_PER_CLOUD * _TICK_S - times[-1] / 1e3))
    return times[2:]  # At first the caches are cold.


class Sender:
    """Plays the rest of the robot, and times the way from a frame's last cloud to its tracks."""

    def __init__(self, bench: Any, lidars: int) -> None:
        self._bench = bench
        self.extra_topics = [f"/{_name_frame(lidar)}" for lidar in range(1, lidars)]
        extra = [bench.ros.create_publisher(PointCloud2, name, 50) for name in self.extra_topics]
        self._lidars = [bench.clouds, *extra]
        mounts = [
            StampedTransform("base_link", _name_frame(lidar), 0, (0, 0, 0, 0, 0, 0, 1))
            for lidar in range(1, lidars)
        ]
        bench.tf_static.publish(cdr.encode_transforms(mounts))
        self._sent_s: dict[int, float] = {}  # by stamp
        self.latency_ms: list[float] = []
        self.publishing_ms: list[float] = []
        self.node_ms: list[float] = []  # the node's own account of a frame
        subscribe = bench.ros.create_subscription
        subscribe(TrackedObjects, "/lidar_transfusion/output/tracks", self._on_tracks, 10, raw=True)
        subscribe(
            Float64Stamped, _TOTAL_TIME_TOPIC, lambda time: self.node_ms.append(time.data), 10
        )

    def send_stretch(self, numbers: range, drive: Drive) -> None:
        """Publish these clouds and their tf in real time, and wait for the last answer."""
        bench, start = self._bench, monotonic()
        for tick in range(len(numbers) * _TICKS_PER_CLOUD):
            while (left_s := start + tick * _TICK_S - monotonic()) > 0:
                bench.take_messages(left_s)
            stamp_ns = stamp(numbers[0]) + tick * 5 * bags.MS
            pose = transforms.to_quaternion(drive.get_pose(numbers[0] * _TICKS_PER_CLOUD + tick))
            bench.tf.publish(
                cdr.encode_transforms([StampedTransform("map", "base_link", stamp_ns, pose)])
            )
            lidar, ticks_after = divmod(tick % _TICKS_PER_CLOUD, _TICKS_BETWEEN_LIDARS)
            if lidar < len(self._lidars) and not ticks_after:
                i = numbers[tick // _TICKS_PER_CLOUD]
                self._send_cloud(i, lidar, _build_cloud(i, drive, lidar, len(self._lidars)))
                bench.heard["/diagnostics"].clear()
        bench.pass_time(0.3)

    def _send_cloud(self, i: int, lidar: int, data: bytes) -> None:
        self._sent_s[stamp(i)] = started_s = monotonic()
        self._lidars[lidar].publish(data)
        self.publishing_ms.append(1e3 * (monotonic() - started_s))

    def _on_tracks(self, data: bytes) -> None:
        if (header := cdr.read_header(data)) and header[0] in self._sent_s:
            self.latency_ms.append(1e3 * (monotonic() - self._sent_s.pop(header[0])))


def run_soak(bench: Any, seconds: float, threads: int, one_core: bool, lidars: int) -> bool:
    """Print the node's counts, latency and memory, and return whether it passed."""
    drive = Drive()
    prelude = f"import os; os.sched_setaffinity(0, [{max(os.sched_getaffinity(0))}])" * one_core
    sender, frames = Sender(bench, lidars), round(seconds * 10)
    node = bench.start(
        model="builtin",
        tracking=True,
        num_threads=threads,
        auto_setup=None,
        extra_input_topics=f"[{','.join(sender.extra_topics)}]" if lidars > 1 else None,
        prelude=prelude,
        objects=None,
    )
    threads = int(bench.status()[1]["threads"])
    pipeline = Pipeline.load("builtin", reuse_buffers=True, tracking=True, num_threads=threads)

    times_alone, memory = [], []
    for first in range(0, frames, _CLOUDS_PER_STRETCH):
        sender.send_stretch(range(frames)[first : first + _CLOUDS_PER_STRETCH], drive)
        memory.append(read_memory_mb(node.popen.pid, "VmRSS"))
        times_alone += time_frames_alone(pipeline, drive, first)
    bench.pass_time(1)
    counts = {key: int(n) for key, n in bench.status(frames_pending=0)[1].items() if n.isdigit()}

    passed_over, latency_ms = counts.get("skipped_overloaded", 0), np.median(sender.latency_ms)
    alone_ms, first_mb, last_mb = np.median(times_alone), memory[0], memory[-1]
    print(
        f"Sent {frames} clouds. The node counts {counts}.\n"
        f"Passed over: {passed_over / frames:.2%}.\n"
        f"Latency: median {latency_ms:.0f} ms, 99 % under {np.percentile(sender.latency_ms, 99):.0f} ms. "
        f"The median is {latency_ms / alone_ms:.2f} times a frame alone, which takes {alone_ms:.0f} ms.\n"
        f"Of the latency, the node's frame takes {np.median(sender.node_ms):.0f} ms, and the sender's "
        f"publishing {np.median(sender.publishing_ms):.1f} ms.\n"
        f"Memory: {first_mb:.0f} MB after the first stretch, {last_mb:.0f} MB at the end "
        f"({last_mb / first_mb - 1:+.1%})."
    )
    # A message that is cut short joins no frame, so each lidar's counts by itself.
    expected = frames + (lidars - 1) * sum(_choose_fault(i) == "cut" for i in range(frames))
    accounted = (
        expected
        == counts["frames_received"]
        == counts["frames_published"] + counts["frames_skipped"]
    )
    return bool(accounted and last_mb < 1.05 * first_mb and node.end() == 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", nargs="?", type=float, default=600)
    parser.add_argument("--threads", type=int, default=0, help="the parameter num_threads")
    parser.add_argument("--one-core", action="store_true", help="pin the node to one core")
    parser.add_argument(
        "--lidars", type=int, default=1, choices=range(1, 4), help="cut each cloud among so many"
    )
    options = parser.parse_args()
    if options.seconds < 60:
        parser.error("It takes at least 60 seconds to see whether the memory grows.")
    use_large_cloud_profile()
    with tempfile.TemporaryDirectory() as scratch, Bench(Path(scratch), None) as bench:
        if not run_soak(bench, options.seconds, options.threads, options.one_core, options.lidars):
            sys.exit(
                "The node lost count of a cloud, grew by 5 % or more, or did not exit cleanly."
            )


if __name__ == "__main__":
    main()
