"""The node `lidar_transfusion`.

The executor's thread takes clouds, tf and parameters, and never waits. A second thread detects.
"""

import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic

import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import PointCloud2

from transfusion_py.config.files import NODE_NAME
from transfusion_py.detector import Detector, needs_tf, resolve
from transfusion_py.errors import CloudError, FrameError
from transfusion_py.geometry.pose_history import PoseHistory
from transfusion_py.messages import cdr
from transfusion_py.preprocess.densify import Stream
from transfusion_py.ros import parameters
from transfusion_py.ros.health import Health, ProcessingTime
from transfusion_py.ros.intake import Arrival, Mailbox, PoseWait
from transfusion_py.ros.logs import RosLogHandler, Throttle
from transfusion_py.ros.publishers import Publishers
from transfusion_py.ros.transforms import Transforms

log = logging.getLogger(__name__)

_SKIP_ADVICE = {
    "no_points": "The cloud has no usable point in range. Check the lidar.",
    "over_capacity": "The cloud alone reaches cloud_capacity. Raise it.",
    "too_few_voxels": "It has fewer pillars than voxels_num allows. Try sampling_mode clean.",
    "too_many_voxels": "It has more pillars than voxels_num allows. Try sampling_mode clean.",
}


class TransfusionNode(Node):
    """PointCloud2 in, DetectedObjects out. No frame ends it, and each is accounted for."""

    def __init__(self) -> None:
        super().__init__(NODE_NAME, automatically_declare_parameters_from_overrides=True)
        package_log = logging.getLogger("transfusion_py")
        package_log.setLevel(logging.INFO)
        package_log.addHandler(RosLogHandler(self.get_logger()))

        model, self.config = resolve(*parameters.take_overrides(self))
        self._output = Publishers(self, self.config)
        self._detector = Detector(model, self.config, reuse_buffers=True)
        parameters.declare(self, self._detector)
        provider = self._detector.network.provider
        self._health = Health(model.name, model.is_builtin, provider)
        self._processing_time = ProcessingTime(self.config)
        self._throttle = Throttle()

        # The C++ node never sees a cloud that it is too slow for.
        self._keeps_all = not self.config.autoware_compat
        self._mailbox = Mailbox(
            self.config.densification_num_past_frames * self._keeps_all, self._skip
        )
        poses = Transforms(self, self._retry_poses) if needs_tf(self.config) else PoseHistory()
        self._pose_wait = PoseWait(self.config, poses.lookup, self._mailbox.put, self._skip)
        self._worker = threading.Thread(target=self._work, name="detect", daemon=True)
        self._worker.start()

        steady = Clock(clock_type=ClockType.STEADY_TIME)  # these go on when simulated time stops
        self._pose_timer = self.create_timer(0.02, self._retry_poses, clock=steady)
        self.create_timer(
            self.config.validation_callback_interval_ms / 1e3, self._diagnose, clock=steady
        )
        self.create_timer(1.0, self._check_peers, clock=steady)
        reliability = ReliabilityPolicy[self.config.input_reliability.upper()]
        qos = QoSProfile(depth=self.config.input_depth, reliability=reliability)
        cdr.prepare_cloud_decoder()
        self._input = self.create_subscription(
            PointCloud2, "~/input/pointcloud", self._on_cloud, qos, raw=True
        )
        log.info(
            "Ready: the model %s on %s, from %s to %s (%s).",
            *(
                model.name,
                provider,
                self._input.topic_name,
                self._output.objects_topic,
                self._output.objects_type,
            ),
        )

    def stop(self) -> None:
        """Let the frame in hand finish."""
        self._mailbox.close()
        self._worker.join()

    def _on_cloud(self, data: bytes) -> None:
        header = cdr.read_header(data)
        self._health.received(header[0] if header else None)
        if header is None:
            self._skip(CloudError.reason, f"A message of {len(data)} bytes has no header.")
        elif not (self._keeps_all or self._output.anyone_listens):
            self._skip("no_subscriber", "")
        else:
            self._pose_wait.add(Arrival(data, *header, monotonic()))
            if len(self._pose_wait) and self._pose_timer.is_canceled():
                self._pose_timer.reset()

    def _retry_poses(self) -> None:
        if len(self._pose_wait):
            self._pose_wait.retry()
        elif not self._pose_timer.is_canceled():
            self._pose_timer.cancel()

    def _work(self) -> None:
        while arrivals := self._mailbox.take():
            *passed_over, newest = arrivals
            for arrival in passed_over:
                with suppress(Exception):  # it is counted already, whatever is wrong with it
                    self._remember(arrival)
            try:
                self._detect(newest)
            except FrameError as error:
                self._skip(error.reason, str(error))
            except Exception:  # even a fault of ours, or a lack of memory, costs one frame only
                self._health.skipped("internal_error")
                self._throttle.warn("internal_error", "Skipping a frame:", with_traceback=True)

    def _remember(self, arrival: Arrival) -> None:
        if stream := _stream(arrival):
            self._detector.preprocess.remember(cdr.read_cloud(arrival.data), stream)

    def _detect(self, arrival: Arrival) -> None:
        started_s = monotonic()
        if self._keeps_all and not self._output.anyone_listens:
            self._remember(arrival)
            self._skip("no_subscriber", "")
            return
        cloud = cdr.read_cloud(arrival.data)
        result = self._detector(
            cloud, stream=_stream(arrival), model_from_cloud=arrival.model_from_cloud
        )
        if result.skipped:
            self._skip(result.skipped, _SKIP_ADVICE[result.skipped])
            return
        self._processing_time.last_ms = self._output.publish(
            result, arrival.stamp_ns, started_s, arrival.waited_ms
        )
        too_few = result.prepared.autoware_would_skip == "too_few_voxels"
        if doubt := self._health.published(result.stats, too_few):
            self._throttle.warn("doubt", doubt)

    def _skip(self, reason: str, words: str) -> None:
        self._health.skipped(reason)
        if words:
            self._throttle.warn(reason, f"Skipping a frame ({reason}). {words}")

    def _diagnose(self) -> None:
        timing = self._processing_time.status(self.get_clock().now().nanoseconds)
        self._output.diagnose(
            {"processing_time_status": timing, "detector_status": self._health.status()}
        )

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


def _stream(arrival: Arrival) -> Stream | None:
    """Without past frames there is no pose, and a cloud may come densified already."""
    if arrival.world_from_cloud is None:
        return None
    return Stream("input", arrival.stamp_ns, arrival.world_from_cloud)


def start(arguments: Sequence[str]) -> TransfusionNode:
    """Set the node up. Signals are the caller's to handle."""
    rclpy.init(args=list(arguments), signal_handler_options=SignalHandlerOptions.NO)
    return TransfusionNode()


def serve(node: TransfusionNode, stopping: threading.Event) -> None:
    """Run the node until the event is set, then take it down."""
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        while not (stopping.is_set() or node.config.build_only):
            executor.spin_once(timeout_sec=0.1)
    finally:
        node.stop()
        executor.shutdown()
        node.destroy_node()
        rclpy.shutdown()
