"""Several lidars, and parts of a turn. test/ros has the node's side."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.spatial import cKDTree
from support import bags
from support.clouds import cloud_bytes
from support.rides import STREET, link, measure_street, ride_pose
from support.rooms import level_drive, sector

from transfusion_py import Config
from transfusion_py.geometry.transforms import StampedTransform, apply, from_euler
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.replay.loop import Replay
from transfusion_py.offline.replay.options import TimeWindow
from transfusion_py.sensor.frames import StampedCloud
from transfusion_py.sensor.merging import Merger, join_clouds
from transfusion_py.sensor.sensor import Sensor
from transfusion_py.sensor.tf import TransformBuffer

MS = bags.MS


class Cloud(NamedTuple):
    stamp_ns: int
    frame_id: str


def merge(arrivals, topics=("/a", "/b")):
    """Feed clouds of (arrival, stamp, name), in ms. Give each frame's time, clouds and absent lidars."""
    merger, frames = Merger(topics, splits_and_joins=True), []
    for now in range(max(arrivals)[0] + 200):
        ready = merger.poll(now * MS)
        for _, stamp, name in (one for one in arrivals if one[0] == now):
            topic = f"/{name}" if len(topics) > 1 else topics[0]
            ready += merger.add(topic, Cloud(stamp * MS, name), lambda: np.empty((0, 3)), now * MS)
        for frame in ready:
            names = [f"{cloud.frame_id}{cloud.stamp_ns // MS}" for cloud in frame.clouds]
            frames.append((now, " ".join(names), frame.absent))
    return frames


def sweeps(name, numbers, phase=0, delay=0):
    return [(100 * i + phase + delay, 100 * i + phase, name) for i in numbers]


def test_one_lidar_never_waits_whatever_its_stamps_or_its_name():
    arrivals = [(0, 0, "a"), (100, 9000, "a"), (900, 200, "a"), (1000, 300, "c"), (1100, 400, "c")]
    assert [frame[0] for frame in merge(arrivals, ["/a"])] == [at for at, _, _ in arrivals]


@pytest.mark.parametrize(("phase", "nearest"), [(30, 30), (70, -30), (49, 49)])
def test_a_frame_takes_the_nearest_sweep_as_soon_as_it_is_there(phase, nearest):
    frames = merge(sweeps("a", range(1, 6)) + sweeps("b", range(6), phase))
    expected = [(at + max(nearest, 0), f"a{at} b{at + nearest}", ()) for at in (200, 300, 400, 500)]
    assert [frame for frame in frames if 200 <= frame[0] < 560] == expected


def test_a_late_lidar_is_waited_for_half_a_period_and_named():
    frames = merge(sweeps("a", range(6)) + sweeps("b", range(6), delay=80))
    assert frames[4] == (450, "a400 b300", ("'b' on /b",))


@pytest.mark.parametrize(("silent", "other"), ["ab", "ba"])
def test_a_silent_lidar_stalls_nothing_and_may_come_back(silent, other):
    frames = merge(sweeps(silent, [0, 1, 2, 8, 9], 5) + sweeps(other, range(10), 5, 1))
    assert [(at // 100, at % 100 <= 56) for at, _, _ in frames] == [(i, True) for i in range(10)]
    assert frames[7][1:] == (f"{other}705", (f"'{silent}' on /{silent}",))
    assert frames[9][1:] == ("a905 b905", ())


def test_a_slow_playback_still_gives_whole_frames():
    arrivals = [
        (400 * i + at, 100 * i, n) for i in range(4) for at, n in enumerate("ab" if i % 2 else "ba")
    ]
    assert [frame[1] for frame in merge(arrivals)] == [f"a{at} b{at}" for at in (0, 100, 200, 300)]


def replay(path, messages, **parameters):
    config = Config(densification_num_past_frames=0, **parameters)
    with open_source([bags.write(path, sorted(messages, key=lambda m: m[2]))]) as source:
        return [step.prepared for step in Replay(Sensor(config), source).run(TimeWindow())]


FRONT, REAR = from_euler(2, 0, 1.9), from_euler(-1, 0, 0.8, 0, 10, 180)


def record_rig(rear_topic, *, is_placed=True):
    """Each of two lidars sees half of a street's points, the rear one 30 ms later."""
    messages = [("/tf_static", cdr.TF_TYPE, 0, link("base_link", "front", FRONT))]
    messages += [("/tf_static", cdr.TF_TYPE, 1, link("base_link", "rear", REAR))] * is_placed
    for i in np.arange(-1, 5, 0.1):
        at = bags.START_NS + round(i * bags.PERIOD_NS)
        messages.append(("/tf", cdr.TF_TYPE, at, link("map", "base_link", ride_pose(i), at)))
    for i in range(4):
        for topic, name, mount, half, when in (
            ("/concatenated", "front", FRONT, 0, i),
            (rear_topic, "rear", REAR, 1, i + 0.3),
        ):
            at = bags.START_NS + round(when * bags.PERIOD_NS)
            points = measure_street(ride_pose(when) @ mount)[half::2]
            messages.append((topic, cdr.CLOUD_TYPE, at, cloud_bytes(at, points, name)))
    return messages


@pytest.mark.parametrize("extra", [["/rear"], []], ids=["two topics", "one topic"])
def test_lidars_are_moved_to_the_first_ones_frame_and_stamp(tmp_path, extra, caplog):
    frames = replay(
        tmp_path / "bag", record_rig([*extra, "/concatenated"][0]), extra_input_topics=extra
    )
    assert [frame.frames.output_frame_id for frame in frames] == ["front"] * 4
    for i, frame in enumerate(frames):
        distances, _ = cKDTree(STREET[:, :3]).query(apply(ride_pose(i), frame.points))
        assert (len(distances), distances.max() < 0.03) == (len(STREET), True)
    assert not caplog.text


def test_a_lidar_that_tf_does_not_place_is_named_and_left_out(tmp_path, caplog):
    frames = replay(tmp_path / "bag", record_rig("/concatenated", is_placed=False))
    assert [len(frame.points) for frame in frames] == [len(STREET) // 2] * 4
    assert caplog.text.count("The lidar 'rear' is left out") == 1


@pytest.mark.parametrize("parts", [2, 3, 8])
def test_parts_of_a_turn_are_joined_only_with_auto_setup(tmp_path, parts):
    turns, messages = level_drive(0)[:3], []
    for i in range(3 * parts):
        at = bags.START_NS + i * bags.PERIOD_NS // parts
        points = sector(turns[i // parts], i * 360 / parts, 360 / parts)
        messages.append(("/points", cdr.CLOUD_TYPE, at, cloud_bytes(at, points)))
    joined = [len(frame.points) for frame in replay(tmp_path / "a", messages)]
    assert joined == pytest.approx(list(map(len, turns)), abs=30)
    assert len(replay(tmp_path / "b", messages, auto_setup=False)) == 3 * parts


def test_two_lidars_with_one_frame_id_are_joined_by_their_stamps(tmp_path):
    drive = level_drive(0)
    stamps = [bags.START_NS + i // 2 * bags.PERIOD_NS + i % 2 * MS for i in range(8)]
    messages = [
        ("/points", cdr.CLOUD_TYPE, at, cloud_bytes(at, drive[i // 2][i % 2 :: 2]))
        for i, at in enumerate(stamps)
    ]
    assert [len(f.points) for f in replay(tmp_path / "bag", messages)] == list(map(len, drive[:4]))


@pytest.mark.parametrize("frozen", ["front", "rear", "neither"])
def test_a_frozen_lidar_is_named_among_healthy_ones(frozen):
    tf, sensor = TransformBuffer(), Sensor(Config(densification_num_past_frames=0))
    tf.add(StampedTransform("front", "rear", 0, (0, 0, 0, 0, 0, 0, 1), static=True))
    for i in range(12):
        front, rear = (
            StampedCloud(level_drive(0)[i * (name != frozen)][half::2], i * 10**8, name, tf)
            for half, name in enumerate(("front", "rear"))
        )
        sensor.process(join_clouds("front", [front, rear], ()))
    said = sensor.monitor.warnings.get("frozen", "The lidar 'neither' seems frozen")
    assert said.startswith(f"The lidar '{frozen}' seems frozen")
