"""`model optimize`: calibrates a quantized model, compares it with its source, and writes its folder."""

import logging
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np
import yaml

from transfusion_py.config import Config
from transfusion_py.detector import load_runner
from transfusion_py.errors import InputError, TransfusionError
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.network.files import replacing
from transfusion_py.network.models import Model
from transfusion_py.network.optimizer import select_graph_to_quantize
from transfusion_py.network.providers import Graph
from transfusion_py.network.published import ML_PACKAGE_FILE, ONNX_FILE
from transfusion_py.network.spec import unpack_outputs
from transfusion_py.offline.evaluation import tolerances
from transfusion_py.offline.evaluation.differences import compare_boxes
from transfusion_py.offline.outputs import record_files
from transfusion_py.offline.quantizing.int8 import quantize
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.replay.loop import Replay
from transfusion_py.offline.replay.options import FrameNumbers, InputOptions
from transfusion_py.offline.replay.stored_boxes import list_clouds
from transfusion_py.offline.reports.tables import Table, escape_markdown, format_number
from transfusion_py.postprocess.postprocessor import Postprocessor
from transfusion_py.preprocess.frame_stats import AnyPillars

log = logging.getLogger(__name__)

NOTE_FILE = "OPTIMIZED.md"
# How many of the first convolutions stay in float32, in the order of the attempts. Early layers have
# the widest outliers, and so lose most in eight bits.
_KEEP_FLOAT = (0, 2, 4)
_MODEL_PARAMETERS = (
    "class_names",
    "voxels_num",
    "point_cloud_range",
    "voxel_size",
    "num_proposals",
)

_MAX_FRAMES = 32

_SAFE_SHARE = 0.7  # `is_close` allows only this share of each tolerance


class DisagreementError(TransfusionError):
    """The quantized model's boxes differ from those of its source."""


class CalibrationTensors(NamedTuple):
    """The network's inputs for some frames. No frame is in both lists."""

    calibration: list[AnyPillars]
    check: list[AnyPillars]


class Agreement(NamedTuple):
    """How well a quantized model agrees with its source on some frames, and how fast each is.

    Attributes:
        frames: The number of frames compared.
        objects: The number of objects that both models find.
        values: The measured value of each check, by its name.
        failed: The names of the checks that exceed their tolerance.
        source_ms: The source network's median time per frame.
        quantized_ms: The quantized network's median time per frame.
    """

    frames: int
    objects: int
    values: dict[str, float | None]
    failed: list[str]
    source_ms: float
    quantized_ms: float

    @property
    def is_close(self) -> bool:
        """Whether every check is so far within its tolerance that other frames should pass too."""
        limits = tolerances.DEFAULTS
        return all(
            (value or 0) <= _SAFE_SHARE * limits[name] for name, value in self.values.items()
        )

    def build_table(self) -> Table:
        """Return a table with each check's value and tolerance."""
        rows = []
        for name, value in self.values.items():
            mark = "FAILS" if name in self.failed else ""
            rows.append(
                [name, format_number(value), format_number(tolerances.DEFAULTS[name]), mark]
            )
        title = (
            f"Against its source, on {self.frames} other frames with {self.objects} shared objects"
        )
        return Table(title, ["Check", "Value", "Tolerance", ""], rows)

    def summarize(self) -> list[str]:
        """Return one line on the speed, and one with the verdict."""
        verdict = f"differ, in {', '.join(self.failed)}" if self.failed else "agree"
        return [
            f"The network takes {self.quantized_ms:.0f} ms, against {self.source_ms:.0f} ms: "
            f"{self.source_ms / self.quantized_ms:.1f} times as fast.",
            f"Verdict: {verdict}",
        ]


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


def write_int8(
    source: Model,
    config: Config,
    frames: CalibrationTensors,
    out: Path,
    show: Callable[[Agreement], None],
) -> None:
    """Quantize a model, and write it as the model folder `out`.

    If `frames.check` is not empty, the result is compared with its source on those frames.
    `show` gets that comparison. If they disagree, raise DisagreementError and write nothing.
    """
    if source.is_small:
        log.warning("int8 has little effect on the small model: only its backbone is quantized.")
    with replacing(out) as folder:
        folder.mkdir()
        for file in (*source.parameter_files, *source.graph_paths[1:]):
            shutil.copyfile(file, folder / file.name)
        if not (folder / ML_PACKAGE_FILE).exists():
            parameters = {name: config.as_dict()[name] for name in _MODEL_PARAMETERS}
            sections = {"/**": {"ros__parameters": parameters}}
            (folder / ML_PACKAGE_FILE).write_text(yaml.safe_dump(sections, default_flow_style=None))
        graph = select_graph_to_quantize(source, config)
        count = _quantize_within_tolerance(graph, folder / ONNX_FILE, config, frames)
        lines = [
            f"{count} convolutions of {source.name} (SHA-256 {source.sha256}) in int8, calibrated "
            f"on {len(frames.calibration)} frames."
        ]
        if graph.rewrites:
            lines.append(f"Its graph was rewritten first: {', '.join(graph.rewrites)}.")
        if frames.check:
            found = compare_models(
                source, Model(out.name, folder / ONNX_FILE), config, frames.check
            )
            show(found)
            if found.failed:
                raise DisagreementError(
                    "The int8 model disagrees with its source, so no folder is written. Calibrate "
                    "on a longer recording, or keep it with --no-verify and score it with evaluate."
                )
            lines += found.summarize()
        else:
            lines.append("It was not checked against its source.")
        note = "\n\n".join(map(escape_markdown, lines)) + "\n"
        (folder / NOTE_FILE).write_text(note, "utf-8", "backslashreplace")
        record_files(folder, list(folder.iterdir()))


def _quantize_within_tolerance(
    graph: Graph, target: Path, config: Config, frames: CalibrationTensors
) -> int:
    """Quantize, with more and more convolutions left in float32 until the boxes agree.

    Only the calibration frames decide that, so those of the check stay unseen. Return the number of
    int8 convolutions.
    """
    tensors = [pillars.tensors for pillars in frames.calibration]
    for keep_float in _KEEP_FLOAT:
        count = quantize(graph, target, tensors, keep_float)
        if not frames.check or keep_float == _KEEP_FLOAT[-1]:
            break
        quantized = Model(target.parent.name, target)
        if compare_models(graph.model, quantized, config, frames.calibration).is_close:
            break
        log.info(
            "With %d convolutions in int8 the boxes change too much, so fewer are tried.", count
        )
    return count


def compare_models(
    source: Model, quantized: Model, config: Config, frames: Sequence[AnyPillars]
) -> Agreement:
    """Run both models on the frames, loaded as `detect` loads them, and compare their boxes.

    Raise InputError if neither finds an object.
    """
    (expected, source_ms), (found, quantized_ms) = (
        _detect_and_time(model, config, frames) for model in (source, quantized)
    )
    differences = compare_boxes(expected, found, config.score_threshold)
    if differences.is_empty:
        raise InputError(
            "Neither model clearly finds an object, so nothing can be checked. Calibrate on a "
            "recording with road users in it, or add --no-verify."
        )
    values, failed = (
        tolerances.measure_checks(differences),
        list(tolerances.find_failed_checks(differences)),
    )
    return Agreement(len(frames), len(differences.in_a), values, failed, source_ms, quantized_ms)


def _detect_and_time(
    model: Model, config: Config, frames: Sequence[AnyPillars]
) -> tuple[list[Boxes], float]:
    """Return each frame's boxes, and the network's median time in milliseconds."""
    runner, postprocess, boxes, times = load_runner(model, config), Postprocessor(config), [], []
    runner.run(frames[0])  # the first run allocates memory, so it is not timed
    for pillars in frames:
        start = perf_counter()
        outputs = runner.run(pillars).outputs
        times.append(1e3 * (perf_counter() - start))
        boxes.append(postprocess(*unpack_outputs(outputs)))
    return boxes, median(times)
