"""Looks up the transforms that a cloud needs, and decides which poses count.

With `auto_setup` the first of these that has a pose for the cloud gives it:

1. the topic of poses that the user has named;
2. tf, in `densification_world_frame_id`;
3. tf, in the root of the sensor's tree or a frame under it, if the sensor moves in that;
4. a bag's one topic of poses.

Without `auto_setup`, or if the user has named another world than `map`, the third is left out, and
a cloud whose past sweeps lack a pose is refused, as in the C++ node.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import PoseError, Throttle, UnlinkedError, format_option
from transfusion_py.geometry import transforms
from transfusion_py.geometry.transforms import BASE_FRAME, NS_PER_S, Transform
from transfusion_py.sensor.deskew import has_point_times
from transfusion_py.sensor.frames import Location, Pose, StampedCloud
from transfusion_py.sensor.mount import Mount
from transfusion_py.sensor.tf import Tf

SINGLE_SWEEPS = "There is no pose for the sensor, so each cloud is used alone, without past sweeps."

_BASE_FRAMES = BASE_FRAME, "base_footprint"
_MAX_CALIBRATION_M = 15.0  # a frame that is further from the sensor is not on its vehicle
# A mount and a calibration in tf that differ by less than this describe the same sensor.
_SAME_ORIENTATION_DEG = 5.0
_MISSING_TO_WARN = 5  # the first and the last clouds of a healthy bag may lie outside its tf
_FALL_BACK_NS = NS_PER_S  # a world is given up for a worse one after this time without a pose
_FIRST_TF_WAIT_S = 0.08  # the node's first cloud may overtake the first message of tf
# The times, from a cloud's stamp, of two poses that give its velocity. The past comes first,
# because the node and a recording both know it, and so give the same points.
_MOTION_TIMES_S = (-0.1, 0.0), (0.0, 0.1), (0.0, 0.05), (-0.2, -0.1)
_MAX_MOTION_GAP_NS = NS_PER_S // 2


class _Route(NamedTuple):
    """One way to a sensor's poses. `look_up` takes a stamp, and raises PoseError."""

    world: str
    source: str
    look_up: Callable[[int], Pose]


class PoseSource:
    """Finds the poses of one sensor's clouds. Use it from one thread.

    Attributes:
        is_strict: A cloud is refused if its past sweeps lack a pose. Only a sensor with a mount,
            or one whose caller gives the poses, may then do without any.
    """

    def __init__(self, config: Config, *, wants_pose: bool = False) -> None:
        """Set up the lookups. With `wants_pose`, a pose is waited for even without past sweeps."""
        self._config, self._world = config, config.densification_world_frame_id
        self.is_strict = not config.sets_itself_up or self._world != "map"
        self._base_frame = config.model_frame_id or BASE_FRAME
        self._wants_pose = wants_pose or config.densification_num_past_frames > 0
        self._refuses = self.is_strict and config.densification_num_past_frames > 0
        self._needs_model_transform = bool(config.model_frame_id) and not config.mount
        self._once = Throttle()
        self._first_asked_s: float | None = None
        self.reset()

    @property
    def uses_tf(self) -> bool:
        """Whether `locate` looks anything up."""
        is_asked_for = self._config.sets_itself_up or bool(self._config.extra_input_topics)
        return self._wants_pose or self._needs_model_transform or is_asked_for

    @property
    def uses_single_sweeps(self) -> bool:
        """Whether past sweeps are asked for, but left out for lack of any pose."""
        return (
            self._config.densification_num_past_frames > 0 and self._missing > 0 and not self._last
        )

    def reset(self) -> None:
        """Forget that there have been poses."""
        self._last: Location | None = None  # of the last cloud that had a pose
        self._missing = 0  # the clouds without one since then
        self._overdue: dict[str, int] = {}  # by world, the last stamp that it had no pose for

    def must_wait(self, cloud: StampedCloud) -> bool:
        """Tell whether tf lacks a transform for this cloud that may still come."""
        if cloud.tf is None:
            return False
        try:
            self._look_up_model_transform(cloud, cloud.tf)
        except PoseError:
            return True
        if not self._wants_pose:
            return False
        routes = self._list_routes(cloud, cloud.tf)
        for route in routes:
            if _has_pose(route, cloud.stamp_ns):
                return False
            # Poses that never came for an earlier cloud have stopped, or are on another clock.
            overdue_ns = self._overdue.get(route.world)
            if self._refuses or overdue_ns is None or _has_pose(route, overdue_ns):
                return True
        if routes or (self._config.mount and not self._last):
            return False
        self._first_asked_s = self._first_asked_s or monotonic()
        return self._refuses or monotonic() - self._first_asked_s < _FIRST_TF_WAIT_S

    def locate(self, cloud: StampedCloud) -> Location:
        """Return the next cloud's transforms. Raises PoseError if it cannot do without one."""
        tf, location = cloud.tf, Location()
        is_wanted = self._wants_pose or self._config.sets_itself_up or cloud.others
        if not cloud.is_alone and (tf is None or is_wanted):
            location = self._take_given_pose(cloud) if tf is None else self._look_up_pose(cloud, tf)
            location = self._count_pose(location, cloud)
        if tf is None:
            return replace(location, model_from_cloud=cloud.model_from_cloud)
        move = self._look_up_model_transform(cloud, tf)
        return replace(location, model_from_cloud=move, calibrations=self._calibrate(cloud, tf))

    def _take_given_pose(self, cloud: StampedCloud) -> Location:
        if cloud.world_from_cloud is None:
            if not self._last:
                return Location()
            cause = "This cloud has no pose, though earlier ones had. Pass world_from_cloud."
            return Location(self._world, self._last.source, missing=cause)
        pose, last = Pose(cloud.stamp_ns, cloud.world_from_cloud), self._last and self._last.pose
        is_recent = last and 0 < pose.stamp_ns - last.stamp_ns <= _MAX_MOTION_GAP_NS
        motion = (last, pose) if last and is_recent and self._needs_motion(cloud) else None
        return Location(self._world, "the caller", pose, motion=motion)

    def _look_up_pose(self, cloud: StampedCloud, tf: Tf) -> Location:
        failed = None
        for route in self._list_routes(cloud, tf):
            motion = _look_up_motion(route, cloud.stamp_ns) if self._needs_motion(cloud) else None
            try:
                pose = route.look_up(cloud.stamp_ns)
            except PoseError as error:
                # Only the text is kept. An exception in a variable would form a cycle with its
                # traceback, and hold the cloud's megabytes until Python's rare full collection.
                failed = failed or Location(route.world, route.source, None, str(error), motion)
                self._overdue[route.world] = cloud.stamp_ns
                last = self._last
                is_current = last and last.pose and last.world_frame_id == route.world
                if self.is_strict or (
                    is_current and abs(cloud.stamp_ns - last.pose.stamp_ns) < _FALL_BACK_NS  # type: ignore[union-attr]
                ):
                    return replace(failed, world_frame_id=route.world, source=route.source)
            else:
                return Location(route.world, route.source, pose, motion=motion)
        return failed or Location()

    def _count_pose(self, location: Location, cloud: StampedCloud) -> Location:
        """Refuse a cloud that needs a pose and has none, or keep its cause only if it is news."""
        if location.pose:
            self._last, self._missing = location, 0
            return location
        self._missing += 1
        cause = location.missing
        if self.is_strict and not cause and cloud.tf is not None:
            cause = self._explain_missing_link(cloud, cloud.tf)
        may_do_without = not (location.source or self._last) and (
            self._config.mount or cloud.tf is None
        )
        if self._refuses and not may_do_without:
            cure = format_option("densification_num_past_frames", 0)
            raise PoseError(f"{cause} To detect without poses, use {cure}.")
        if self._refuses:
            self._once.warn("alone", f"{SINGLE_SWEEPS} {cause or 'Pass world_from_cloud.'}")
        elif self.is_strict and self._wants_pose and "tf has poses in" in cause:
            self._once.warn("world", f"The sensor's poses are not used. {cause}")
        is_lasting = self._missing >= _MISSING_TO_WARN or "different clocks" in cause
        if location.missing and is_lasting and self._wants_pose:
            return replace(location, missing=f"{cause} Until poses come, each cloud is used alone.")
        return replace(location, missing="")

    def _explain_missing_link(self, cloud: StampedCloud, tf: Tf) -> str:
        sensor, cause = transforms.strip_slash(cloud.frame_id), ""
        try:
            tf.lookup(self._world, sensor, cloud.stamp_ns)
        except PoseError as error:
            cause = f"There is no pose of '{sensor}' in '{self._world}'. {error}"
        for frame in (sensor, self._base_frame)[: 1 + bool(self._config.mount)]:
            if worlds := _list_worlds(tf, frame, cloud.stamp_ns):
                cure = format_option("densification_world_frame_id", worlds[0])
                return f"{cause} tf has poses in '{worlds[0]}': use {cure}."
        return cause

    def _list_routes(self, cloud: StampedCloud, tf: Tf) -> list[_Route]:
        """List the ways to this cloud's pose that exist at any time, the best first."""
        by_topic = list(self._list_topic_routes(cloud, tf))
        if cloud.is_pose_topic_given:
            return by_topic
        sensor, stamp_ns, routes = transforms.strip_slash(cloud.frame_id), cloud.stamp_ns, []
        world_root = _find_root(tf, self._world, stamp_ns)
        for frame in self._list_moving_frames(sensor, stamp_ns, tf):
            worlds = [self._world] if _find_root(tf, frame, stamp_ns) == world_root else []
            if not self.is_strict:
                worlds += [name for name in _list_worlds(tf, frame, stamp_ns) if name not in worlds]
            is_base = frame == self._base_frame and (frame != sensor or bool(self._config.mount))
            for world in worlds:
                routes.append(
                    _Route(world, "tf", partial(_look_up_in_tf, tf, world, frame, is_base))
                )
            if routes and is_base and frame != sensor and self._config.mount == "auto":
                self._once.warn(
                    "yaw",
                    f"tf has '{frame}' but not '{sensor}', so past sweeps are placed as if the "
                    "sensor faced forwards. If it does not, give the mount with its yaw.",
                )
            if routes:
                break
        if self.is_strict:
            is_used = self._config.sets_itself_up and not routes
            by_topic = [route for route in by_topic if is_used and route.world == self._world]
        return routes + by_topic

    def _list_topic_routes(self, cloud: StampedCloud, tf: Tf) -> Iterator[_Route]:
        if (topic := cloud.pose_topic) is None:
            return
        sensor, stamp_ns = transforms.strip_slash(cloud.frame_id), cloud.stamp_ns
        for child in topic.list_children():
            world = _find_root(topic, child, stamp_ns)
            look_up = partial(_look_up_in_topic, topic, tf, world, child, sensor)
            yield _Route(world, "the topic of poses", look_up)

    def _list_moving_frames(self, sensor: str, stamp_ns: int, tf: Tf) -> list[str]:
        """List the frames whose pose in the world can give the cloud's, the preferred one first."""
        base, mount = self._base_frame, self._config.fixed_mount
        if sensor == base or (self.is_strict and not self._config.mount):
            return [sensor]
        if not mount:
            return [sensor, base]
        try:
            calibration = tf.lookup(base, sensor, stamp_ns)
        except PoseError:
            return [base, sensor]
        if turns_otherwise(mount, calibration):
            self._once.warn(
                "calibration",
                f"The mount turns '{sensor}' otherwise than tf does, and past sweeps are placed by "
                f"the mount. If tf is right, drop the mount and set model_frame_id to {base}.",
            )
            return [base, sensor]
        is_calibration = np.allclose(calibration, transforms.from_euler(*mount), atol=1e-3)
        return [sensor, base] if is_calibration or _is_from_ground(mount) else [base, sensor]

    def _look_up_model_transform(self, cloud: StampedCloud, tf: Tf) -> Transform | None:
        sensor, target = transforms.strip_slash(cloud.frame_id), self._base_frame
        if not self._needs_model_transform or sensor == target:
            return None
        try:
            return tf.lookup(target, sensor, cloud.stamp_ns)
        except PoseError as error:
            raise PoseError(
                f"The cloud cannot be moved into model_frame_id '{target}'. {error} "
                "For a sensor without tf, give a mount too."
            ) from error

    def _calibrate(self, cloud: StampedCloud, tf: Tf) -> dict[str, Transform]:
        """Return the transforms into the vehicle's frames, one of which may be level."""
        config, sensor = self._config, transforms.strip_slash(cloud.frame_id)
        if not config.sets_itself_up or config.mount or config.model_frame_id:
            return {}
        ancestors = [link.frame for link in tf.list_ancestors(sensor, cloud.stamp_ns)]
        worlds = _list_worlds(tf, sensor, cloud.stamp_ns)
        own = [frame for frame in reversed(ancestors) if frame not in worlds]
        namespaces = dict.fromkeys("".join(frame.rpartition("/")[:2]) for frame in (*own, sensor))
        bases = [space + name for space in namespaces for name in _BASE_FRAMES]
        root, calibrations = (ancestors or [sensor])[-1], {}
        for frame in dict.fromkeys(bases + own):
            if frame != sensor and _find_root(tf, frame, cloud.stamp_ns) == root:
                with suppress(PoseError):
                    move = tf.lookup(frame, sensor, cloud.stamp_ns)
                    if np.linalg.norm(move[:3, 3]) < _MAX_CALIBRATION_M:
                        calibrations[frame] = move
        return calibrations

    def _needs_motion(self, cloud: StampedCloud) -> bool:
        """Tell whether some of a frame's points will have to be moved to its stamp."""
        deskews = self._config.sets_itself_up and self._config.deskew
        return bool(cloud.others) or (deskews and has_point_times(cloud.points))


def turns_otherwise(mount: Mount, calibration: Transform) -> bool:
    """Tell whether a mount and tf's calibration disagree on how the sensor is turned."""
    difference = calibration[:3, :3] @ transforms.from_euler(*mount)[:3, :3].T
    agreement = difference[2, 2] if _is_from_ground(mount) else difference.diagonal().min()
    return bool(agreement < np.cos(np.radians(_SAME_ORIENTATION_DEG)))


def _is_from_ground(mount: Mount) -> bool:
    """The ground does not show where a sensor is or faces, so such a mount leaves that to tf."""
    x, y, _, _, _, yaw = mount
    return not (x or y or yaw)


def _is_base_frame(frame: str) -> bool:
    return frame.rpartition("/")[2] in _BASE_FRAMES


def _find_root(tf: Tf, frame: str, stamp_ns: int) -> str:
    links = tf.list_ancestors(frame, stamp_ns)
    return links[-1].frame if links else frame


def _list_worlds(tf: Tf, frame: str, stamp_ns: int) -> list[str]:
    """List the ancestors in which a frame moves, the root first. The vehicle's own are none."""
    worlds: list[str] = []
    for link in tf.list_ancestors(frame, stamp_ns):
        if _is_base_frame(link.frame):
            worlds.clear()
        elif worlds or not link.is_static:
            worlds.insert(0, link.frame)
    return worlds


def _has_pose(route: _Route, stamp_ns: int) -> bool:
    try:
        route.look_up(stamp_ns)
    except PoseError:
        return False
    return True


def _look_up_in_tf(tf: Tf, world: str, frame: str, is_base: bool, stamp_ns: int) -> Pose:
    try:
        pose = tf.lookup(world, frame, stamp_ns)
    except PoseError as error:
        raise PoseError(f"There is no pose of '{frame}' in '{world}'. {error}") from error
    return Pose(stamp_ns, None, pose) if is_base else Pose(stamp_ns, pose)


def _look_up_in_topic(
    topic: Tf, tf: Tf, world: str, child: str, sensor: str, stamp_ns: int
) -> Pose:
    """Join a topic's pose to the sensor through tf. `child` is "" if the topic names no frame."""
    pose = topic.lookup(world, child, stamp_ns)
    for frame in [child] if child else _BASE_FRAMES:
        with suppress(UnlinkedError):
            return Pose(stamp_ns, pose @ tf.lookup(frame, sensor, stamp_ns))
    may_be_vehicles = not child or _is_base_frame(child)
    return Pose(stamp_ns, pose, pose if may_be_vehicles else None)


def _look_up_motion(route: _Route, stamp_ns: int) -> tuple[Pose, Pose] | None:
    for times_s in _MOTION_TIMES_S:
        with suppress(PoseError):
            start, end = (route.look_up(stamp_ns + round(at * NS_PER_S)) for at in times_s)
            return start, end
    return None
