"""The live node names what is wrong with its clouds, in its log and in its status."""

import pytest

pytest.importorskip("rclpy")

from support import rooms
from support.clouds import cloud_bytes
from support.live import stamp
from support.rooms import in_optical_frame, level_drive, sector

from transfusion_py.ros.health import OK, WARN


class Sender:
    """Sends clouds one at a time, each once the node has dealt with the one before."""

    def __init__(self, bench, **parameters):
        fast = {"diagnostics.validation_callback_interval_ms": 20.0}
        self.node = bench.start(densification_num_past_frames=0, **fast, **parameters)
        self._bench, self._sent = bench, 0

    def send(self, clouds, frames=("lidar",), frozen=False):
        """Return the status after the last cloud."""
        for points in clouds:
            frame_id = frames[self._sent % len(frames)]
            self._bench.clouds.publish(
                cloud_bytes(stamp(0 if frozen else self._sent), points, frame_id)
            )
            self._sent += 1
            status, _ = self._bench.status(frames_received=self._sent, frames_pending=0)
        return status

    def assert_named(self, status, words):
        assert status.level[0] >= WARN
        assert words in status.message
        assert words in self.node.log


def test_faults_of_the_stream_are_named_and_a_forward_lidar_is_none(bench):
    sender, drive = Sender(bench), level_drive(0)
    forward = [sector(points, -50, 100) for points in drive]
    assert sender.send(forward).level[0] == OK
    assert "WARN" not in sender.node.log.partition("Ready")[2]
    sender.assert_named(sender.send([p[::10] for p in forward[:4]]), "seems blocked")
    assert sender.send(forward[:2]).level[0] == OK
    halves = [sector(points, 180 * i, 180) for i, points in enumerate(drive[:4])]
    sender.assert_named(sender.send(halves), "changing sectors")
    sender.assert_named(sender.send(drive[:3], frozen=True), "stamps do not advance")
    sender.assert_named(sender.send(drive[:3], ("front", "lidar")), "'front' and 'lidar'")
    sender.assert_named(sender.send([drive[0] * (1e3, 1e3, 1e3, 1)]), "not in metres")


def test_an_optical_frame_and_a_crop_of_everything_are_named(bench):
    sender = Sender(bench, ego_crop="[-90.0,-90.0,-90.0,90.0,90.0,90.0]")
    status = sender.send([in_optical_frame(level_drive(0)[0])])
    sender.assert_named(status, "mount:=0,0,1.9,-90,0,-90")
    sender.assert_named(status, "removes every point")


def test_mount_auto_is_right_in_a_garage_is_watched_and_serves_one_frame(bench):
    sender = Sender(bench, mount="auto")
    garage = rooms.scan(rooms.garage(0), 1.9)
    street, knocked = (
        [rooms.scan(rooms.street(0), 1.9, 0, pitch, seed=seed) for seed in range(2)]
        for pitch in (0, 8)
    )
    assert sender.send([garage] * 6 + street * 6).level[0] == OK
    assert "upright, 1.9 m" in sender.node.log
    sender.assert_named(sender.send(knocked * 7), "does not agree with the mount 0,0,1.9,")
    sender.assert_named(sender.send(street * 2, ("rear", "lidar")), "'lidar' and 'rear'")
    bench.status(skipped_several_frames=3)  # the first new name may be a renamed sensor's
