"""Reports an input's topics, point layout, rate and clock. These checks suggest no option."""

import numpy as np

from transfusion_py.config import Config
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.offline.checks.check import NOTE, OK, Check
from transfusion_py.offline.checks.lidar_topic import MIN_LIDAR_POINTS
from transfusion_py.offline.recordings.bags.reader import Bag
from transfusion_py.offline.recordings.source import RecordedCloud
from transfusion_py.preprocess.decode import read_raw_points
from transfusion_py.preprocess.layout import read_layout
from transfusion_py.sensor.pose_series import explain_clock_gap

# Clouds come in a burst if the time between them is less than this share of the usual time.
_BURST_SHARE = 0.25


def list_topics(bag: Bag) -> Check:
    """Report each topic of a bag, with its type and its number of messages."""
    listing = (
        f"{name} ({t.type.rpartition('/')[2]}, {'?' if t.messages is None else t.messages})"
        for name, t in bag.topics.items()
    )
    return Check(OK, "topics", ", ".join(listing))


def check_layout(cloud: RecordedCloud) -> Check:
    """Report a cloud's number of points, frame and fields."""
    points = cloud.load()
    layout, count = read_layout(points), len(read_raw_points(points, Config()))
    text = (
        f"{count} usable points of {layout.size} in '{cloud.frame_id}', "
        f"each {layout.point_step} bytes: {', '.join(layout.field_names)}"
    )
    if count < MIN_LIDAR_POINTS:
        return Check(NOTE, "layout", f"{text}. That is few for a lidar: is this a radar?")
    return Check(OK, "layout", text)


def check_rate(clouds: list[RecordedCloud]) -> Check:
    """Report the rate and the gaps of clouds that share a `frame_id`, from their stamps."""
    steps = np.diff([cloud.stamp_ns for cloud in clouds]) / NS_PER_S
    if not len(steps):
        return Check(OK, "rate", "There is one cloud.")
    if (steps <= 0).any():
        text = "Stamps repeat or go back. Past sweeps are forgotten when they go back."
        return Check(NOTE, "rate", text)
    if (steps < _BURST_SHARE * np.quantile(steps, 0.75)).mean() > 1 / 3:
        text = f"The clouds come in bursts, {1e3 * steps.min():.0f} to {1e3 * steps.max():.0f} ms apart."
        return Check(NOTE, "rate", f"{text} Do several lidars share the topic?")
    period = float(np.median(steps))
    gaps = (steps > 1.5 * period).sum()
    text = f"{1 / period:.1f} Hz, with {gaps} gaps in the first {len(clouds)} clouds."
    return Check(OK, "rate", text)


def check_clock(stamp_ns: int, recorded_ns: int) -> Check:
    """Report how far a cloud's stamp is from the time at which it was recorded."""
    delay = (recorded_ns - stamp_ns) / NS_PER_S
    if explain_clock_gap(abs(delay)):
        text = f"The stamps are {abs(delay):.0f} s from the recorder's clock."
        return Check(NOTE, "clock", f"{text} That does no harm if tf uses the stamps' clock.")
    return Check(OK, "clock", f"A cloud was recorded {1e3 * delay:.0f} ms after its stamp.")
