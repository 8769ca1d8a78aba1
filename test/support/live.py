"""The real node in a process of its own, and real rclpy to talk to it."""

import os
import signal
import subprocess
import sys
import time
from collections import defaultdict

import rclpy
from autoware_perception_msgs.msg import DetectedObjects
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage

from support import bags
from support.clouds import cloud_bytes
from transfusion_py.geometry import transforms
from transfusion_py.messages import cdr

CLOUDS, OBJECTS = "/sensing/lidar/pointcloud", "/objects"
PATIENCE_S = 90


def stamp(i):
    return bags.START_NS + round(i * bags.PERIOD_NS)


class Process:
    def __init__(self, command, log, environment=None):
        self._log = log
        with log.open("w") as file:
            self.popen = subprocess.Popen(
                command, stdout=file, stderr=file, env=environment, start_new_session=True
            )

    @property
    def log(self):
        return self._log.read_text()

    def end(self, number=signal.SIGINT):
        self.popen.send_signal(number)
        return self.popen.wait(PATIENCE_S)


class Bench:
    def __init__(self, folder, probe):
        self._folder, self._probe, self._processes = folder, probe, []
        self.heard, self.hidden = defaultdict(list), []
        self._context = rclpy.Context()
        rclpy.init(args=[], context=self._context)
        self.ros = rclpy.create_node("bench", context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.ros)
        self.clouds = self.ros.create_publisher(PointCloud2, CLOUDS, 50)
        self.tf = self.ros.create_publisher(TFMessage, "/tf", 100)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.tf_static = self.ros.create_publisher(TFMessage, "/tf_static", latched)
        self.listen(DiagnosticArray, "/diagnostics")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            if process.popen.poll() is None:
                os.killpg(process.popen.pid, signal.SIGINT)
                process.popen.wait(PATIENCE_S)
            print(process.log)
        self.ros.destroy_node()
        rclpy.shutdown(context=self._context)

    def run(self, *command, hide=()):
        """Start a process for which these packages are not installed."""
        shadow = self._folder / f"hidden{len(self._processes)}"
        shadow.mkdir()
        for name in (*hide, *self.hidden):
            (shadow / f"{name}.py").write_text("raise ModuleNotFoundError(name=__name__)")
        environment = {
            **os.environ,
            "PYTHONPATH": f"{shadow}{os.pathsep}{os.environ.get('PYTHONPATH', '')}",
        }
        self._processes.append(
            Process(list(map(str, command)), shadow.with_suffix(".log"), environment)
        )
        return self._processes[-1]

    def spawn(self, *arguments, hide=(), output=OBJECTS, prelude="", **parameters):
        """Start the node, after some Python of the test's. A parameter of None is left out."""
        defaults = {
            "model": self._probe,
            "message_package": "autoware_perception_msgs",
            "input_reliability": "reliable",
            "auto_setup": "false",  # as under Autoware's launch file
        }
        words = [
            w
            for k, v in {**defaults, **parameters}.items()
            if v is not None
            for w in ("-p", f"{k}:={v}")
        ]
        remaps = "-r", f"~/input/pointcloud:={CLOUDS}", "-r", f"~/output/objects:={output}"
        return self.run(
            sys.executable,
            "-c",
            f"{prelude}\nfrom transfusion_py.cli.node import main\nmain()",
            "--ros-args",
            *remaps,
            *words,
            *arguments,
            hide=hide,
        )

    def start(self, *arguments, objects=DetectedObjects, **options):
        """Start the node, and wait until it and this one know each other."""
        node = self.spawn(*arguments, **options)
        self.connect(node, objects)
        return node

    def connect(self, process, objects=DetectedObjects):
        if objects:
            self.listen(objects, OBJECTS)
        self.until(lambda: "Ready" in process.log or process.popen.poll() is not None)
        assert "Ready" in process.log, process.log
        self.until(lambda: self.heard["/diagnostics"] and self.ros.count_subscribers(CLOUDS))
        self.pass_time(0.4)

    def listen(self, kind, topic):
        return self.ros.create_subscription(kind, topic, self.heard[topic].append, 200)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            assert time.monotonic() < deadline, "waited in vain"
            self._executor.spin_once(timeout_sec=0.01)
        return result

    def take_messages(self, seconds=0):
        self._executor.spin_once(timeout_sec=seconds)

    def pass_time(self, seconds):
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end)

    def send(self, i, data=None, pose=True):
        if pose:
            self.tf.publish(cdr.encode_transforms([bags.ego(stamp(i))]))
        self.clouds.publish(cloud_bytes(stamp(i)) if data is None else data)

    def ask(self, i, data=None, pose=True):
        """Send frame i, and wait for its objects."""
        self.heard[OBJECTS].clear()
        self.send(i, data, pose)
        return self.answer(i)

    def answer(self, i):
        return self.until(
            lambda: [
                m for m in self.heard[OBJECTS] if transforms.stamp_ns(m.header.stamp) == stamp(i)
            ]
        )[0]

    def status(self, task="detector_status", level=None, **values):
        """Wait for a new status of this level and these values."""
        self.heard["/diagnostics"].clear()

        def fitting():
            for status in (s for message in self.heard["/diagnostics"] for s in message.status):
                found = {pair.key: pair.value for pair in status.values}
                fits = level in (None, status.level[0]) and all(
                    found.get(k) == str(v) for k, v in values.items()
                )
                if fits and status.name == f"lidar_transfusion: {task}":
                    return status, found
            return None

        return self.until(fitting)

    def call(self, kind, service, node="/lidar_transfusion", **request):
        client = self.ros.create_client(kind, f"{node}/{service}")
        self.until(client.service_is_ready)
        future = client.call_async(kind.Request(**request))
        self.until(future.done)
        return future.result()
