"""Publishes the node's two statuses on /diagnostics, in the form of diagnostic_updater.

They also name mismatches with other nodes in message type, QoS or clock, which ROS does not report.
"""

from collections.abc import Iterator, Mapping

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.clock import Clock
from rclpy.node import Node
from rclpy.qos import ReliabilityPolicy

from transfusion_py.config import Config
from transfusion_py.errors import Throttle
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.messages.cdr import CLOUD_TYPE
from transfusion_py.pipeline import RELATIVE_VELOCITIES, Pipeline
from transfusion_py.ros.health import ERROR, OK, REPEAT_AFTER_S, WARN, Status
from transfusion_py.ros.publishers import Publishers
from transfusion_py.ros.worker import DetectionWorker
from transfusion_py.sensor.mount import format_mount
from transfusion_py.sensor.pose_series import explain_clock_gap, name_time_scale
from transfusion_py.sensor.poses import SINGLE_SWEEPS


class Diagnostics:
    """Publishes the state of the worker, the pipeline and the connections, from the executor."""

    def __init__(
        self,
        node: Node,
        pipeline: Pipeline,
        worker: DetectionWorker,
        publishers: Publishers,
        input_topics: list[str],
        clock: Clock,
    ) -> None:
        self._node, self._pipeline, self._worker = node, pipeline, worker
        self._input_topics, self._output_types = input_topics, publishers.output_types
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 1)
        self._throttle = Throttle(REPEAT_AFTER_S)
        self._cloud_age_s: float | None = None
        self._peer_warnings: list[str] = []
        interval_s = pipeline.config.validation_callback_interval_ms / 1e3
        node.create_timer(interval_s, self._publish, clock=clock)
        node.create_timer(1.0, self._check_peers, clock=clock)

    def add_stamp(self, stamp_ns: int) -> None:
        """Note the stamp of a cloud that has just arrived."""
        self._cloud_age_s = (self._node.get_clock().now().nanoseconds - stamp_ns) / NS_PER_S

    def _check_peers(self) -> None:
        found = {
            "publishers": _check_publishers(self._node, self._input_topics, self._pipeline.config),
            "subscribers": _check_subscribers(self._node, self._output_types),
            "clocks": _check_cloud_age(self._cloud_age_s),
        }
        self._peer_warnings = []
        for kind, texts in found.items():
            if text := " ".join(texts):
                self._peer_warnings.append(text)
                self._throttle.warn(kind, text)

    def _publish(self) -> None:
        now, name = self._node.get_clock().now(), self._node.get_name()
        timing = self._worker.processing_time.get_status(now.nanoseconds)
        if stall := self._worker.health.describe_stall():
            timing = timing._replace(level=ERROR, message=stall)
        statuses = {"processing_time_status": timing, "detector_status": self._describe_detector()}
        message = DiagnosticArray()
        message.header.stamp = now.to_msg()
        message.status = [
            DiagnosticStatus(
                level=bytes([status.level]),
                name=f"{name}: {task}",
                message=status.message,
                hardware_id=name,
                values=[KeyValue(key=key, value=value) for key, value in status.values.items()],
            )
            for task, status in statuses.items()
        ]
        self._publisher.publish(message)

    def _describe_detector(self) -> Status:
        """Return the detector's health, with the model, provider and mount that are in use."""
        pipeline, detector = self._pipeline, self._pipeline.detector
        level, message, counts = self._worker.health.get_status()
        sentences = [*self._peer_warnings, *pipeline.sensor.monitor.warnings.values()]
        if sentences and level == OK:
            level = WARN
        else:
            sentences.append(message)
        values = {"model": detector.model.name, "provider": detector.network.provider}
        values["threads"] = str(detector.network.session.threads)
        if summary := pipeline.sensor.setup.summary:
            values["setup"] = summary
        if pipeline.mount:
            values["mount"] = format_mount(pipeline.mount)
        if pipeline.sensor.poses.uses_single_sweeps:
            sentences.append(SINGLE_SWEEPS)
        if pipeline.velocity_relative_to:
            values["velocity_relative_to"] = pipeline.velocity_relative_to
        if pipeline.velocity_relative_to == "sensor":
            sentences.append(RELATIVE_VELOCITIES)
        if detector.model.is_builtin:
            sentences.append("The built-in model is running, which is not for driving.")
        return Status(level, " ".join(sentences), values | counts)


def _check_publishers(node: Node, topics: list[str], config: Config) -> Iterator[str]:
    """Yield a message for each publisher whose clouds cannot reach the node."""
    found = ((topic, peer) for topic in topics for peer in node.get_publishers_info_by_topic(topic))
    for topic, peer in found:
        if peer.topic_type != CLOUD_TYPE:
            is_livox = "livox" in peer.topic_type
            advice = "Set its xfer_format to 0" if is_livox else "Name another topic, or convert it"
            yield (
                f"{peer.node_name} publishes {topic} as {peer.topic_type}, but this node takes "
                f"{CLOUD_TYPE}. {advice}."
            )
        elif (
            peer.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT
            and config.input_reliability == "reliable"
        ):
            yield (
                f"{peer.node_name} publishes clouds with the reliability BEST_EFFORT, which a "
                "reliable subscription cannot take. Set input_reliability to best_effort."
            )


def _check_subscribers(node: Node, output_types: Mapping[str, str]) -> Iterator[str]:
    """Yield a message for each subscriber that expects another type. `output_types` is by topic."""
    for topic, message_type in output_types.items():
        for peer in node.get_subscriptions_info_by_topic(topic):
            if peer.topic_type != message_type:
                yield (
                    f"{peer.node_name} subscribes to {topic} as {peer.topic_type}, and gets "
                    f"nothing, because the type is {message_type}. Set message_package."
                )


def _check_cloud_age(age_s: float | None) -> Iterator[str]:
    """Yield a message if the clouds' age equals the offset of TAI or GPS time from UTC.

    Other ages say nothing, since a bag may be played at any time.
    """
    if age_s is not None and name_time_scale(age_s):
        side = "behind" if age_s > 0 else "ahead of"
        yield (
            f"The clouds' stamps are {abs(age_s):.0f} s {side} the node's clock."
            f"{explain_clock_gap(age_s)}"
        )
