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
from transfusion_py.offline.replay.feed import adapt_config
from transfusion_py.offline.replay.perturb import Perturbation
from transfusion_py.offline.replay.selection import TimeWindow
from transfusion_py.offline.replay.steps import Replay
from transfusion_py.pipeline import Pipeline

PathName = str | os.PathLike[str]


def detect_recording(
    recording: PathName | Sequence[PathName],
    detector: Detector | None = None,
    *,
    topic: str | None = None,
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
    """The frames that `transfusion detect` would write, with the options of the same names.

    The detector lends its model and its parameters, and is not changed.
    """
    paths = (
        [Path(recording)]
        if isinstance(recording, str | os.PathLike)
        else list(map(Path, recording))
    )
    if not paths or not is_one_input(paths):
        raise InputError("These are not one recording. Call detect_recording for each.")
    reading = ReadOptions.parse(topic, _listed(tf_topic), columns, stamps, poses)
    selection = TimeWindow(start, duration, stride)
    perturbation = Perturbation(_listed(perturb), seed) if perturb else None
    lender = detector or Detector.load()
    config = lender.config if mount is None else lender.config.replace(mount=mount)
    with open_source(paths, reading) as source:
        config = adapt_config(source, config)
        own = Detector(lender.model, config, reuse_buffers=True, network=lender.network)
        for step in Replay(Pipeline(own, tracking=track), source, perturbation).run(selection):
            yield step.frame


def _listed(texts: str | Sequence[str]) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)
