"""Examines an input, and works out the options with which `detect` will read it well."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from pathlib import Path

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import FrameError, GroundError, PoseError, UnlinkedError
from transfusion_py.geometry import mount, transforms
from transfusion_py.geometry.clocks import explain_clock_gap
from transfusion_py.geometry.ground import find_ground
from transfusion_py.geometry.transforms import BASE_FRAME, NS_PER_S, Transform
from transfusion_py.messages import cdr
from transfusion_py.offline.checks.ego_points import ego_box
from transfusion_py.offline.checks.result import FAIL, NOTE, OK, Check
from transfusion_py.offline.evaluation.alignment import WORLD_FRAMES
from transfusion_py.offline.recordings.bags.reader import Bag, is_bag
from transfusion_py.offline.recordings.cloud_files import (
    UNDO_KITTI_SCALE,
    ColumnsError,
    has_kitti_scale,
)
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.source import CloudSource, ReadOptions, RecordedCloud
from transfusion_py.offline.viewing.points import Points, load_points
from transfusion_py.preprocess.column_checks import better_intensity, peak_of
from transfusion_py.preprocess.decode import read_raw_points
from transfusion_py.preprocess.frame_stats import FAR_M, far_cloud_advice
from transfusion_py.preprocess.layout import INTENSITY, read_layout

_CLOUDS = 30  # from the start


class Examination:
    """Run `checks` to its end. Then `reading` and `parameters` are what the input needs."""

    def __init__(self, path: Path, reading: ReadOptions) -> None:
        self._path, self.reading = path, reading
        self.parameters: dict[str, str] = {}
        self._level_frame: str | None = None  # where the ground is level, if that is known
        self._mount: Transform | None = None

    def command(self, model: str | None) -> str:
        """The command that will work."""
        options = [
            ("--topic", self.reading.topic),
            *(("--tf-topic", topic) for topic in self.reading.tf_topics),
            ("--columns", ",".join(self.reading.columns)),
            ("--model", model),
        ]
        for name, value in self.parameters.items():
            options.append(("--mount", value) if name == "mount" else ("-p", f"{name}:={value}"))
        words = [word for option, value in options if value for word in (option, value)]
        return shlex.join(
            ["transfusion", "detect", str(self._path), "-o", "detections.jsonl", *words]
        )

    def checks(self) -> Iterator[Check]:
        """Each check as it is made."""
        if self._path.exists() and is_bag(self._path):
            yield self._topics()
        else:
            yield from self._columns()
        with open_source([self._path], self.reading) as source:
            clouds = list(islice(source.clouds(), _CLOUDS))
            try:
                usable = _from_first_usable(clouds)
            except FrameError as error:
                yield Check(FAIL, "layout", str(error))
                return
            first = usable[0]
            yield _layout(first)
            yield self._intensity(first)
            yield self._ground(usable, source)
            yield from self._ego_points(usable, source)
            if first.sequence is not None:
                yield _rate(clouds)
                yield self._poses(usable, source)
            if first.record:
                yield _clock(first.stamp_ns, first.record.recorded_ns)

    def _topics(self) -> Check:
        with Bag(self._path) as bag:
            topics = bag.topics
        clouds = {name: t.messages or 0 for name, t in topics.items() if t.type == cdr.CLOUD_TYPE}
        if len(clouds) > 1 and not self.reading.topic:
            best = max(clouds, key=lambda name: ("concatenated" in name, clouds[name]))
            self.reading = replace(self.reading, topic=best)
        listing = (
            f"{name} ({t.type.rpartition('/')[2]}, {'?' if t.messages is None else t.messages})"
            for name, t in topics.items()
        )
        return Check(OK, "topics", ", ".join(listing))

    def _columns(self) -> Iterator[Check]:
        with open_source([self._path], self.reading) as source:
            try:
                for cloud in islice(source.clouds(), 1):
                    cloud.load()
            except ColumnsError as error:
                self.reading = replace(self.reading, columns=tuple(error.columns.split(",")))
                yield Check(NOTE, "columns", str(error))
            except FrameError:
                return  # the check of the layout reports it

    def _intensity(self, cloud: RecordedCloud) -> Check:
        points = cloud.load()
        layout = read_layout(points)
        if layout.intensity_name is None:
            text = "There is none, so 0 is used. Autoware's model may find less."
            return Check(NOTE, "intensity", text)
        peak = peak_of(read_raw_points(points, Config())[:, INTENSITY])
        if has_kitti_scale(cloud.file or "") and peak > 2 * 255:
            self.parameters["intensity_scale"] = UNDO_KITTI_SCALE
            text = f"It reaches {peak / 255:.4g}, but a .bin file's is taken to run from 0 to 1."
            return Check(NOTE, "intensity", text)
        text = f"The field '{layout.intensity_name}' reaches {peak:.4g}."
        if better := better_intensity(layout, peak, 1.0):
            self.parameters.update([better])
            return Check(NOTE, "intensity", f"{text} Models expect 0 to 255.")
        return Check(OK, "intensity", text)

    def _ground(self, clouds: list[RecordedCloud], source: CloudSource) -> Check:
        first = clouds[0]
        points = load_points(first, first.frame_id, source)
        try:
            ground = find_ground(points)
            text = f"It {mount.in_words(ground)}."
        except GroundError as error:
            ground, text = None, f"It cannot be found: {error}."
        if ground and mount.is_level(ground):
            self._level_frame = first.frame_id
            return Check(OK, "ground", text)
        with suppress(FrameError):
            if mount.is_level(in_base := find_ground(load_points(first, BASE_FRAME, source))):
                self._level_frame = BASE_FRAME
                if not source.parameters:
                    self.parameters["model_frame_id"] = BASE_FRAME
                text += f" In {BASE_FRAME}, through tf, it {mount.in_words(in_base)}."
                return Check(NOTE, "ground", text)
        if (distance := float(np.median(np.linalg.norm(points, axis=1)))) > FAR_M:
            return Check(FAIL, "ground", far_cloud_advice(distance))
        if ground is None:
            return Check(NOTE, "ground", text)
        found = _mount_of(clouds, source)
        self.parameters["mount"] = mount.as_text(found)
        self._level_frame, self._mount = BASE_FRAME, transforms.from_euler(*found)
        text += " The cloud is in the sensor's frame, and needs a mount."
        return Check(NOTE, "ground", text)

    def _ego_points(self, clouds: list[RecordedCloud], source: CloudSource) -> Iterator[Check]:
        if self._level_frame is None:
            return
        if box := ego_box(list(_readable(clouds, self._level_frame, source, self._mount))):
            self.parameters["ego_crop"] = f"[{mount.as_text(box)}]"
            text = "Some points ride along with the sensor. ego_crop keeps boxes off the vehicle."
            yield Check(NOTE, "ego vehicle", text)

    def _poses(self, clouds: list[RecordedCloud], source: CloudSource) -> Check:
        frames, failure = [clouds[0].frame_id], ""
        if self._mount is not None:
            frames.insert(0, BASE_FRAME)
        for world, frame in product(WORLD_FRAMES, frames):
            found = 0
            for cloud in clouds:
                try:
                    source.lookup_for(cloud)(world, frame, cloud.stamp_ns)
                    found += 1
                except UnlinkedError as error:
                    failure = failure or str(error)
                except PoseError as error:
                    failure = str(error)
            if 2 * found >= len(clouds):
                if world != "map":
                    self.parameters["densification_world_frame_id"] = world
                text = f"{found} of the first {len(clouds)} clouds have a pose of '{frame}' in '{world}'."
                return Check(OK, "tf", text)
        self.parameters["densification_num_past_frames"] = "0"
        return Check(NOTE, "tf", f"{failure} Without poses, each cloud is used alone.")


def _from_first_usable(clouds: list[RecordedCloud]) -> list[RecordedCloud]:
    """Raises FrameError if no cloud has a point."""
    failure = FrameError("There are no clouds. Check the recording.")
    for number, cloud in enumerate(clouds):
        try:
            if len(read_raw_points(cloud.load(), Config())):
                return clouds[number:]
            failure = FrameError("The first clouds have no usable point. Check the lidar.")
        except FrameError as error:
            failure = error
    raise failure


def _readable(
    clouds: list[RecordedCloud], frame_id: str, source: CloudSource, move: Transform | None = None
) -> Iterator[Points]:
    for cloud in clouds:
        with suppress(FrameError):
            yield load_points(cloud, frame_id, source, move)


def _mount_of(clouds: list[RecordedCloud], source: CloudSource) -> mount.Mount:
    """What `mount: auto` would find."""
    fits = []
    for points in _readable(clouds[: mount.CLOUDS_TO_FIT], "", source):
        with suppress(GroundError):
            fits.append(find_ground(points))
    return mount.levelling(mount.most_typical(fits))


def _layout(cloud: RecordedCloud) -> Check:
    points = cloud.load()
    layout, rows = read_layout(points), read_raw_points(points, Config())
    text = (
        f"{len(rows)} usable points of {layout.size} in '{cloud.frame_id}', "
        f"each {layout.point_step} bytes: {', '.join(layout.field_names)}"
    )
    return Check(OK, "layout", text)


def _rate(clouds: list[RecordedCloud]) -> Check:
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
    if explain_clock_gap(abs(delay)):
        return Check(
            NOTE,
            "clock",
            f"The stamps are {abs(delay):.0f} s from the recorder's clock. Only tf must share theirs.",
        )
    return Check(OK, "clock", f"A cloud was recorded {1e3 * delay:.0f} ms after its stamp.")
