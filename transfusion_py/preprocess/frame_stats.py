"""Counts a frame's used and dropped points, and decides whether the network is run on it."""

from typing import TYPE_CHECKING, NamedTuple, Protocol, TypedDict

import numpy as np

from transfusion_py.config import Config
from transfusion_py.geometry import Points
from transfusion_py.network.spec import Tensors
from transfusion_py.preprocess.densify import DensifiedCloud, PosedSweep

if TYPE_CHECKING:
    from transfusion_py.geometry.ground_map import GroundMap

FAR_M = 500.0  # no lidar sees so far


class FrameStats(TypedDict):
    """Counts of the points, pillars and sweeps that one frame used or dropped.

    Attributes:
        way_in: How the cloud was passed: `single`, `densified`, `sweeps` or `stream`.
        sampling_mode: The parameter of this name.
        sampling_offset: The offset into the shuffle table that this frame used.
        points_given: The points in the sweeps that were used, before any were dropped.
        points_dropped: The points that were not finite, all zero, or inside `ego_crop`.
        points_densified: The remaining points of the current and the past sweeps together.
        points_lost_in_shuffle: The points that the shuffle of `autoware_compat` did not draw.
        points_out_of_range: The points outside `point_cloud_range`.
        points_beyond_full_pillar: The points whose pillar was full.
        intensities_changed: The intensities that were clipped or truncated.
        pillars_found: The grid cells that hold a point.
        pillars_kept: The pillars in the network's inputs, which hold a limited number.
        sweeps_used: The sweeps in the densified cloud, including the current one.
        sweeps_left_out: The sweeps that were too old, or did not fit into `cloud_capacity`.
        sweeps_over_capacity: The sweeps that did not fit into `cloud_capacity`.
    """

    way_in: str
    sampling_mode: str
    sampling_offset: int
    points_given: int
    points_dropped: int
    points_densified: int
    points_lost_in_shuffle: int
    points_out_of_range: int
    points_beyond_full_pillar: int
    intensities_changed: int
    pillars_found: int
    pillars_kept: int
    sweeps_used: int
    sweeps_left_out: int
    sweeps_over_capacity: int


class AnyPillars(Protocol):
    """What the pillars of either kind of model tell. `pillars.Pillars` explains the counts."""

    found: int
    out_of_range: int
    beyond_full: int
    lost_in_shuffle: int
    ground: "GroundMap | None"  # None if the model needs none

    @property
    def kept(self) -> int:
        """The number of pillars that the model sees."""

    @property
    def tensors(self) -> Tensors:
        """The inputs of the model's first graph, by name."""


class SkipReason(NamedTuple):
    """The reason why the network is not run on a frame, with advice for the user."""

    reason: str
    advice: str
    is_misuse: bool = False  # the input is set up wrongly, so later frames will fail too


def find_autoware_skip_reason(pillars: AnyPillars, config: Config) -> str | None:
    """Return the C++ node's reason to skip a frame with this number of pillars, or None."""
    min_pillars, _, max_pillars = config.voxels_num
    if pillars.found < min_pillars:
        return "too_few_voxels"
    if pillars.found > max_pillars:
        return "too_many_voxels"
    return None


def find_skip_reason(
    densified: DensifiedCloud, pillars: AnyPillars | None, config: Config
) -> SkipReason | None:
    """Return the reason to skip a frame, or None. `pillars` is None if none are built.

    The current sweep must have points in range. Past sweeps alone would hide a dead lidar.
    """
    if not densified.sweeps:
        return SkipReason("over_capacity", "The cloud alone reaches cloud_capacity. Raise it.")
    if (pillars and not pillars.found) or not _any_in_range(densified.own_rows, config):
        return _explain_missing_points(densified)
    if (
        pillars
        and config.autoware_compat
        and (reason := find_autoware_skip_reason(pillars, config))
    ):
        advice = f"It has {pillars.found} pillars, outside voxels_num. Try sampling_mode clean."
        return SkipReason(reason, advice)
    return None


def _any_in_range(rows: Points, config: Config) -> bool:
    """Tell whether any point lies on the grid. A few of them nearly always show that."""
    low, high = np.array(config.point_cloud_range, np.float32).reshape(2, 3)
    samples = rows[:: len(rows) // 16 + 1, :3], rows[:, :3]
    return any(((xyz > low) & (xyz < high)).all(axis=1).any() for xyz in samples)


def _explain_missing_points(densified: DensifiedCloud) -> SkipReason:
    xyz = densified.own_rows[:, :3].astype(np.float64)
    distance = float(np.median(np.linalg.norm(xyz, axis=1))) if len(xyz) else 0.0
    if distance < FAR_M:
        return SkipReason(
            "no_points",
            "The cloud has no usable point in range. Check the lidar, its units and ego_crop.",
        )
    return SkipReason("no_points", advise_on_far_cloud(distance), is_misuse=True)


def advise_on_far_cloud(distance_m: float) -> str:
    """Return the advice for a cloud whose points lie this far away."""
    return (
        f"The cloud lies {distance_m / 1000:.3g} km from the origin, as in a map frame, or is not in "
        "metres. Give it in the vehicle's or the sensor's frame, or set model_frame_id to base_link."
    )


def describe_overflow(stats: FrameStats, proposals_dropped: int = 0) -> str:
    """Return a warning if a frame's pillars, proposals or sweeps did not all fit, else ""."""
    if proposals_dropped:
        cure = "Crop the cloud, or check its units."
        return f"Overflow: the {proposals_dropped} farthest proposals are dropped. {cure}"
    found, kept = stats["pillars_found"], stats["pillars_kept"]
    if found > kept:
        return f"Overflow: {found} pillars, of which {kept} are kept. Crop or thin the cloud."
    if stats["sweeps_over_capacity"]:
        return "Overflow: a past sweep is left out. Raise cloud_capacity."
    return ""


def count_points_and_sweeps(
    way_in: str, sweeps: list[PosedSweep], recent: int, densified: DensifiedCloud, config: Config
) -> FrameStats:
    """Count what densification has used of `sweeps`, of which `recent` are within the age limit.

    The counts that depend on the model are 0.
    """
    used = densified.sweeps
    clouds = [sweep.cloud for sweep in used or sweeps[:1]]
    return FrameStats(
        way_in=way_in,
        sampling_mode=config.sampling_mode,
        sampling_offset=config.sampling_offset,
        points_given=sum(cloud.given for cloud in clouds),
        points_dropped=sum(cloud.given - len(cloud.rows) for cloud in clouds),
        points_densified=densified.count,
        points_lost_in_shuffle=0,
        points_out_of_range=0,
        points_beyond_full_pillar=0,
        intensities_changed=sum(cloud.intensities_changed for cloud in clouds),
        pillars_found=0,
        pillars_kept=0,
        sweeps_used=len(used),
        sweeps_left_out=len(sweeps) - len(used),
        sweeps_over_capacity=recent - len(used),
    )
