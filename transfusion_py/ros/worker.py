"""The node's second thread, which runs the pipeline and publishes its results."""

import logging
import threading
from contextlib import suppress
from time import monotonic

from transfusion_py.errors import FrameError, Throttle
from transfusion_py.pipeline import Pipeline
from transfusion_py.preprocess.frame_stats import describe_overflow
from transfusion_py.ros.cloud_queue import LatestCloudQueue, ReceivedCloud
from transfusion_py.ros.health import REPEAT_AFTER_S, HealthMonitor, ProcessingTimeMonitor
from transfusion_py.ros.mount_broadcast import SensorMount
from transfusion_py.ros.publishers import Publishers

log = logging.getLogger(__name__)

_STOP_TIMEOUT_S = 3.0  # `ros2 launch` sends its next signal after 5 s


class DetectionWorker:
    """Thread that runs detection on the newest cloud. An error skips one frame and is counted."""

    def __init__(self, pipeline: Pipeline, publishers: Publishers) -> None:
        config = pipeline.config
        self._pipeline, self._publishers = pipeline, publishers
        self.health = HealthMonitor(pipeline.detector.network.trial_s)
        self.processing_time = ProcessingTimeMonitor(config)
        self.sensor_mount: SensorMount | None = None  # for other threads, once the mount is known
        self._throttle = Throttle(REPEAT_AFTER_S)
        # The C++ node never sees a cloud that it is too slow for, so none becomes a past sweep.
        kept_sweeps = 0 if config.autoware_compat else config.densification_num_past_frames
        self.queue = LatestCloudQueue(kept_sweeps, self.skip)
        self._thread = threading.Thread(target=self._run, name="detect", daemon=True)
        self._thread.start()

    def stop(self) -> bool:
        """Stop after the current frame. Return False if that frame does not finish in time."""
        self.queue.close()
        self._thread.join(_STOP_TIMEOUT_S)
        return not self._thread.is_alive()

    def skip(self, reason: str, message: str = "") -> None:
        """Count a frame that gives no result, and log the message now and then."""
        self.health.count_skipped(reason, message)
        if message:
            self._throttle.warn(reason, f"Skipping a frame ({reason}). {message}")

    def _run(self) -> None:
        try:
            while clouds := self.queue.take():
                with self.health.time_frame():
                    self._process_clouds(*clouds)
                    self._store_sensor_mount(clouds[-1])
        finally:
            self.health.mark_thread_ended()

    def _process_clouds(self, *clouds: ReceivedCloud) -> None:
        *passed_over, newest = clouds
        for received in passed_over:
            with suppress(Exception):  # it is counted as skipped already, whatever is wrong with it
                self._pipeline.sensor.pass_over(received.cloud)
        try:
            if self._pipeline.config.autoware_compat or self._publishers.anyone_listens:
                self._detect(newest)
            else:
                self._pipeline.sensor.pass_over(newest.cloud)
                self.skip("no_subscriber")
        except FrameError as error:
            self.skip(error.reason, str(error))
        except Exception:  # even a bug of ours, or a lack of memory, costs one frame only
            self.skip("internal_error")
            self._throttle.warn("internal_error", "Skipping a frame:", with_traceback=True)

    def _detect(self, received: ReceivedCloud) -> None:
        started_s = monotonic()
        result = self._pipeline.detect(received.cloud)
        if skip := result.prepared.skip:
            self.skip(skip.reason, skip.advice)
            return
        total_ms = self._publishers.publish(result, started_s, received.pose_wait_ms)
        self.processing_time.last_ms = total_ms
        warning = describe_overflow(result.stats, result.proposals_dropped)
        self.health.count_published(warning)
        if warning:
            self._throttle.warn("result", warning)

    def _store_sensor_mount(self, received: ReceivedCloud) -> None:
        estimator, cloud = self._pipeline.sensor.mount_estimator, received.cloud
        if estimator.mount and not estimator.is_searching and cloud.frame_id:
            self.sensor_mount = SensorMount(cloud.frame_id, cloud.stamp_ns, estimator.mount)
