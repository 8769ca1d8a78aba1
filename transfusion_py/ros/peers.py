"""Finds mismatches with other nodes in message type, QoS or clock, which ROS does not report."""

from collections.abc import Iterator, Mapping

from rclpy.node import Node
from rclpy.qos import ReliabilityPolicy

from transfusion_py.config import Config
from transfusion_py.messages.cdr import CLOUD_TYPE
from transfusion_py.sensor.pose_series import explain_clock_gap, name_time_scale


def check_publishers(node: Node, topics: list[str], config: Config) -> Iterator[str]:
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


def check_subscribers(node: Node, output_types: Mapping[str, str]) -> Iterator[str]:
    """Yield a message for each subscriber that expects another type. `output_types` is by topic."""
    for topic, message_type in output_types.items():
        for peer in node.get_subscriptions_info_by_topic(topic):
            if peer.topic_type != message_type:
                yield (
                    f"{peer.node_name} subscribes to {topic} as {peer.topic_type}, and gets "
                    f"nothing, because the type is {message_type}. Set message_package."
                )


def check_cloud_age(age_s: float | None) -> Iterator[str]:
    """Yield a message if the clouds' age equals the offset of TAI or GPS time from UTC.

    Other ages say nothing, since a bag may be played at any time.
    """
    if age_s is not None and name_time_scale(age_s):
        side = "behind" if age_s > 0 else "ahead of"
        yield (
            f"The clouds' stamps are {abs(age_s):.0f} s {side} the node's clock."
            f"{explain_clock_gap(age_s)}"
        )
