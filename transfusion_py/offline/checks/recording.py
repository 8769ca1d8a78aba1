"""Examines an input, and works out the options with which `detect` will read it well."""

import shlex
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import FrameError, PoseError
from transfusion_py.geometry import ground
from transfusion_py.geometry.pose_history import clock_hint
from transfusion_py.geometry.transforms import BASE_FRAME, NS_PER_S
from transfusion_py.messages import cdr
from transfusion_py.offline.checks.result import FAIL, NOTE, OK, Check
from transfusion_py.offline.evaluation.sides import WORLD_FRAMES
from transfusion_py.offline.recordings.bags.reader import Bag, is_bag
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.source import Cloud, Source
from transfusion_py.offline.viewing.points import points_in
from transfusion_py.preprocess.decode import better_intensity, intensity_peak, raw_rows
from transfusion_py.preprocess.layout import layout_of

_CLOUDS = 30  # from the start


class Examination:
    """Run `checks` to its end. Then `topic` and `parameters` are what the input needs."""

    def __init__(self, path: Path, topic: str | None = None) -> None:
        self._path, self.topic = path, topic
        self.parameters: dict[str, str] = {}
        self._posed_frame = BASE_FRAME  # the frame whose place in the world is needed

    def command(self, model: str | None) -> str:
        """The command that will work."""
        words = ["transfusion", "detect", str(self._path), "-o", "detections.jsonl"]
        for option, value in (("--topic", self.topic), ("--model", model)):
            words += [option, value] if value else []
        for name, value in self.parameters.items():
            words += ["--mount", value] if name == "mount" else ["-p", f"{name}:={value}"]
        return shlex.join(words)

    def checks(self) -> Iterator[Check]:
        """Each check as it is made."""
        if self._path.exists() and is_bag(self._path):
            yield self._topics()
        with open_source([self._path], self.topic) as source:
            clouds = list(islice(source.clouds(), _CLOUDS))
            failure = "There are no clouds. Check the recording."
            for cloud in clouds:
                try:
                    if len(raw_rows(cloud.load(), Config())):
                        break
                    failure = "The first clouds have no usable point. Check the lidar."
                except FrameError as error:
                    failure = str(error)
            else:
                yield Check(FAIL, "layout", failure)
                return
            yield from self._contents(cloud)
            yield self._ground(cloud, source)
            if cloud.sequence is not None:
                yield _rate(clouds)
                yield self._poses(clouds, source)
            if cloud.record:
                yield _clock(cloud.stamp_ns, cloud.record.recorded_ns)

    def _topics(self) -> Check:
        with Bag(self._path) as bag:
            topics = bag.topics
        clouds = {name: t.messages or 0 for name, t in topics.items() if t.type == cdr.CLOUD_TYPE}
        if len(clouds) > 1 and not self.topic:
            self.topic = max(clouds, key=lambda name: ("concatenated" in name, clouds[name]))
        listing = (
            f"{name} ({t.type.rpartition('/')[2]}, {'?' if t.messages is None else t.messages})"
            for name, t in topics.items()
        )
        return Check(OK, "topics", ", ".join(listing))

    def _contents(self, cloud: Cloud) -> Iterator[Check]:
        points = cloud.load()
        layout, rows = layout_of(points), raw_rows(points, Config())
        fields = ", ".join(layout.field_names)
        yield Check(
            OK,
            "layout",
            f"{len(rows)} usable points of {layout.size} in '{cloud.frame_id}', "
            f"each {layout.point_step} bytes: {fields}",
        )
        if layout.intensity_name is None:
            yield Check(
                NOTE, "intensity", "There is none, so 0 is used. Autoware's model may find less."
            )
            return
        peak = intensity_peak(rows[:, 3])
        text = f"The field '{layout.intensity_name}' reaches {peak:.4g}."
        if better := better_intensity(layout, peak, 1.0):
            self.parameters.update([better])
        yield (
            Check(NOTE, "intensity", f"{text} Models expect 0 to 255.")
            if better
            else Check(OK, "intensity", text)
        )

    def _ground(self, cloud: Cloud, source: Source) -> Check:
        self._posed_frame = cloud.frame_id
        height = ground.ground_height(points_in(cloud, cloud.frame_id, source))
        if height is None:
            return Check(NOTE, "ground", "There are too few points nearby to find it.")
        text = f"It lies at z = {height:.1f} m."
        if abs(height) <= ground.TOLERANCE_M:
            return Check(OK, "ground", text)
        try:
            in_base = ground.ground_height(points_in(cloud, BASE_FRAME, source))
        except PoseError:
            in_base = None
        if in_base is not None and abs(in_base) <= ground.TOLERANCE_M:
            if not source.parameters:
                self.parameters["model_frame_id"] = BASE_FRAME
            return Check(
                NOTE, "ground", f"{text} In {BASE_FRAME}, through tf, it lies at {in_base:.1f} m."
            )
        self.parameters["mount"] = f"0,0,{-height:.1f},0,0,0"
        self._posed_frame = BASE_FRAME
        return Check(
            NOTE, "ground", f"{text} The cloud is in the sensor's frame, and needs a mount."
        )

    def _poses(self, clouds: list[Cloud], source: Source) -> Check:
        frame, failure = self._posed_frame, ""
        for world in WORLD_FRAMES:
            found = 0
            for cloud in clouds:
                try:
                    source.poses.lookup(world, frame, cloud.stamp_ns)
                    found += 1
                except PoseError as error:
                    failure = str(error) if not failure or "links" in failure else failure
            if 2 * found >= len(clouds):
                if world != "map":
                    self.parameters["densification_world_frame_id"] = world
                return Check(
                    OK,
                    "tf",
                    f"{found} of the first {len(clouds)} clouds have a pose of '{frame}' in '{world}'.",
                )
        self.parameters["densification_num_past_frames"] = "0"
        return Check(NOTE, "tf", f"{failure} Without poses, each cloud is used alone.")


def _rate(clouds: list[Cloud]) -> Check:
    steps = np.diff([cloud.stamp_ns for cloud in clouds]) / NS_PER_S
    if not len(steps):
        return Check(OK, "rate", "There is one cloud.")
    if (steps <= 0).any():
        return Check(
            NOTE, "rate", "Stamps repeat or go back. Past sweeps are forgotten when they go back."
        )
    period = float(np.median(steps))
    return Check(
        OK,
        "rate",
        f"{1 / period:.1f} Hz, with {(steps > 1.5 * period).sum()} gaps in the first {len(clouds)} clouds.",
    )


def _clock(stamp_ns: int, recorded_ns: int) -> Check:
    delay = (recorded_ns - stamp_ns) / NS_PER_S
    if clock_hint(abs(delay)):
        return Check(
            NOTE,
            "clock",
            f"The stamps are {abs(delay):.0f} s from the recorder's clock. Only tf must share theirs.",
        )
    return Check(OK, "clock", f"A cloud was recorded {1e3 * delay:.0f} ms after its stamp.")
