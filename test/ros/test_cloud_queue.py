import gc
import weakref

import pytest
from support import bags
from support.clouds import scatter

from transfusion_py import Config
from transfusion_py.ros.cloud_queue import LatestCloudQueue, PoseFilter, ReceivedCloud
from transfusion_py.sensor.frames import StampedCloud
from transfusion_py.sensor.sensor import Sensor
from transfusion_py.sensor.tf import TransformBuffer


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("world", ["map", "odom", None])
@pytest.mark.parametrize("parameters", [{}, {"mount": "auto"}, {"model_frame_id": "roof"}])
def test_a_cloud_that_waited_for_its_pose_is_freed_without_the_garbage_collector(
    no_collector, world, parameters, caplog
):
    """A full collection is rare, so a cloud in a reference cycle makes the node grow."""
    caplog.set_level("ERROR")  # pytest keeps the log's arguments
    tf, outcomes = TransformBuffer(keep_s=10), []
    if world:
        tf.add(bags.ego(bags.START_NS, world))
    sensor = Sensor(Config(**parameters))
    queue = PoseFilter(sensor, lambda _: outcomes.append("on"), lambda *why: outcomes.append(why))
    points = scatter()
    alive = weakref.ref(points)
    queue.add(
        ReceivedCloud(StampedCloud(points, bags.START_NS + 1, "base_link", tf), received_s=-1e9)
    )
    del points
    assert (len(outcomes), alive()) == (1, None)


def test_a_cloud_passed_over_during_the_first_frame_is_counted_without_a_warning():
    skips = []
    queue = LatestCloudQueue(0, lambda reason, message: skips.append((reason, bool(message))))
    for frame in range(3):
        queue.put(f"older {frame}")
        queue.put(f"newer {frame}")
        assert queue.take() == [f"newer {frame}"]
    assert skips == [("overloaded", False), ("overloaded", False), ("overloaded", True)]
