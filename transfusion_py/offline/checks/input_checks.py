"""`doctor` on an input: runs its first clouds as `detect` would, and reports what was decided."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path

import numpy as np

from transfusion_py.errors import FrameError, InputError
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.network import published
from transfusion_py.network.models import resolve_model
from transfusion_py.offline.checks import FAIL, NOTE, OK, WARN, Check
from transfusion_py.offline.recordings.bag_source import BagSource
from transfusion_py.offline.recordings.cloud_files import ColumnsError
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.source import CloudSource, ReadOptions, RecordedCloud
from transfusion_py.offline.replay.loop import Replay, ReplayStep, adapt_config
from transfusion_py.offline.replay.options import TimeWindow
from transfusion_py.preprocess.layout import read_layout
from transfusion_py.sensor.ego_points import suggest_ego_crop
from transfusion_py.sensor.mount import format_mount
from transfusion_py.sensor.pose_series import explain_clock_gap
from transfusion_py.sensor.sensor import Sensor

CLOUDS_TO_CHECK = 30

_MIN_LIDAR_POINTS = 1000  # a radar gives some hundreds at most


@dataclass
class DetectCommand:
    """A `detect` command line. The checks add to it what only the user can decide."""

    paths: Sequence[Path]
    reading: ReadOptions
    model: str | None
    ego_crop: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if self.model is None and published.find_folder_on_disk() is None:
            self.model = "builtin"  # it is the default anyway, but naming it avoids a warning

    def format(self) -> str:
        """Return the command, quoted for a shell. Its output is a file that does not exist yet."""
        reading = self.reading
        options = [
            ("-o", f"{find_unused_name('detections')}.jsonl"),
            *(("--topic", topic) for topic in (reading.topic, *reading.extra_topics)),
            *(("--tf-topic", topic) for topic in reading.tf_topics),
            ("--columns", ",".join(reading.columns)),
            ("--stamps", reading.stamps),
            ("--poses", reading.poses),
            ("--model", self.model),
            ("-p", f"ego_crop:=[{format_mount(self.ego_crop)}]" if self.ego_crop else None),
        ]
        words = [word for option, value in options if value for word in (option, value)]
        return shlex.join(["transfusion", "detect", *map(str, self.paths), *words])


def find_unused_name(stem: str) -> str:
    """Return `stem`, with a number if need be, so that no output of that name is in the way."""
    names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
    suffixes = "", ".jsonl", ".jsonl.run.json", ".truth.jsonl"
    return next(name for name in names if not any(Path(name + s).exists() for s in suffixes))


def check_input(command: DetectCommand) -> Iterator[Check]:
    """Yield each check of the command's input as soon as it is done. Nothing is logged."""
    with _collect_warnings():
        yield from _check_columns(command)
    with _collect_warnings() as warnings, open_source(command.paths, command.reading) as source:
        if isinstance(source, BagSource):
            yield _list_topics(source)
        config = adapt_config(source, resolve_model(command.model, {})[1])
        replay = Replay(Sensor(config, wants_pose=True), source)
        replay.warns, steps = False, list[ReplayStep]()
        # The error that ends a run whose frames were all refused is reported below.
        with closing(replay.run(TimeWindow())) as running, suppress(InputError):
            steps.extend(islice(running, CLOUDS_TO_CHECK))
        usable = [step for step in steps if step.frame.status == "ok"]
        if usable:
            yield from _describe_clouds(usable, source)
            yield Check(OK, "set-up", replay.sensor.setup.summary or "The clouds have few points.")
            yield from _check_ego_points(command, usable)
    for warning in dict.fromkeys(warnings):
        yield Check(WARN, "clouds", warning)
    yield from _check_skipped(steps)


def _check_columns(command: DetectCommand) -> Iterator[Check]:
    """Take over the columns that the reader of a .bin or .npy file advises."""
    with open_source(command.paths, command.reading) as source:
        try:
            for cloud in islice(source.clouds(), 1):
                cloud.load()
        except ColumnsError as error:
            command.reading = replace(command.reading, columns=tuple(error.columns.split(",")))
            yield Check(NOTE, "columns", str(error))
        except FrameError:
            return  # the run reports it


def _list_topics(source: BagSource) -> Check:
    listing = ", ".join(
        f"{name} ({t.type.rpartition('/')[2]}, {'?' if t.messages is None else t.messages})"
        for name, t in source.bag.topics.items()
    )
    return Check(OK, "topics", f"{listing}. The clouds are read from {', '.join(source.topics)}.")


def _describe_clouds(steps: list[ReplayStep], source: CloudSource) -> Iterator[Check]:
    first = steps[0].cloud
    layout = read_layout(first.load())
    text = (
        f"{layout.size} points in '{first.frame_id}', each {layout.point_step} bytes: "
        f"{', '.join(layout.field_names)}"
    )
    if layout.size < _MIN_LIDAR_POINTS:
        yield Check(NOTE, "layout", f"{text}. That is few for a lidar: is this a radar?")
    else:
        yield Check(OK, "layout", text)
    if not source.assumes_period:
        yield _check_rate([step.cloud for step in steps])
    if first.record:
        yield _check_clock(first.stamp_ns, first.record.recorded_ns)


def _check_rate(clouds: list[RecordedCloud]) -> Check:
    """Report the rate and the gaps of the clouds, from their stamps."""
    steps = np.diff([cloud.stamp_ns for cloud in clouds]) / NS_PER_S
    if not len(steps) or np.median(steps) <= 0:
        return Check(OK, "rate", f"The first {len(clouds)} clouds have no period.")
    period = float(np.median(steps))
    gaps = (steps > 1.5 * period).sum()
    text = f"{1 / period:.1f} Hz, with {gaps} gaps in the first {len(clouds)} clouds."
    return Check(OK, "rate", text)


def _check_clock(stamp_ns: int, recorded_ns: int) -> Check:
    """Report how far a cloud's stamp is from the time at which it was recorded."""
    delay = (recorded_ns - stamp_ns) / NS_PER_S
    if explain_clock_gap(abs(delay)):
        text = f"The stamps are {abs(delay):.0f} s from the recorder's clock."
        return Check(NOTE, "clock", f"{text} That does no harm if tf uses the stamps' clock.")
    return Check(OK, "clock", f"A cloud was recorded {1e3 * delay:.0f} ms after its stamp.")


def _check_ego_points(command: DetectCommand, steps: list[ReplayStep]) -> Iterator[Check]:
    clouds = [step.prepared.densified.own_rows[:, :3] for step in steps if step.prepared]
    frames = steps[-1].perturbed.frames
    command.ego_crop = suggest_ego_crop(clouds, frames.network_from_output) or ()
    if command.ego_crop:
        text = "Some points ride along with the sensor. ego_crop keeps boxes off the vehicle."
        yield Check(NOTE, "ego vehicle", text)


def _check_skipped(steps: list[ReplayStep]) -> Iterator[Check]:
    causes = [
        step.refusal or step.prepared.skip.advice  # type: ignore[union-attr]
        for step in steps
        if step.frame.status != "ok"
    ]
    if not steps:
        yield Check(FAIL, "clouds", "There are no clouds. Check the recording.")
    elif len(causes) == len(steps):
        yield Check(FAIL, "clouds", f"Every cloud would be skipped. {causes[0]}")
    elif causes:
        level = WARN if any(step.refusal for step in steps) else NOTE
        text = f"{len(causes)} of the first {len(steps)} would be skipped. {causes[0]}"
        yield Check(level, "clouds", text)


class _WarningList(logging.Handler):
    """A log handler that keeps the text of each warning."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(record.getMessage())


@contextmanager
def _collect_warnings() -> Iterator[list[str]]:
    """Within the block, add the package's warnings to a list in place of showing them."""
    logger, handler = logging.getLogger("transfusion_py"), _WarningList()
    handlers, propagates = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [handler], False
    try:
        yield handler.texts
    finally:
        logger.handlers, logger.propagate = handlers, propagates
