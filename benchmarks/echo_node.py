"""A baseline for the node's round trip: a node that answers each cloud with an empty list."""

import contextlib
from typing import Any

import rclpy
from autoware_perception_msgs.msg import DetectedObjects
from rclpy.executors import ExternalShutdownException
from sensor_msgs.msg import PointCloud2

from transfusion_py.offline.recordings.results import CLOUD_TOPIC


def main() -> None:
    rclpy.init()
    node = rclpy.create_node("echo")
    publisher = node.create_publisher(DetectedObjects, "/objects", 1)

    def answer(cloud: Any) -> None:
        publisher.publish(DetectedObjects(header=cloud.header))

    node.create_subscription(PointCloud2, CLOUD_TOPIC, answer, 5)
    with contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)


if __name__ == "__main__":
    main()
