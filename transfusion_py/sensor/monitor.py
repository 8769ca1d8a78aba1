"""The monitor that runs every check on one sensor's clouds, and keeps the warnings that hold."""

import logging
from collections import deque
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import CloudError, SharedMountError
from transfusion_py.geometry import Points, transforms
from transfusion_py.geometry.transforms import Transform
from transfusion_py.preprocess.layout import NO_INTENSITY, SAMPLE_PLACES, read_layout
from transfusion_py.sensor import point_checks
from transfusion_py.sensor.frames import StampedCloud

log = logging.getLogger(__name__)

_WINDOW = 20  # the number of recent clouds whose headers are considered
_MIN_STALLS = 2
_MAX_COORDINATE = 1e12  # larger values are junk, and would overflow in the checks


class CloudSample(NamedTuple):
    """A few of a cloud's points. The checks read only those, so their cost is fixed."""

    points: Points  # finite and not zero, in the cloud's frame
    total: int  # an estimate of how many such points the whole cloud has


def sample_cloud(cloud: Any) -> CloudSample:
    """Read about 2,000 points from all over a cloud. Raises CloudError if it cannot be read."""
    layout = read_layout(cloud, NO_INTENSITY)
    names = map(layout.find_field_name, range(3))
    xyz = np.array([layout.read_field(name, SAMPLE_PLACES) for name in names])
    with np.errstate(all="ignore"):
        sizes = abs(xyz).sum(axis=0)
    points = xyz.T[(sizes > 0) & (sizes < _MAX_COORDINATE)]
    return CloudSample(points, round(layout.size * len(points) / max(len(sizes), 1)))


class SensorMonitor:
    """Watches one sensor's clouds for faults that would spoil the boxes without raising an error.

    A warning is logged when it begins to hold, and stays in `warnings` for as long as it does.
    `check_header` may be called from one thread, and the other checks from another.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._warnings: dict[str, str] = {}
        self.reset()

    def reset(self) -> None:
        """Forget the earlier clouds. A warning holds until the next cloud shows that it is over."""
        self._stamps, self._frame_ids = StampCheck(), FrameIdCheck()
        self._sectors = point_checks.SectorCheck()
        self._alternation = point_checks.AlternationCheck()
        self._blockage = point_checks.BlockageCheck()
        self._frozen: dict[str, point_checks.FrozenCheck] = {}  # by frame id

    @property
    def warnings(self) -> dict[str, str]:
        """The warnings that hold now, by their subject, such as `stamps` or `ground`."""
        return self._warnings.copy()

    def check_header(self, stamp_ns: int, frame_id: str | None) -> None:
        """Check the header of the next cloud, whether or not it will be detected in.

        Raises:
            SharedMountError: There is a mount, and the clouds come in more than one frame.
        """
        frame_id = transforms.strip_slash(frame_id)
        self.report("stamps", self._stamps.update(stamp_ns, frame_id))
        names = self._frame_ids.update(frame_id)
        warning = names and (
            f"The clouds come in the frames {names}, as if several lidars shared one topic, so each "
            "result holds only what one of them sees. Concatenate their clouds, or give each lidar "
            "its own topic."
        )
        self.report("frame ids", warning, is_logged=not self._config.mount)
        if names and self._config.mount:
            raise SharedMountError(
                f"The clouds come in the frames {names}, but a mount describes one sensor. "
                "Concatenate their clouds, or give each lidar its own topic and mount."
            )

    def check_units(self, sample: CloudSample) -> None:
        """Check that the next cloud is in metres."""
        self.report("units", point_checks.check_units(sample.points))

    def check_view(self, sample: CloudSample, network_from_cloud: Transform | None) -> None:
        """Check that the next cloud covers what the earlier ones have."""
        points = sample.points
        *up, height = (np.eye(4) if network_from_cloud is None else network_from_cloud)[2]
        self.report("blockage", self._blockage.update(points, points @ up + height, sample.total))
        # Clouds of two lidars change in both of these ways, and one warning is enough.
        changes = self._sectors.update(sample.points), self._alternation.update(sample.points)
        self.report("coverage", "" if "frame ids" in self._warnings else changes[0] or changes[1])

    def check_frozen(self, cloud: StampedCloud, sample: CloudSample) -> None:
        """Check that each lidar of the next frame has sent new points. `sample` is of them all."""
        parts = [part for part in (cloud, *cloud.others) if part.points is not None]
        frozen = []
        for name, part in {part.frame_id or "": part for part in parts}.items():
            with suppress(CloudError):  # the broken cloud of a lidar that is left out
                points = (sample_cloud(part.points) if cloud.others else sample).points
                if self._frozen.setdefault(name, point_checks.FrozenCheck()).update(points):
                    frozen.append(f"'{name}' " if name else "")
        warning = frozen and (
            f"The lidar {'and '.join(frozen)}seems frozen in all sectors: its driver repeats one "
            "cloud with new stamps. Restart it. A simulated lidar needs some noise."
        )
        self.report("frozen", "" if "stamps" in self._warnings else warning or "")

    def check_ego_crop(self, sample: CloudSample, crop_from_cloud: Transform | None) -> None:
        """Check that `ego_crop` leaves some of the cloud's points."""
        if box := self._config.ego_crop:
            move = np.eye(4) if crop_from_cloud is None else crop_from_cloud
            moved = transforms.apply(move, sample.points)
            self.report("ego_crop", point_checks.check_ego_crop(moved, box))

    def report(self, subject: str, warning: str, *, is_logged: bool = True) -> None:
        """Begin or end the warning on a subject. It ends with an empty text."""
        if not warning:
            self._warnings.pop(subject, None)
        elif subject not in self._warnings:
            self._warnings[subject] = warning
            if is_logged:
                log.warning("%s", warning)


class StampCheck:
    """Notices stamps that repeat, or keep going back. One jump back is a bag that starts again."""

    def __init__(self) -> None:
        self._last: tuple[int, str] | None = None  # the previous stamp and frame id
        self._went_back = False
        self._stalls: deque[bool] = deque(maxlen=_WINDOW)

    def update(self, stamp_ns: int, frame_id: str) -> str:
        """Take the next cloud's header, and return the warning that now holds."""
        if self._last and self._last[1] == frame_id:  # two lidars may share their stamps
            step_ns = stamp_ns - self._last[0]
            self._stalls.append(step_ns == 0 or (step_ns < 0 and self._went_back))
            self._went_back = step_ns < 0
        self._last = stamp_ns, frame_id
        if sum(self._stalls) < _MIN_STALLS:
            return ""
        return (
            f"The clouds' stamps do not advance (one is {stamp_ns / 1e9:.3f} s), but poses, past "
            "sweeps and tracks need each cloud's own time. Set the lidar's driver to stamp with ROS "
            "time, or with simulated time check that /clock runs."
        )


class FrameIdCheck:
    """Notices frame ids that take turns, as when several lidars publish on one topic.

    A frame id that gives way to another for good belongs to a sensor that has been renamed.
    """

    def __init__(self) -> None:
        self._recent: deque[str] = deque(maxlen=_WINDOW)

    def update(self, frame_id: str) -> str:
        """Take the next cloud's frame id. Return those that take turns as text, or else ""."""
        if frame_id:
            self._recent.append(frame_id)
        changes = sum(before != after for before, after in pairwise(self._recent))
        if changes < min(2, len(self._recent) - 1) or not changes:
            return ""
        *others, last = (f"'{name}'" for name in sorted(set(self._recent)))
        return f"{', '.join(others)} and {last}"
