"""The diagnostic levels, on a clock that the test turns."""

from transfusion_py import Config
from transfusion_py.preprocess.frame_stats import describe_overflow
from transfusion_py.ros.health import ERROR, OK, WARN, HealthMonitor, ProcessingTimeMonitor

STATS = {"pillars_found": 9000, "pillars_kept": 9000, "sweeps_over_capacity": 0}


def test_processing_time_follows_autowares_table():
    timing, levels = ProcessingTimeMonitor(Config()), []
    for now_ms, took_ms in (
        (0, None),
        (100, 250),
        (1100, 250),
        (1101, 201),
        (1200, 200),
        (1300, 1234.5678),
    ):
        timing.last_ms = took_ms
        levels.append((status := timing.get_status(now_ms * 10**6)).level)
    assert levels == [OK, WARN, WARN, ERROR, OK, WARN]
    assert list(status.values.values()) == ["False", "1234.57", "True", "100"]


class Run:
    def __init__(self):
        self.now = 0.0
        self.health = HealthMonitor(clock=lambda: self.now)

    def frames(self, count, skipped=None, **stats):
        for _ in range(count):
            self.now += 0.1
            self.health.count_received(round(self.now * 1e9))
            if skipped:
                self.health.count_skipped(skipped)
            else:
                self.health.count_published(describe_overflow(STATS | stats))
        return self.health.get_status().level


def test_skips_turn_it_to_warn_then_error_and_only_many_results_heal_it():
    run = Run()
    assert [
        run.frames(5),
        run.frames(5, "no_pose"),
        run.frames(15, "bad_cloud"),
        run.frames(25, "no_pose"),
        run.frames(1),
        run.frames(40),
    ] == [OK, OK, WARN, ERROR, ERROR, OK]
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
        assert run.health.get_status().level == level
    assert run.frames(1) == OK
    assert run.health.get_status().values["stamp_gaps"] == "1"


def test_the_share_of_skipped_frames_counts():
    for skipped, level in ((1, OK), (4, WARN), (9, ERROR)):
        run = Run()
        for _ in range(6):
            run.frames(skipped, "no_pose")
            worst = run.frames(10 - skipped)
        assert worst == level


def test_a_stall_is_an_error_and_a_slow_model_is_not():
    for usual_s, level in ((0.05, ERROR), (5.0, OK)):
        run = Run()
        run.health = HealthMonitor(usual_s, lambda run=run: run.now)
        with run.health.time_frame():
            assert run.frames(39, "overloaded") == level
    run.health.mark_thread_ended()
    assert run.frames(1) == ERROR
