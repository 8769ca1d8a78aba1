"""The node over real DDS, when its surroundings or its own thread go wrong."""

import signal
import time

import pytest
import yaml

pytest.importorskip("rclpy")

from rcl_interfaces import srv
from rclpy.parameter import parameter_value_to_python
from support import bags
from support.clouds import cloud_bytes
from support.live import stamp

from transfusion_py import Config
from transfusion_py.geometry.transforms import StampedTransform
from transfusion_py.messages import cdr

ERROR = 2


@pytest.mark.usefixtures("either_tf")
def test_an_unrelated_frame_that_goes_back_in_time_costs_no_cloud(bench):
    bench.start()
    for i in range(10):
        bench.tf.publish(
            cdr.encode_transforms([bags.ego(stamp(i - 0.2)), bags.ego(stamp(i + 0.2))])
        )
        for at in (i, i - 5):
            bench.tf.publish(
                cdr.encode_transforms(
                    [StampedTransform("camera", "marker", stamp(at), (0, 0, 1, 0, 0, 0, 1))]
                )
            )
        bench.pass_time(0.05)
        bench.ask(i, pose=False)
    bench.status(frames_published=10, frames_skipped=0)


def test_one_answer_in_ten_is_an_error(bench):
    bench.start()
    for i in range(61):
        bench.send(i, None if i % 10 == 0 else cloud_bytes(stamp(i))[:500])
        bench.pass_time(0.1)
    status, _ = bench.status(frames_published=7)
    assert (status.level[0], "of the recent frames are skipped" in status.message) == (ERROR, True)


FAULTY = """
import sys, time
from transfusion_py.network.network import Network
run, calls = Network.__call__, []
def faulty(*arguments):
    calls.append(0)
    return run(*arguments) if len(calls) == 1 else {}
Network.__call__ = faulty
"""


@pytest.mark.parametrize(
    ("fault", "words"),
    [("time.sleep(999)", "has not answered"), ("sys.exit()", "thread has ended")],
)
def test_a_detector_that_hangs_or_dies_is_an_error_and_the_node_still_ends(bench, fault, words):
    node = bench.start(prelude=FAULTY.format(fault))
    bench.ask(0)
    answered, sent = time.monotonic(), 0
    while time.monotonic() < answered + 4:
        bench.send(sent := sent + 1)
        bench.pass_time(0.1)
    for task in ("detector_status", "processing_time_status"):
        status, _ = bench.status(task)
        assert (status.level[0], words in status.message) == (ERROR, True)
    node.popen.send_signal(signal.SIGTERM)
    assert node.popen.wait(20) == 0


def test_it_starts_from_a_dump_of_its_own_parameters(bench, tmp_path):
    node, names = bench.start(score_threshold=0.3), ["model", *Config.names()]

    def dump():
        values = bench.call(srv.GetParameters, "get_parameters", names=names).values
        return dict(zip(names, map(parameter_value_to_python, values), strict=True))

    first = dump()
    assert first["mount"] == []
    node.end()
    (tmp_path / "dump.yaml").write_text(
        yaml.safe_dump({"/lidar_transfusion": {"ros__parameters": first}})
    )
    bench.start("--params-file", tmp_path / "dump.yaml", model=None)
    assert dump() == first


def test_an_installed_type_that_differs_is_refused(bench):
    swap = "import autoware_perception_msgs.msg as m\nm.DetectedObjects = m.TrackedObjects"
    node = bench.spawn(prelude=swap)
    assert node.popen.wait(90) == 2
    assert "differs from the definition that this node writes" in node.log
