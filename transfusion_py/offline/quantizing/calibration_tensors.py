"""Pre-processes frames of a recording: some to calibrate int8 on, and others to check it on."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.detector import load_runner
from transfusion_py.errors import InputError
from transfusion_py.network.models import Model
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.replay.frames import Replay
from transfusion_py.offline.replay.options import FrameNumbers, InputOptions
from transfusion_py.offline.replay.stored_boxes import list_clouds
from transfusion_py.preprocess.frame_stats import AnyPillars

_MAX_FRAMES = 32


class CalibrationTensors(NamedTuple):
    """The network's inputs for some frames. No frame is in both lists."""

    calibration: list[AnyPillars]
    check: list[AnyPillars]


def load_calibration_tensors(
    paths: Sequence[Path], options: InputOptions, model: Model, config: Config, checks: bool
) -> CalibrationTensors:
    """Return the network's inputs for up to 32 frames, spread evenly over a recording.

    With `checks`, the later half is kept for the check. Raise InputError if too few are usable.
    """
    config = config.replace(preprocess_device="cpu")
    runner = load_runner(model, config if model.is_small else config.replace(optimize_graph=False))
    with open_source(paths, options.reading) as source:
        _, selected = list_clouds(source, options.selection)
        places = np.linspace(0, len(selected) - 1, min(len(selected), _MAX_FRAMES))
        numbers = FrameNumbers([selected[round(place)] for place in places])
        replay = Replay.without_model(config, source, options.perturbation)
        built = (runner.prepare(cloud) for _, cloud in replay.read_points(numbers))
        frames = [inputs.pillars for inputs in built if not inputs.skip]
    if not frames:
        raise InputError(
            f"No frame of {paths[0]} has pillars for this model. Check it with doctor."
        )
    if not checks:
        return CalibrationTensors(frames, [])
    if len(frames) < 2:
        raise InputError(
            f"{paths[0]} has one usable frame, and the check needs another. Give a longer "
            "recording, or add --no-verify."
        )
    return CalibrationTensors(frames[: len(frames) // 2], frames[len(frames) // 2 :])
