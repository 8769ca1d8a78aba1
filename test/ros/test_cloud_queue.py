import gc
import weakref

import pytest
from support import bags
from support.clouds import scatter

from transfusion_py import Config
from transfusion_py.geometry.frames import StampedCloud
from transfusion_py.geometry.pose_source import PoseSource
from transfusion_py.geometry.transform_buffer import TransformBuffer
from transfusion_py.ros.cloud_queue import PoseFilter, ReceivedCloud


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
    poses = PoseSource(Config(**parameters))
    queue = PoseFilter(
        poses, tf.lookup, lambda _: outcomes.append("on"), lambda *why: outcomes.append(why)
    )
    points = scatter()
    alive = weakref.ref(points)
    queue.add(ReceivedCloud(StampedCloud(points, bags.START_NS + 1, "base_link"), received_s=-1e9))
    del points
    assert (len(outcomes), alive()) == (1, None)
