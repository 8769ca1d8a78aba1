"""The monitor that runs every check on one sensor's clouds, and keeps the warnings that hold."""

import logging
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.geometry import transforms
from transfusion_py.geometry.frames import CloudFrames
from transfusion_py.geometry.planes import Points
from transfusion_py.preprocess.decode import read_raw_points
from transfusion_py.preprocess.layout import CODES, NO_INTENSITY, read_layout
from transfusion_py.preprocess.monitoring import point_checks
from transfusion_py.preprocess.monitoring.ground_check import GroundCheck
from transfusion_py.preprocess.monitoring.header_checks import FrameIdCheck, StampCheck

log = logging.getLogger(__name__)

_SAMPLE_SIZE = 2048
# Random positions in the point list, from 0 to 1. A fixed stride could hit one beam every time.
_SAMPLE_POSITIONS = np.sort(np.random.default_rng(0).random(_SAMPLE_SIZE))
_DTYPES = {code: name for name, code in CODES.items()}
_MAX_COORDINATE = 1e12  # larger values are junk, and would overflow in the checks


class CloudSample(NamedTuple):
    """A cloud, and a few of its points. The checks read only those, so their cost is fixed."""

    cloud: Any  # a PointCloud2 or an array
    points: Points  # finite and not zero, in the cloud's frame
    total: int  # an estimate of how many such points the whole cloud has


def sample_cloud(cloud: Any) -> CloudSample:
    """Read about 2,000 points from all over a cloud. Raises CloudError if it cannot be read."""
    layout = read_layout(cloud, NO_INTENSITY)
    if not layout.size:
        return CloudSample(cloud, np.empty((0, 3)), 0)
    is_large = layout.size > _SAMPLE_SIZE
    indices = (_SAMPLE_POSITIONS * layout.size).astype(int) if is_large else np.arange(layout.size)
    pixels = np.divmod(indices, layout.width)
    shape, strides = (layout.height, layout.width), (layout.row_step, layout.point_step)
    order = ">" if layout.big_endian else "<"
    columns = [
        np.ndarray(shape, order + _DTYPES[datatype], layout.data, offset, strides)[pixels]
        for offset, datatype in layout.columns[:3].tolist()
    ]
    with np.errstate(all="ignore"):
        xyz = np.array(columns, np.float64)
        sizes = abs(xyz).sum(axis=0)
    points = xyz.T[(sizes > 0) & (sizes < _MAX_COORDINATE)]
    return CloudSample(cloud, points, round(layout.size * len(points) / len(indices)))


class SensorMonitor:
    """Watches one sensor's clouds for faults that would spoil the boxes without raising an error.

    A warning is logged when it begins to hold, and stays in `warnings` for as long as it does.
    `check_header` may be called from one thread, and the other checks from another.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._warnings: dict[str, str] = {}
        self._stamps, self._frame_ids = StampCheck(), FrameIdCheck()
        self._sectors = point_checks.SectorCheck()
        self._alternation = point_checks.AlternationCheck()
        self._blockage = point_checks.BlockageCheck()
        self._ground = GroundCheck()

    @property
    def warnings(self) -> dict[str, str]:
        """The warnings that hold now, by their subject, such as `stamps` or `ground`."""
        return self._warnings.copy()

    def check_header(self, stamp_ns: int, frame_id: str | None) -> None:
        """Check the header of the next cloud, whether or not it will be detected in.

        Raises:
            SharedMountError: There is a mount, and the clouds come in more than one frame.
        """
        frame_id = (frame_id or "").lstrip("/")
        self._report("stamps", self._stamps.update(stamp_ns, frame_id))
        warning = self._frame_ids.update(frame_id)
        self._report("frame ids", warning, is_logged=not self._config.mount)
        if self._config.mount:
            self._frame_ids.refuse_shared_mount()

    def check_points(self, sample: CloudSample) -> None:
        """Check the next cloud's units, the sectors that it covers, and its number of points."""
        self._report("units", point_checks.check_units(sample.points))
        self._report("blockage", self._blockage.update(sample.points, sample.total))
        # Clouds of two lidars change in both of these ways, and one warning is enough.
        changes = self._sectors.update(sample.points), self._alternation.update(sample.points)
        self._report("coverage", "" if "frame ids" in self._warnings else changes[0] or changes[1])

    def check_ego_crop(self, sample: CloudSample, frames: CloudFrames) -> None:
        """Check that `ego_crop` leaves some of the cloud's points."""
        if box := self._config.ego_crop:
            move = frames.network_from_cloud
            moved = sample.points if move is None else transforms.apply(move, sample.points)
            self._report("ego_crop", point_checks.check_ego_crop(moved, box))

    def check_ground(self, sample: CloudSample, frames: CloudFrames) -> None:
        """Check that the ground is level at z = 0 in the network's frame."""
        if "units" in self._warnings or len(sample.points) < point_checks.MIN_POINTS:
            return
        warning = self._ground.update(
            sample.points, frames, lambda: read_raw_points(sample.cloud, self._config)
        )
        self._report("ground", warning)

    def _report(self, subject: str, warning: str, *, is_logged: bool = True) -> None:
        if not warning:
            self._warnings.pop(subject, None)
        elif subject not in self._warnings:
            self._warnings[subject] = warning
            if is_logged:
                log.warning("%s", warning)


def check_lone_cloud(cloud: Any, frames: CloudFrames, config: Config) -> bool:
    """Check a single cloud, and log any warnings. Return False if it has too few points to tell."""
    monitor, sample = SensorMonitor(config), sample_cloud(cloud)
    if len(sample.points) < point_checks.MIN_POINTS:
        return False
    monitor.check_points(sample)
    monitor.check_ego_crop(sample, frames)
    monitor.check_ground(sample, frames)
    return True
