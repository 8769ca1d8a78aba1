"""Looks up the transforms that a cloud needs in tf, and decides when to do without a pose."""

import logging
from dataclasses import replace

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import PoseError, UnlinkedError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.transforms import BASE_FRAME, Transform
from transfusion_py.sensor.frames import StampedCloud
from transfusion_py.sensor.tf import Tf

log = logging.getLogger(__name__)

SINGLE_SWEEPS = "There is no pose for the sensor, so each cloud is used alone, without past sweeps."

# A mount and a calibration in tf that differ by less than this describe the same sensor.
_SAME_ORIENTATION_DEG = 5.0


class PoseSource:
    """Finds the poses of one sensor's clouds. Use it from one thread.

    A sensor with a mount may have no tf at all. As long as no pose has ever been seen, its clouds
    are then used one by one. Once there has been a pose, a cloud without one is refused.
    """

    def __init__(self, config: Config, *, wants_pose: bool = False) -> None:
        """Set up the lookups. With `wants_pose`, they are made even without past sweeps."""
        self._config = config
        self._base_frame = config.model_frame_id.lstrip("/") or BASE_FRAME
        self._needs_pose = config.densification_num_past_frames > 0
        self._wants_pose = wants_pose or self._needs_pose
        self._needs_model_transform = bool(config.model_frame_id) and not config.mount
        self._has_seen_pose = False
        self._warnings: set[str] = set()

    @property
    def uses_tf(self) -> bool:
        """Whether `locate` looks anything up."""
        return self._wants_pose or self._needs_model_transform

    @property
    def uses_single_sweeps(self) -> bool:
        """Whether past sweeps are asked for, but left out for lack of any pose."""
        return SINGLE_SWEEPS in self._warnings and not self._has_seen_pose

    def reset(self) -> None:
        """Forget that there have been poses."""
        self._has_seen_pose = False

    def locate(self, cloud: StampedCloud, *, may_wait: bool = False) -> StampedCloud:
        """Return the cloud with its transforms. Raises PoseError if one is missing.

        With `may_wait` the caller will try again. The error is then also raised for a missing pose
        that is optional, because no past sweep needs it.
        """
        if (tf := cloud.tf) is None:
            return cloud if cloud.is_alone else self._accept(cloud)
        if self._wants_pose and not cloud.is_alone:
            try:
                cloud = self._add_pose(cloud, tf)
            except PoseError as error:
                self._handle_missing_pose(error, self._find_other_world(cloud, tf), may_wait)
            else:
                self._has_seen_pose = True
        return self._add_model_transform(cloud, tf)

    def _accept(self, cloud: StampedCloud) -> StampedCloud:
        """Return a cloud whose pose the caller has given, or raise PoseError if it needs one."""
        if cloud.has_pose:
            self._has_seen_pose = True
        elif self._needs_pose and self._has_seen_pose:
            raise PoseError(
                "This cloud has no pose, though earlier ones had. Pass world_from_cloud with every "
                "cloud, or set densification_num_past_frames to 0."
            )
        elif self._needs_pose:
            self._warn_once(SINGLE_SWEEPS, " Pass world_from_cloud to use them.")
        return cloud

    def _find_other_world(self, cloud: StampedCloud, tf: Tf) -> str:
        """Return the root of the tree in which the sensor moves, or "" if it does not."""
        for frame in (_get_frame_id(cloud), self._base_frame)[: 1 + bool(self._config.mount)]:
            links = tf.list_ancestors(frame, cloud.stamp_ns)
            if not all(link.is_static for link in links):
                return links[-1].frame
        return ""

    def _handle_missing_pose(self, error: PoseError, root: str, may_wait: bool) -> None:
        """Raise an error, unless the cloud can be used without its pose."""
        has_no_tf = isinstance(error, UnlinkedError) and not self._has_seen_pose
        advice = ""
        if root and isinstance(error, UnlinkedError):
            advice = f" tf has poses in '{root}': use -p densification_world_frame_id:={root}."
        if not self._needs_pose:
            if may_wait and not has_no_tf:
                raise PoseError(str(error))
        elif has_no_tf and self._config.mount:
            self._warn_once(SINGLE_SWEEPS, f" {error}")
        else:
            raise PoseError(
                f"{error}{advice} To detect without poses, use -p densification_num_past_frames:=0."
            )
        if advice and has_no_tf:
            self._warn_once(f"The sensor's poses are not used.{advice}")

    def _add_pose(self, cloud: StampedCloud, tf: Tf) -> StampedCloud:
        """Add the sensor's pose from tf or, for a sensor with a mount, the vehicle's."""
        sensor, world = _get_frame_id(cloud), self._config.densification_world_frame_id
        # Only texts are kept. An exception in a local variable would form a reference cycle with
        # its traceback, and hold the cloud's megabytes until Python's rare full collection.
        causes = []
        for frame in self._list_candidate_frames(sensor, cloud.stamp_ns, tf):
            try:
                pose = tf.lookup(world, frame, cloud.stamp_ns)
            except PoseError as error:
                causes.append(f"There is no pose of '{frame}' in '{world}'. {error}")
                if not isinstance(error, UnlinkedError):
                    raise PoseError(causes[-1]) from error
                continue
            if not self._config.mount or frame != self._base_frame:
                return replace(cloud, world_from_cloud=pose)
            if self._config.mount == "auto" and sensor != frame:
                self._warn_once(
                    f"tf has '{frame}' but not '{sensor}', so past sweeps are placed as if the "
                    "sensor faced forwards. If it does not, give the mount with its yaw."
                )
            return replace(cloud, world_from_base=pose)
        raise UnlinkedError(causes[0])

    def _list_candidate_frames(self, sensor: str, stamp_ns: int, tf: Tf) -> list[str]:
        """List the frames whose pose in the world can give the cloud's, the preferred one first."""
        base = self._base_frame
        if not self._config.mount or sensor == base:
            return [sensor]
        if self._config.mount == "auto":
            return [sensor, base]
        try:
            calibration = tf.lookup(base, sensor, stamp_ns)
        except PoseError:
            return [base, sensor]
        return [base, sensor] if self._mount_overrides_tf(calibration, sensor) else [sensor, base]

    def _mount_overrides_tf(self, calibration: Transform, sensor: str) -> bool:
        """Tell whether the mount, and not tf's calibration, says how the sensor moves.

        The ground does not show where a sensor faces. So a mount whose x, y and yaw are 0, as
        `mount: auto` prints it, leaves those to a calibration that has the same tilt.
        """
        x, y, _, _, _, yaw = mount = self._config.fixed_mount
        difference = calibration[:3, :3] @ transforms.from_euler(*mount)[:3, :3].T
        min_cosine = np.cos(np.radians(_SAME_ORIENTATION_DEG))
        if not (x or y or yaw) and difference[2, 2] > min_cosine:
            return False
        if difference.diagonal().min() < min_cosine:
            self._warn_once(
                f"The mount turns '{sensor}' otherwise than tf does, and past sweeps are placed by "
                f"the mount. If tf is right, drop the mount and set model_frame_id to {self._base_frame}."
            )
        return True

    def _add_model_transform(self, cloud: StampedCloud, tf: Tf) -> StampedCloud:
        sensor, target = _get_frame_id(cloud), self._base_frame
        if not self._needs_model_transform or sensor == target:
            return cloud
        try:
            return replace(cloud, model_from_cloud=tf.lookup(target, sensor, cloud.stamp_ns))
        except PoseError as error:
            raise PoseError(
                f"The cloud cannot be moved into model_frame_id '{target}'. {error} "
                "For a sensor without tf, give a mount too."
            ) from error

    def _warn_once(self, text: str, detail: str = "") -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            log.warning("%s%s", text, detail)


def _get_frame_id(cloud: StampedCloud) -> str:
    return (cloud.frame_id or "").lstrip("/")
