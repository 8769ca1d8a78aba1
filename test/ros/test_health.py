"""The diagnostic levels, on a clock that the test turns."""

from transfusion_py import Config
from transfusion_py.ros.health import ERROR, OK, WARN, Health, ProcessingTime

STATS = {"pillars_found": 9000, "pillars_kept": 9000, "sweeps_over_capacity": 0}


def test_processing_time_follows_autowares_table():
    timing, levels = ProcessingTime(Config()), []
    for now_ms, took_ms in (
        (0, None),
        (100, 250),
        (1100, 250),
        (1101, 201),
        (1200, 200),
        (1300, 1234.5678),
    ):
        timing.last_ms = took_ms
        levels.append((status := timing.status(now_ms * 10**6)).level)
    assert levels == [OK, WARN, WARN, ERROR, OK, WARN]
    assert list(status.values.values()) == ["False", "1234.57", "True", "100"]


class Run:
    def __init__(self):
        self.now = 0.0
        self.health = Health("m", False, "cpu", lambda: self.now)

    def frames(self, count, skipped=None, **stats):
        for _ in range(count):
            self.now += 0.1
            self.health.received(round(self.now * 1e9))
            self.health.skipped(skipped) if skipped else self.health.published(STATS | stats, False)
        return self.health.status().level


def test_skips_turn_it_to_warn_then_error_and_one_result_heals_it():
    run = Run()
    assert [
        run.frames(5),
        run.frames(5, "no_pose"),
        run.frames(15, "bad_cloud"),
        run.frames(25, "no_pose"),
        run.frames(1),
    ] == [OK, OK, WARN, ERROR, OK]
    assert run.frames(99, "no_subscriber") == OK


def test_silence_overflow_and_lost_clouds():
    run = Run()
    assert [
        run.frames(5, pillars_found=70000),
        run.frames(1, sweeps_over_capacity=1),
        run.frames(1),
    ] == [WARN, WARN, OK]
    for level in (OK, WARN, WARN, ERROR):
        run.now += 1.1
        assert run.health.status().level == level
    assert run.frames(1) == OK
    assert run.health.status().values["stamp_gaps"] == "1"
