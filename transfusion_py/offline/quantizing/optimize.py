"""`model optimize`: writes a quantized model as an ordinary model folder."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path

import yaml

from transfusion_py.config import Config
from transfusion_py.errors import TransfusionError
from transfusion_py.network.files import replacing
from transfusion_py.network.models import Model
from transfusion_py.network.optimizer import select_graph_to_quantize
from transfusion_py.network.providers import Graph
from transfusion_py.network.published import ML_PACKAGE_FILE, ONNX_FILE
from transfusion_py.offline.outputs import record_files
from transfusion_py.offline.quantizing.agreement import Agreement, compare_models
from transfusion_py.offline.quantizing.calibration_tensors import CalibrationTensors
from transfusion_py.offline.quantizing.int8 import quantize
from transfusion_py.offline.reports.tables import escape_markdown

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


class DisagreementError(TransfusionError):
    """The quantized model's boxes differ from those of its source."""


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
