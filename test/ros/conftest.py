import itertools

import pytest

_domains = itertools.count()


@pytest.fixture
def bench(private_network, tmp_path, probe, monkeypatch):
    """A test's own DDS domain, with a node that plays the rest of the robot."""
    pytest.importorskip("rclpy")
    from support.live import Bench

    monkeypatch.setenv("ROS_DOMAIN_ID", str(1 + next(_domains) % 100))
    with Bench(tmp_path, probe) as running:
        yield running
