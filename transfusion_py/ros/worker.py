"""The node's second thread: takes the newest cloud, detects, and publishes."""

import logging
import threading
from contextlib import suppress
from time import monotonic

from transfusion_py.detector import Detector
from transfusion_py.errors import FrameError
from transfusion_py.messages import cdr
from transfusion_py.preprocess.decode import read_raw_points
from transfusion_py.preprocess.densify import Stream, stream_of
from transfusion_py.ros.cloud_queue import Arrival, Mailbox
from transfusion_py.ros.health import Health, ProcessingTime, warning_about
from transfusion_py.ros.logs import Throttle
from transfusion_py.ros.mount_broadcast import MountBroadcast
from transfusion_py.ros.publishers import Publishers

log = logging.getLogger(__name__)

_PATIENCE_S = 3.0  # for the frame in hand, at the end; launch sends its next signal after 5 s


class Worker:
    """No frame ends it, and each is accounted for."""

    def __init__(
        self, detector: Detector, output: Publishers, broadcast: MountBroadcast | None
    ) -> None:
        config = detector.config
        self._detector, self._output, self._broadcast = detector, output, broadcast
        self.health = Health(detector.network.trial_s)
        self.processing_time = ProcessingTime(config)
        self._throttle = Throttle()
        # The C++ node never sees a cloud that it is too slow for, so none becomes a past sweep.
        kept_sweeps = 0 if config.autoware_compat else config.densification_num_past_frames
        self.mailbox = Mailbox(kept_sweeps, self.skip)
        self._thread = threading.Thread(target=self._work, name="detect", daemon=True)
        self._thread.start()

    def stop(self) -> bool:
        """Let the frame in hand finish. Return False if it has not, in the time that it gets."""
        self.mailbox.close()
        self._thread.join(_PATIENCE_S)
        return not self._thread.is_alive()

    def skip(self, reason: str, words: str = "") -> None:
        """Count a frame that gives no result, and log why now and then."""
        self.health.skipped(reason)
        if words:
            self._throttle.warn(reason, f"Skipping a frame ({reason}). {words}")

    def _work(self) -> None:
        try:
            while arrivals := self.mailbox.take():
                with self.health.working():
                    self._take_turn(*arrivals)
        finally:
            self.health.thread_ended()

    def _take_turn(self, *arrivals: Arrival) -> None:
        *passed_over, newest = arrivals
        for arrival in passed_over:
            with suppress(Exception):  # it is counted already, whatever is wrong with it
                self._remember(arrival)
        try:
            if self._detector.config.autoware_compat or self._output.anyone_listens:
                self._detect(newest)
            else:
                self._remember(newest)
                self.skip("no_subscriber")
        except FrameError as error:
            self.skip(error.reason, str(error))
        except Exception:  # even a fault of ours, or a lack of memory, costs one frame only
            self.skip("internal_error")
            self._throttle.warn("internal_error", "Skipping a frame:", with_traceback=True)

    def _remember(self, arrival: Arrival) -> None:
        detector = self._detector
        if stream := _stream(arrival):
            cloud = cdr.read_cloud(arrival.data)
            detector.preprocess.remember(cloud, stream, arrival.poses.model_from_cloud)
        elif detector.frames.is_searching:
            detector.frames.look_at(read_raw_points(cdr.read_cloud(arrival.data), detector.config))
        self._broadcast_mount(arrival)

    def _detect(self, arrival: Arrival) -> None:
        started_s = monotonic()
        result = self._detector(
            cdr.read_cloud(arrival.data),
            stream=_stream(arrival),
            model_from_cloud=arrival.poses.model_from_cloud,
        )
        self._broadcast_mount(arrival)
        if skip := result.prepared.skip:
            self.skip(skip.reason, skip.advice)
            return
        self.processing_time.last_ms = self._output.publish(
            result, arrival.stamp_ns, started_s, arrival.waited_ms
        )
        warning = warning_about(result.stats, result.prepared.autoware_would_skip)
        self.health.published(warning)
        if warning:
            self._throttle.warn("result", warning)

    def _broadcast_mount(self, arrival: Arrival) -> None:
        if self._broadcast:
            self._broadcast.send(arrival.frame_id, arrival.stamp_ns, self._detector.mount)


def _stream(arrival: Arrival) -> Stream | None:
    return stream_of("input", arrival.stamp_ns, arrival.poses)
