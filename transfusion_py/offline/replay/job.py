"""Detects in one input: into an output with its run record, or as a Python iterator."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from transfusion_py.config import Config
from transfusion_py.detector import Detector
from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.network.models import Model, resolve_model
from transfusion_py.network.network import Network
from transfusion_py.offline.outputs import OutputGuard
from transfusion_py.offline.recordings.inputs import is_one_input, open_source
from transfusion_py.offline.recordings.results import Output, open_output
from transfusion_py.offline.recordings.run_record import (
    FrameCounter,
    RunRecord,
    describe_input,
    is_of_input,
    writing_record,
)
from transfusion_py.offline.recordings.source import CloudSource, ReadOptions
from transfusion_py.offline.replay.loop import Replay, adapt_config
from transfusion_py.offline.replay.options import InputOptions, TimeWindow
from transfusion_py.pipeline import Pipeline

# A callback that takes the number of frames done, and their total if that is known.
Progress = Callable[[int, int | None], None]

PathName = str | os.PathLike[str]


@dataclass(frozen=True)
class ReplayJob:
    """One run of `detect` on one input. It can be sent to another process.

    Check `output` with an `OutputGuard` before running the job.
    """

    inputs: tuple[Path, ...]
    output: Output
    model: str | None = None
    options: InputOptions = field(default_factory=InputOptions)
    threads: int = 0  # the number of threads to use if the parameter num_threads is 0

    def guard_inputs(self, force: bool) -> OutputGuard:
        """Return a guard that knows all the files which this job reads."""
        model, _ = resolve_model(self.model, self.options.parameters)
        return OutputGuard([*self.inputs, *self.options.files, *model.files], force)

    def settings(self, model: Model) -> dict[str, Any]:
        """Return all that decides the output's bytes, besides the input."""
        options = self.options
        settings = {
            **{
                name: value
                for name, value in vars(options.reading).items()
                if value not in ((), "")
            },
            "model": model.sha256,
            "model_parameters": model.own_parameters(),
            "parameters": options.parameters,
            **asdict(options.selection),
            "perturb": options.perturb,
            "seed": options.seed,
            "storage": None if self.output.is_jsonl else self.output.storage,
            "with_input": self.output.with_input,
        }
        return dict(json.loads(json.dumps(settings, default=str)))

    def has_settings_of(self, record: RunRecord, model: Model, ignored: Sequence[str] = ()) -> bool:
        """Tell whether an earlier run had the settings of this job, but for the `ignored` ones."""
        then, now = record.get("settings", {}), self.settings(model)
        names = (then.keys() | now.keys()) - {*ignored, "input_bytes", "input_changed_ns"}
        return all(then.get(name) == now.get(name) for name in names)

    def has_input_of(self, record: RunRecord) -> bool:
        """Tell whether this job's input is as an earlier run has read it."""
        return is_of_input(record, [*self.inputs, *self.options.reading.files])

    def run(self, progress: Progress | None = None) -> RunRecord:
        """Detect, write the output and its record, and return the record."""
        options, output, counter = self.options, self.output, FrameCounter()
        with (
            open_source(self.inputs, options.reading) as source,
            writing_record(output.path) as write_record,
        ):
            pipeline = load_pipeline(source, self.model, options.parameters, self.threads)
            origin = describe_input(self.inputs, source.topic, options.reading)
            record = RunRecord(input=origin, settings=self.settings(pipeline.detector.model))
            total = options.count_frames(source)
            with open_output(output, source, pipeline.config.message_package) as write:
                replay = Replay(pipeline, source, options.perturbation)
                read = replay.run_with_obstacles if output.with_input else replay.run
                for step in read(options.selection):
                    write(step.frame, step.cloud)
                    counter.add(step.frame, step.result.timings if step.result else {})
                    if pipeline.mount:
                        origin["frame_id"] = step.cloud.frame_id
                    if progress:
                        progress(counter.frames, total)
                return write_record({**record, **describe_pipeline(pipeline), **counter.results()})


def describe_pipeline(pipeline: Pipeline) -> RunRecord:
    """Return the part of a run record that names the model and the parameters."""
    detector, config, setup = pipeline.detector, pipeline.config, pipeline.sensor.setup
    given_mount = pipeline.mount if config.mount else ()
    rewrites = list(detector.network.session.graph.rewrites)
    return {
        "model": {
            "name": detector.model.name,
            "sha256": detector.model.sha256,
            "rewrites": rewrites,
        },
        "provider": detector.network.provider,
        "parameters": {**config.as_dict(), "mount": given_mount, **setup.parameters},
        "setup": {"summary": setup.summary, "mount": setup.mount},
    }


def load_pipeline(
    source: CloudSource, model: str | None, given: Mapping[str, Any], threads: int = 0
) -> Pipeline:
    """Load a model into a new pipeline, with the parameters that the source needs."""
    found, config = resolve_model(model, given)
    network = _load_network(
        found, found.sha256, config.replace(num_threads=config.num_threads or threads)
    )
    config = adapt_config(source, config)
    return Pipeline(Detector(found, config, reuse_buffers=True, network=network))


@lru_cache(maxsize=1)
def _load_network(model: Model, sha256: str, config: Config) -> Network:
    """Load a network. A worker keeps it from one bag to the next, unless its hash has changed."""
    return Network(model, config)


def detect_recording(
    recording: PathName | Sequence[PathName],
    detector: Detector | None = None,
    *,
    topic: str | Sequence[str] | None = None,
    tf_topic: str | Sequence[str] = (),
    columns: str | Sequence[str] = (),
    stamps: float | PathName | None = None,
    poses: PathName | None = None,
    mount: Any = None,
    start: float = 0.0,
    duration: float | None = None,
    stride: int = 1,
    perturb: str | Sequence[str] = (),
    seed: int = 0,
    track: bool = False,
    obstacles: bool = True,
) -> Iterator[BoxesAtStamp]:
    """Detect in a recording, and yield the frames that `transfusion detect` would write.

    Args:
        recording: A bag, a data set, a folder of cloud files, or a list of such files.
        detector: Provides the model and the parameters, and is not changed. None loads the default.
        topic: The bag's cloud topic, if it has several lidars. A list merges them.
        tf_topic: The bag's tf topics, if they have unusual names.
        columns: The names of the columns of .bin and .npy files.
        stamps: For cloud files, the period in seconds, `"names"`, or a file of stamps.
        poses: For cloud files, a file of poses in KITTI's or TUM's form. For a bag, a topic.
        mount: x, y, z (m), roll, pitch, yaw (degrees), or `"auto"`. It replaces the detector's.
        start: The seconds to leave out after the first cloud.
        duration: The seconds to read from `start` on. None reads to the end.
        stride: Detect in every Nth cloud.
        perturb: Perturbations such as `"dropout:0.1"`, drawn with `seed`.
        seed: The seed of the perturbations.
        track: Follow objects over time, and give each frame its `tracks`.
        obstacles: Give each frame its `obstacles`, which take up to about 1 MB.

    Yields:
        Each selected cloud's stamp, frame id, status and boxes, and its pose `world_from_cloud`.

    Raises:
        InputError: The recording cannot be read, or every frame of it is refused.
        ConfigError: An option is wrong.
    """
    paths = (
        [Path(recording)]
        if isinstance(recording, str | os.PathLike)
        else list(map(Path, recording))
    )
    if not paths or not is_one_input(paths):
        raise InputError("These are not one recording. Call detect_recording for each.")
    options = InputOptions(
        reading=ReadOptions.parse(_as_tuple(topic), _as_tuple(tf_topic), columns, stamps, poses),
        selection=TimeWindow(start, duration, stride),
        perturb=_as_tuple(perturb),
        seed=seed,
    )
    loaded = detector or Detector.load()
    config = loaded.config if mount is None else loaded.config.replace(mount=mount)
    with open_source(paths, options.reading) as source:
        config = adapt_config(source, config)
        own = Detector(loaded.model, config, reuse_buffers=True, network=loaded.network)
        replay = Replay(Pipeline(own, tracking=track), source, options.perturbation)
        read = replay.run_with_obstacles if obstacles else replay.run
        for step in read(options.selection):
            yield step.frame


def _as_tuple(texts: str | Sequence[str] | None) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts or ())
