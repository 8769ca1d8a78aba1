"""The node `lidar_transfusion`.

The executor's thread takes clouds, tf and parameters, and never waits. A second thread detects.
"""

import logging
import threading
from collections.abc import Sequence
from time import monotonic

import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import PointCloud2

from transfusion_py.config.files import NODE_NAME
from transfusion_py.detector import Detector
from transfusion_py.errors import CloudError
from transfusion_py.geometry.frames import StampedCloud
from transfusion_py.geometry.mount import format_mount
from transfusion_py.geometry.pose_source import SINGLE_SWEEPS
from transfusion_py.geometry.transform_buffer import PoseLookup, TransformBuffer
from transfusion_py.messages import cdr
from transfusion_py.network.models import resolve_model
from transfusion_py.pipeline import RELATIVE_VELOCITIES, Pipeline
from transfusion_py.ros import node_parameters
from transfusion_py.ros.cloud_queue import PoseFilter, ReceivedCloud
from transfusion_py.ros.health import ERROR, OK, WARN, Status
from transfusion_py.ros.logs import RosLogHandler, Throttle
from transfusion_py.ros.mount_broadcast import MountBroadcaster
from transfusion_py.ros.publishers import Publishers
from transfusion_py.ros.tf_listener import TfListener
from transfusion_py.ros.worker import DetectionWorker

log = logging.getLogger(__name__)


class TransfusionNode(Node):
    """PointCloud2 in, objects out."""

    def __init__(self) -> None:
        super().__init__(NODE_NAME)
        package_log = logging.getLogger("transfusion_py")
        package_log.setLevel(logging.INFO)
        package_log.addHandler(RosLogHandler(self.get_logger()))

        model, self.config = resolve_model(None, node_parameters.overrides(self))
        self._output = Publishers(self, self.config)
        detector = Detector(model, self.config, reuse_buffers=True)
        self._pipeline = Pipeline(detector)
        node_parameters.declare(self, detector)
        self._throttle = Throttle()

        self.worker = DetectionWorker(self._pipeline, self._output)
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # these go on when simulated time stops
        lookup = self._listen_to_tf(steady)
        self._pose_filter = PoseFilter(
            self._pipeline.poses, lookup, self.worker.queue.put, self.worker.skip
        )
        self._pose_timer = self.create_timer(0.02, self._retry_poses, clock=steady)
        diagnosis_s = self.config.validation_callback_interval_ms / 1e3
        self.create_timer(diagnosis_s, self._diagnose, clock=steady)
        self.create_timer(1.0, self._check_peers, clock=steady)
        reliability = ReliabilityPolicy[self.config.input_reliability.upper()]
        qos = QoSProfile(depth=self.config.input_depth, reliability=reliability)
        cdr.prepare_cloud_decoder()
        self._input = self.create_subscription(
            PointCloud2, "~/input/pointcloud", self._on_cloud, qos, raw=True
        )
        log.info(
            "Ready: the model %s on %s, from %s to %s (%s).",
            model.name,
            detector.network.provider,
            self._input.topic_name,
            self._output.objects_topic,
            self._output.objects_type,
        )

    def _listen_to_tf(self, clock: Clock) -> PoseLookup:
        """Subscribe to tf if the parameters need it, and return the way to look transforms up."""
        broadcasts_mount = self.config.mount and self.config.model_frame_id
        if not (self._pipeline.poses.uses_tf or broadcasts_mount):
            return TransformBuffer().lookup
        tf = TfListener(self, self._retry_poses)
        if broadcasts_mount:
            broadcaster = MountBroadcaster(self, self.config, tf)
            self.create_timer(
                0.2, lambda: broadcaster.update(self.worker.sensor_mount), clock=clock
            )
        return tf.lookup

    def _on_cloud(self, data: bytes) -> None:
        header = cdr.read_header(data)
        self.worker.health.received(header[0] if header else None)
        if header is None:
            self.worker.skip(CloudError.reason, f"A message of {len(data)} bytes has no header.")
        elif self.config.autoware_compat and not self._output.anyone_listens:
            self.worker.skip("no_subscriber")
        else:
            self._add_cloud(data, *header)

    def _add_cloud(self, data: bytes, stamp_ns: int, frame_id: str) -> None:
        received_s = monotonic()
        try:
            self._pipeline.monitor.check_header(stamp_ns, frame_id)
            cloud = StampedCloud(cdr.read_cloud(data), stamp_ns, frame_id)
        except CloudError as error:
            self.worker.skip(error.reason, str(error))
            return
        self._pose_filter.add(ReceivedCloud(cloud, received_s))
        if len(self._pose_filter) and self._pose_timer.is_canceled():
            self._pose_timer.reset()

    def _retry_poses(self) -> None:
        if len(self._pose_filter):
            self._pose_filter.retry()
        elif not self._pose_timer.is_canceled():
            self._pose_timer.cancel()

    def _diagnose(self) -> None:
        timing = self.worker.processing_time.status(self.get_clock().now().nanoseconds)
        if stall := self.worker.health.stall():
            timing = timing._replace(level=ERROR, message=stall)
        self._output.diagnose({"processing_time_status": timing, "detector_status": self._status()})

    def _status(self) -> Status:
        """The detector's health, with what a reader must know about how it is set up."""
        pipeline, detector = self._pipeline, self._pipeline.detector
        level, message, counts = self.worker.health.status()
        if warnings := list(pipeline.monitor.warnings.values()):
            message = " ".join(warnings if level == OK else [*warnings, message])
            level = max(level, WARN)
        facts = {"model": detector.model.name, "provider": detector.network.provider}
        if pipeline.mount:
            facts["mount"] = format_mount(pipeline.mount)
        if pipeline.poses.uses_single_sweeps:
            message += f" {SINGLE_SWEEPS}"
        if pipeline.velocity_relative_to:
            facts["velocity_relative_to"] = pipeline.velocity_relative_to
        if pipeline.velocity_relative_to == "sensor":
            message += f" {RELATIVE_VELOCITIES}"
        if detector.model.is_builtin:
            message += " The built-in model is running, which is not for driving."
        return Status(level, message, facts | counts)

    def _check_peers(self) -> None:
        """Name the two mismatches that DDS answers with silence."""
        for peer in self.get_subscriptions_info_by_topic(self._output.objects_topic):
            if peer.topic_type != self._output.objects_type:
                self._throttle.warn(
                    "type",
                    f"{peer.node_name} subscribes to {self._output.objects_topic} as {peer.topic_type}, "
                    f"and gets nothing: it is {self._output.objects_type}. Set message_package.",
                )
        for peer in self.get_publishers_info_by_topic(self._input.topic_name):
            best_effort = peer.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT
            if best_effort and self.config.input_reliability == "reliable":
                self._throttle.warn(
                    "qos",
                    f"{peer.node_name} publishes clouds with the reliability BEST_EFFORT, which a "
                    "reliable subscription cannot take. Set input_reliability to best_effort.",
                )


def start(arguments: Sequence[str]) -> TransfusionNode:
    """Set the node up. Signals are the caller's to handle."""
    rclpy.init(args=list(arguments), signal_handler_options=SignalHandlerOptions.NO)
    return TransfusionNode()


def serve(node: TransfusionNode, stopping: threading.Event) -> bool:
    """Run the node until the event is set, then take it down.

    Return False if the network is still running, in which case Python cannot end in order.
    """
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        while not (stopping.is_set() or node.config.build_only):
            executor.spin_once(timeout_sec=0.1)
    finally:
        has_stopped = node.worker.stop()
    if not has_stopped:
        log.warning("The frame in hand does not finish, so the node ends without it.")
        return False
    executor.shutdown()
    node.destroy_node()
    rclpy.shutdown()
    return True
