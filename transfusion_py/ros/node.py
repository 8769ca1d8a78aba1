"""The node `lidar_transfusion`.

It has two threads. The executor receives clouds, tf and parameter changes, and never blocks. The
worker runs the pipeline on the newest cloud, and publishes the result.
"""

import difflib
import logging
import threading
from collections.abc import Sequence
from functools import partial
from time import monotonic, monotonic_ns
from typing import Any

import rclpy
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import PointCloud2

from transfusion_py.config import Config
from transfusion_py.config.files import MODEL, NODE_NAME, parse_value, takes_text
from transfusion_py.config.parameters import is_tunable
from transfusion_py.detector import Detector
from transfusion_py.errors import CloudError, ConfigError
from transfusion_py.messages import cdr
from transfusion_py.network.models import resolve_model
from transfusion_py.pipeline import Pipeline
from transfusion_py.ros.cloud_queue import PoseFilter, ReceivedCloud
from transfusion_py.ros.diagnostics import Diagnostics
from transfusion_py.ros.mount_broadcast import MountBroadcaster
from transfusion_py.ros.publishers import Publishers
from transfusion_py.ros.tf_listener import TfListener
from transfusion_py.ros.worker import DetectionWorker
from transfusion_py.sensor.frames import StampedCloud
from transfusion_py.sensor.merging import MergedFrame, Merger, join_clouds

log = logging.getLogger(__name__)


_MODEL_DESCRIPTION = "autoware, builtin, a folder or an .onnx file. auto: Autoware's if on disk."


class _RosLogHandler(logging.Handler):
    """Hands Python's log records to an rclpy logger."""

    def __init__(self, logger: Any) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy allows only one severity per line of source code, so each has its own call.
        if record.levelno >= logging.ERROR:
            self._logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(self.format(record))


class TransfusionNode(Node):
    """The ROS node: subscribes to PointCloud2, and publishes the road users in each cloud."""

    def __init__(self) -> None:
        super().__init__(NODE_NAME)
        package_log = logging.getLogger("transfusion_py")
        package_log.setLevel(logging.INFO)
        package_log.addHandler(_RosLogHandler(self.get_logger()))

        model, self.config = resolve_model(None, _read_parameters(self))
        self._output = Publishers(self, self.config)
        detector = Detector(model, self.config, reuse_buffers=True)
        self._pipeline = Pipeline(detector)
        _declare_parameters(self, detector)

        self.worker = DetectionWorker(self._pipeline, self._output)
        # Timers on the steady clock keep running when simulated time stops.
        steady = Clock(clock_type=ClockType.STEADY_TIME)
        self._tf = self._listen_to_tf(steady)
        self._pose_filter = PoseFilter(
            self._pipeline.sensor, on_ready=self.worker.queue.put, on_skip=self.worker.skip
        )
        self._pose_timer = self.create_timer(0.01, self._retry_poses, clock=steady)
        reliability = ReliabilityPolicy[self.config.input_reliability.upper()]
        qos = QoSProfile(depth=self.config.input_depth, reliability=reliability)
        cdr.prepare_cloud_decoder()
        topics = [
            self.resolve_topic_name(topic)
            for topic in ("~/input/pointcloud", *self.config.extra_input_topics)
        ]
        topics = list(dict.fromkeys(topics))
        for topic in topics:
            self.create_subscription(
                PointCloud2, topic, partial(self._on_cloud, topic), qos, raw=True
            )
        self._merger = Merger[StampedCloud](topics, splits_and_joins=self.config.sets_itself_up)
        self._diagnostics = Diagnostics(
            self, self._pipeline, self.worker, self._output, topics, steady
        )
        log.info(
            "Ready: the model %s on %s, from %s to %s (%s).",
            model.name,
            detector.network.provider,
            " and ".join(topics),
            self._output.objects_topic,
            self._output.objects_type,
        )

    def _listen_to_tf(self, clock: Clock) -> TfListener | None:
        """Subscribe to tf, if the parameters need it."""
        broadcasts_mount = self.config.mount and self.config.model_frame_id
        if not (self._pipeline.sensor.poses.uses_tf or broadcasts_mount):
            return None
        tf = TfListener(self, self._retry_poses, clock)
        if broadcasts_mount:
            broadcaster = MountBroadcaster(self, self.config, tf)
            self.create_timer(
                0.2, lambda: broadcaster.update(self.worker.sensor_mount), clock=clock
            )
        return tf

    def _on_cloud(self, topic: str, data: bytes) -> None:
        """Hand a serialized cloud to the merger. A single lidar's sweep is a frame at once."""
        header = cdr.read_header(data)
        try:
            if header is None:
                raise CloudError(f"A message of {len(data)} bytes has no header.")
            cloud = StampedCloud(cdr.read_cloud(data), *header, self._tf)
        except CloudError as error:
            self.worker.health.count_received(header[0] if header else None)
            self.worker.skip(error.reason, str(error))
            return
        self._diagnostics.add_stamp(cloud.stamp_ns)
        frames = self._merger.add(topic, cloud, load=lambda: cloud.points, now_ns=monotonic_ns())
        self._add_frames(frames)
        self._update_waiting()

    def _add_frames(self, frames: list[MergedFrame]) -> None:
        """Hand whole frames to the pose filter, which puts them into the worker's queue."""
        for frame in frames:
            received_s = monotonic()
            cloud = join_clouds(frame.frame_id, frame.clouds, frame.absent)
            self.worker.health.count_received(cloud.stamp_ns)
            if self.config.autoware_compat and not self._output.anyone_listens:
                self.worker.skip("no_subscriber")
                continue
            if self._tf:
                self._tf.take_messages()
            self._pose_filter.add(ReceivedCloud(cloud, received_s))

    def _retry_poses(self) -> None:
        """Go on with the frames that have waited for a further lidar, or for a pose."""
        self._add_frames(self._merger.poll(monotonic_ns()))
        self._pose_filter.retry()
        self._update_waiting()

    def _update_waiting(self) -> None:
        """Run the retry timer while a frame waits. If it waits for a pose, react to tf at once."""
        is_waiting = len(self._pose_filter) > 0
        if self._tf:
            self._tf.set_urgent(is_waiting)
        if not (is_waiting or self._merger.is_waiting):
            self._pose_timer.cancel()
        elif self._pose_timer.is_canceled():
            self._pose_timer.reset()


def start(arguments: Sequence[str]) -> TransfusionNode:
    """Initialise ROS and create the node. The caller handles signals."""
    rclpy.init(args=list(arguments), signal_handler_options=SignalHandlerOptions.NO)
    return TransfusionNode()


def serve(node: TransfusionNode, stopping: threading.Event) -> bool:
    """Run the node until the event is set, then take it down.

    Return False if the network is still running. Python cannot shut down cleanly then.
    """
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        while not (stopping.is_set() or node.config.build_only):
            executor.spin_once(timeout_sec=0.1)
    finally:
        has_stopped = node.worker.stop()
    if not has_stopped:
        log.warning("The current frame does not finish, so the node ends without it.")
        return False
    executor.shutdown()
    node.destroy_node()
    rclpy.shutdown()
    return True


def _read_parameters(node: Node) -> dict[str, Any]:
    """Read the parameters that the node was started with.

    They are read where rclpy keeps them: letting it declare them fails on the empty lists that
    `ros2 param dump` writes.
    """
    given = {}
    for name, parameter in node._parameter_overrides.items():
        if name == MODEL or Config.knows(name):
            if parameter.value is not None:
                given[name] = _parse_if_text(name, parameter.value)
        elif near := difflib.get_close_matches(name, Config.names(), n=1, cutoff=0.85):
            # This is not an error, because Autoware passes the vehicle's parameters to every node.
            log.warning(
                "There is no parameter %s, so it is ignored. Did you mean %s?", name, near[0]
            )
    if not given.get(MODEL) and "$(" in str(given.get("onnx_path")):
        raise ConfigError(
            f"Parameter onnx_path is '{given['onnx_path']}': that substitution is unresolved, since "
            "only a launch file expands it. Use transfusion.launch.py, or add -p model:=FOLDER."
        )
    return given


def _parse_if_text(name: str, value: Any) -> Any:
    """Parse a value that a launch file has passed as text, as `-p name:=value` would."""
    if isinstance(value, str) and not takes_text(name):
        return parse_value(name, value)
    return value


def _declare_parameters(node: Node, detector: Detector) -> None:
    """Declare every parameter with the value in use, and let the thresholds be tuned."""
    descriptions = {
        name: Config.model_fields[field].description for name, field in Config.names().items()
    }
    descriptions[MODEL] = _MODEL_DESCRIPTION
    for name, value in {MODEL: detector.model.name, **detector.config.as_dict()}.items():
        tunable = is_tunable(name)
        # Dynamic typing lets `ros2 param set` give 1 for 1.0.
        descriptor = ParameterDescriptor(
            description=descriptions[name], read_only=not tunable, dynamic_typing=tunable
        )
        plain = list(value) if isinstance(value, tuple) else value
        node.declare_parameter(name, plain, descriptor, ignore_override=True)

    def on_set(parameters: list[Any]) -> Any:
        try:
            detector.tune(**{p.name: p.value for p in parameters if is_tunable(p.name)})
        except ConfigError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(on_set)
