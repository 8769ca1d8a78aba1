"""Feeds running detector nodes, ours or the C++ one, one cloud at a time."""

import logging
import os
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import rclpy
from rcl_interfaces.msg import Parameter as ParameterMessage
from rcl_interfaces.srv import GetParameters, ListParameters
from rclpy.exceptions import InvalidTopicNameException
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import PointCloud2

from transfusion_py.config import Config
from transfusion_py.errors import SetupError
from transfusion_py.geometry.transforms import StampedTransform
from transfusion_py.messages import cdr
from transfusion_py.messages.definitions import DEBUG_PACKAGES
from transfusion_py.messages.families import OBJECT_TYPES
from transfusion_py.offline.recordings.source import RecordedCloud
from transfusion_py.ros import installed
from transfusion_py.ros.installed import use_large_cloud_profile
from transfusion_py.ros.publishers import DEBUG_TIMES
from transfusion_py.ros.tf_listener import TF_QOS, TF_STATIC_QOS

log = logging.getLogger(__name__)

_SETTLE_S = 1.0  # we can see a node a moment before it sees us
_DEPTH = 10
_SERVICE_TIMEOUT_S = 5.0
# The cyclic time and the latency are left out: they would only measure the driver's pace and the
# recording's age.
_RECORDED_TIMINGS = [name for name in DEBUG_TIMES if name.startswith("processing_time/")]


class Answer(NamedTuple):
    """A detector node's serialized output message for one cloud, and the round-trip time."""

    data: bytes
    round_trip_ms: float


class Driver:
    """The ROS node of `transfusion drive`. It sends tf and clouds, and waits for the detections."""

    def __init__(self, input_topics: Sequence[str], extra_topics: Sequence[str] = ()) -> None:
        self._node = rclpy.create_node(
            f"transfusion_drive_{os.getpid()}", start_parameter_services=False
        )
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self._node)
        self._clouds = [
            self._node.create_publisher(PointCloud2, topic, _DEPTH) for topic in input_topics
        ]
        self._extras = {
            topic: self._node.create_publisher(PointCloud2, topic, _DEPTH) for topic in extra_topics
        }
        kind = installed.require_message_class("tf2_msgs", "TFMessage")
        self._tf = self._node.create_publisher(kind, cdr.TF_TOPIC, TF_QOS)
        self._tf_static = self._node.create_publisher(kind, cdr.TF_STATIC_TOPIC, TF_STATIC_QOS)
        self._sent_transforms: set[StampedTransform] = set()
        self._awaited_ns, self._sent_s = set[int](), 0.0
        self._answers: dict[str, Answer] = {}
        self.types: dict[str, str] = {}  # the message type of each output topic

    def connect(
        self, topics: Sequence[str], wait_s: float, on_time: Callable[[str, str, float], None]
    ) -> None:
        """Wait until the nodes are there. `on_time` gets their timings: output topic, name, ms."""
        deadline = monotonic() + wait_s
        for topic in topics:
            self._wait_for(
                partial(self._find_publishers, topic),
                deadline,
                f"publishes objects on {topic}",
                "--output-topic",
            )
            publisher = self._find_publishers(topic)[0]
            self.types[topic] = publisher.topic_type
            package, _, name = publisher.topic_type.split("/")
            kind = installed.require_message_class(package, name)
            self._node.create_subscription(
                kind, topic, partial(self._on_objects, topic), _DEPTH, raw=True
            )
        for clouds in self._clouds:
            self._wait_for(
                clouds.get_subscription_count,
                deadline,
                f"subscribes to {clouds.topic_name}",
                "--input-topic",
            )
        for topic, clouds in self._extras.items():
            cure = "its parameter extra_input_topics"
            self._wait_for(clouds.get_subscription_count, deadline, f"subscribes to {topic}", cure)
        self.idle(_SETTLE_S / 2)  # wait until the nodes' names are discovered
        for topic in topics:
            self._subscribe_to_timings(topic, on_time)
        self.idle(_SETTLE_S / 2)

    def fetch_parameters(self, topic: str) -> dict[str, Any]:
        """Ask the node that publishes on `topic` for the parameters that `Config` knows.

        Warn if the node does not report `point_cloud_range`. Without it, `evaluate` would score a
        different region than it does for `detect`.
        """
        parameters = {}
        for node in self._find_publishers(topic)[:1]:
            prefix = f"{node.node_namespace.rstrip('/')}/{node.node_name}"
            listed = self._call(ListParameters, f"{prefix}/list_parameters")
            names = (
                [name for name in listed.result.names if name in Config.names()] if listed else []
            )
            answer = names and self._call(GetParameters, f"{prefix}/get_parameters", names=names)
            for name, stored in zip(names, answer.values if answer else (), strict=False):
                value = Parameter.from_parameter_msg(
                    ParameterMessage(name=name, value=stored)
                ).value
                if value is not None:
                    parameters[name] = list(value) if isinstance(value, array) else value
        if "point_cloud_range" in parameters:
            return parameters
        log.warning(
            "The node that publishes %s did not tell its point_cloud_range, so `evaluate` will also count "
            "ground truth beyond its grid as missed. Give `evaluate` a --max-range.",
            topic,
        )
        return {}

    def _call(self, service: Any, name: str, **request: Any) -> Any:
        """Call a service and return its response, or None if none comes in time."""
        client, deadline = self._node.create_client(service, name), monotonic() + _SERVICE_TIMEOUT_S
        if not self._spin_until(client.service_is_ready, deadline):
            return None
        # The first response is lost if the node has not yet discovered this client.
        while monotonic() < deadline:
            future = client.call_async(service.Request(**request))
            if self._spin_until(future.done, min(monotonic() + _SERVICE_TIMEOUT_S / 2, deadline)):
                return future.result()
        return None

    def send_poses(self, samples: Sequence[StampedTransform]) -> None:
        """Publish a cloud's transforms, except those that were sent for the cloud before."""
        new = [sample for sample in samples if sample not in self._sent_transforms]
        self._sent_transforms = set(samples)
        for publisher, static in ((self._tf_static, True), (self._tf, False)):
            if part := [sample for sample in new if sample.static == static]:
                publisher.publish(cdr.encode_transforms(part))

    def ask(
        self, clouds: Sequence[RecordedCloud], timeout_s: float, resends: int
    ) -> dict[str, Answer]:
        """Send a frame's clouds. Return the answers to it that came in time, by output topic."""
        self._awaited_ns, self._answers = {cloud.stamp_ns for cloud in clouds}, {}
        messages = [(self._extras.get(cloud.topic or ""), cloud.as_cdr()) for cloud in clouds]
        for _ in range(1 + resends):
            self._sent_s = monotonic()
            for extra, data in messages:
                for publisher in [extra] if extra else self._clouds:
                    publisher.publish(data)
            if self._spin_until(
                lambda: len(self._answers) == len(self.types), self._sent_s + timeout_s
            ):
                break
        return dict(self._answers)

    def idle(self, seconds: float) -> None:
        """Receive messages for this many seconds."""
        self._spin_until(lambda: False, monotonic() + seconds)

    def _find_publishers(self, topic: str) -> list[Any]:
        return [
            p
            for p in self._node.get_publishers_info_by_topic(topic)
            if p.topic_type in OBJECT_TYPES
        ]

    def _wait_for(
        self, condition: Callable[[], Any], deadline: float, what: str, option: str
    ) -> None:
        if not self._spin_until(condition, deadline):
            seen = [
                name
                for name, types in self._node.get_topic_names_and_types()
                if {*types} & {*OBJECT_TYPES, cdr.CLOUD_TYPE}
            ]
            raise SetupError(
                f"No node {what}. Start the detector with the same ROS_DOMAIN_ID, or name its topic "
                f"with {option} (topics of clouds and objects: {', '.join(seen)})."
            )

    def _subscribe_to_timings(self, topic: str, on_time: Callable[[str, str, float], None]) -> None:
        """Subscribe to the node's timings, even unlisted ones: the C++ node creates them late."""
        listed = dict(self._node.get_topic_names_and_types())
        for node in self._find_publishers(topic)[:1]:
            for name in _RECORDED_TIMINGS:
                debug = f"{node.node_namespace.rstrip('/')}/{node.node_name}/debug/{name}"
                packages = [kind.split("/")[0] for kind in listed.get(debug, [])] or DEBUG_PACKAGES
                if kind := installed.find_message_class(packages, "Float64Stamped"):
                    take = partial(on_time, topic, name.rpartition("/")[2])
                    self._node.create_subscription(kind, debug, _make_float_callback(take), _DEPTH)

    def _on_objects(self, topic: str, data: bytes) -> None:
        if (header := cdr.read_header(data)) and header[0] in self._awaited_ns:
            self._answers.setdefault(topic, Answer(data, 1e3 * (monotonic() - self._sent_s)))

    def _spin_until(self, condition: Callable[[], Any], deadline: float) -> bool:
        while not condition():
            if (left := deadline - monotonic()) <= 0:
                return False
            self._executor.spin_once(timeout_sec=min(left, 0.05))
        return True


def _make_float_callback(take: Callable[[float], None]) -> Callable[[Any], None]:
    return lambda message: take(message.data)


@contextmanager
def open_driver(input_topics: Sequence[str], extra_topics: Sequence[str] = ()) -> Iterator[Driver]:
    """Initialise ROS and yield a driver. ROS is shut down when the block ends."""
    use_large_cloud_profile()
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        yield Driver(input_topics, extra_topics)
    except InvalidTopicNameException as error:
        raise SetupError(" ".join(str(error).replace("^", "").split())) from error
    finally:
        rclpy.shutdown()
