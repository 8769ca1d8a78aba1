"""Compares a quantized model's boxes with its source's, by the checks of `compare`."""

from collections.abc import Sequence
from statistics import median
from time import perf_counter
from typing import NamedTuple

from transfusion_py.config import Config
from transfusion_py.detector import load_runner
from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.network.models import Model
from transfusion_py.network.spec import unpack_outputs
from transfusion_py.offline.evaluation import tolerances
from transfusion_py.offline.evaluation.differences import compare_boxes
from transfusion_py.offline.reports.tables import Table, format_number
from transfusion_py.postprocess.postprocessor import Postprocessor
from transfusion_py.preprocess.frame_stats import AnyPillars

_SAFE_SHARE = 0.7  # `is_close` allows only this share of each tolerance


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
