"""Says whether a frame is fit for the network, and where its points went."""

from typing import NamedTuple, TypedDict

import numpy as np

from transfusion_py.config import Config
from transfusion_py.preprocess.densify import DensifiedCloud
from transfusion_py.preprocess.pillars import Pillars, any_in_range
from transfusion_py.preprocess.sweep_collector import Offer

FAR_M = 500.0  # no lidar sees so far


class FrameStats(TypedDict):
    """Where the points, pillars and sweeps of one frame went."""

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


class SkipReason(NamedTuple):
    """Why the network is not run."""

    reason: str
    advice: str
    is_misuse: bool = False  # no later frame of the same source will do better


def autoware_would_skip(pillars: Pillars, config: Config) -> str | None:
    """The C++ node's reason to skip a frame with so many pillars, if it has one."""
    least, _, most = config.voxels_num
    if pillars.found < least:
        return "too_few_voxels"
    if pillars.found > most:
        return "too_many_voxels"
    return None


def skip_of(densified: DensifiedCloud, pillars: Pillars, config: Config) -> SkipReason | None:
    """The reason to skip a frame. Past sweeps alone never make a dead lidar look alive."""
    if not densified.sweeps:
        return SkipReason("over_capacity", "The cloud alone reaches cloud_capacity. Raise it.")
    if not (pillars.found and any_in_range(densified.own_rows, config)):
        return _without_points(densified)
    if config.autoware_compat and (reason := autoware_would_skip(pillars, config)):
        advice = f"It has {pillars.found} pillars, outside voxels_num. Try sampling_mode clean."
        return SkipReason(reason, advice)
    return None


def _without_points(densified: DensifiedCloud) -> SkipReason:
    places = densified.own_rows[:, :3].astype(np.float64)
    distance = float(np.median(np.linalg.norm(places, axis=1))) if len(places) else 0.0
    if distance < FAR_M:
        return SkipReason("no_points", "The cloud has no usable point in range. Check the lidar.")
    return SkipReason("no_points", far_cloud_advice(distance), is_misuse=True)


def far_cloud_advice(distance_m: float) -> str:
    """What to tell a user whose points lie this far away."""
    return (
        f"The cloud lies {distance_m / 1000:.3g} km from the origin, as in a map frame, or is not in "
        "metres. Give it in the vehicle's or the sensor's frame, or set model_frame_id to base_link."
    )


def statistics(
    offer: Offer, young: int, densified: DensifiedCloud, pillars: Pillars, mode: str, offset: int
) -> FrameStats:
    """`young` is the number of sweeps within the age limit."""
    used = densified.sweeps
    clouds = [sweep.cloud for sweep in used or offer.sweeps[:1]]
    return FrameStats(
        way_in=offer.way_in,
        sampling_mode=mode,
        sampling_offset=offset,
        points_given=sum(cloud.given for cloud in clouds),
        points_dropped=sum(cloud.given - len(cloud.rows) for cloud in clouds),
        points_densified=densified.count,
        points_lost_in_shuffle=pillars.lost_in_shuffle,
        points_out_of_range=pillars.out_of_range,
        points_beyond_full_pillar=pillars.beyond_full,
        intensities_changed=sum(cloud.intensities_changed for cloud in clouds),
        pillars_found=pillars.found,
        pillars_kept=pillars.kept,
        sweeps_used=len(used),
        sweeps_left_out=len(offer.sweeps) - len(used),
        sweeps_over_capacity=young - len(used),
    )
