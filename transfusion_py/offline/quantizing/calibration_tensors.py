"""Pre-processes frames of a recording: some to calibrate int8 on, and others to check it on."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import FrameError, InputError
from transfusion_py.network.spec import Tensors
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.source import ReadOptions
from transfusion_py.offline.replay.feed import CloudFeeder, adapt_config
from transfusion_py.offline.replay.selection import FrameNumbers
from transfusion_py.preprocessor import Preprocessor
from transfusion_py.sensor.sensor import Sensor

_MAX_FRAMES = 32


class CalibrationTensors(NamedTuple):
    """The network's inputs for some frames. No frame is in both lists."""

    calibration: list[Tensors]
    check: list[Tensors]


def load_calibration_tensors(
    paths: Sequence[Path], reading: ReadOptions, config: Config, checks: bool
) -> CalibrationTensors:
    """Return the network's inputs for up to 32 frames, spread evenly over a recording.

    With `checks`, the later half is kept for the check. Raise InputError if too few are usable.
    """
    frames, refusal = [], "It has no clouds."
    with open_source(paths, reading) as source:
        count = source.count or sum(1 for _ in source.clouds())
        numbers = np.linspace(0, count - 1, min(count, _MAX_FRAMES)).round().astype(int).tolist()
        config = adapt_config(source, config.replace(preprocess_device="cpu"))
        sensor, preprocessor = Sensor(config), Preprocessor(config)
        feeder = CloudFeeder(sensor, source)
        for cloud in feeder.select(FrameNumbers(numbers)):
            try:
                prepared = preprocessor.build_inputs(sensor.process(feeder.load(cloud).cloud))
            except FrameError as error:
                refusal = str(error)
                continue
            if prepared.skip:
                refusal = prepared.skip.advice
            else:
                frames.append(prepared.onnx_inputs())
    if not frames:
        raise InputError(f"No frame of {paths[0]} can be used. {refusal}")
    if not checks:
        return CalibrationTensors(frames, [])
    if len(frames) < 2:
        raise InputError(
            f"{paths[0]} has one usable frame, and the check needs another. Give a longer "
            "recording, or add --no-verify."
        )
    return CalibrationTensors(frames[: len(frames) // 2], frames[len(frames) // 2 :])
