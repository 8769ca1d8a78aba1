"""`detect_recording`: the command `detect` as a Python iterator."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from transfusion_py.detector import Detector
from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.offline.recordings.inputs import is_one_input, open_source
from transfusion_py.offline.recordings.source import ReadOptions
from transfusion_py.offline.replay.frames import Replay, adapt_config
from transfusion_py.offline.replay.options import InputOptions, TimeWindow
from transfusion_py.pipeline import Pipeline

PathName = str | os.PathLike[str]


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
        for step in replay.run(options.selection):
            yield step.frame


def _as_tuple(texts: str | Sequence[str] | None) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts or ())
