"""Holds a quantized model against its source, by the checks of `compare`."""

from collections.abc import Sequence
from statistics import median
from time import perf_counter
from typing import NamedTuple

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.network.models import Model
from transfusion_py.network.network import Network
from transfusion_py.network.spec import Tensors
from transfusion_py.offline.comparison import tolerances
from transfusion_py.offline.comparison.differences import compare_boxes
from transfusion_py.offline.reports.tables import Table, format_number
from transfusion_py.postprocess.postprocessor import Postprocessor

_CLOSE = 0.7  # of each tolerance


class Agreement(NamedTuple):
    """On some frames."""

    frames: int
    objects: int  # that both find
    values: dict[str, float | None]
    failed: list[str]
    source_ms: float
    quantized_ms: float

    @property
    def is_close(self) -> bool:
        """Whether it leaves so much room that other frames should agree too."""
        limits = tolerances.DEFAULTS
        return all((value or 0) <= _CLOSE * limits[name] for name, value in self.values.items())

    def table(self) -> Table:
        """Each check."""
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

    def lines(self) -> list[str]:
        """The speed, and the verdict."""
        verdict = f"differ, in {', '.join(self.failed)}" if self.failed else "agree"
        return [
            f"The network takes {self.quantized_ms:.0f} ms, against {self.source_ms:.0f} ms: "
            f"{self.source_ms / self.quantized_ms:.1f} times as fast.",
            f"Verdict: {verdict}",
        ]


def agreement(
    source: Model, quantized: Model, config: Config, frames: Sequence[Tensors]
) -> Agreement:
    """Both run as they will for the user."""
    (expected, source_ms), (found, quantized_ms) = (
        _detected(model, config, frames) for model in (source, quantized)
    )
    differences = compare_boxes(expected, found, config.score_threshold)
    if differences.is_empty:
        raise InputError(
            "Neither model clearly finds an object, so nothing can be checked. Calibrate on a "
            "recording with road users in it, or add --no-verify."
        )
    values, failed = (
        tolerances.measure(differences),
        list(tolerances.find_failed_checks(differences)),
    )
    return Agreement(len(frames), len(differences.in_a), values, failed, source_ms, quantized_ms)


def _detected(model: Model, config: Config, frames: Sequence[Tensors]) -> tuple[list[Boxes], float]:
    network, postprocess, boxes, times = Network(model, config), Postprocessor(config), [], []
    network(frames[0])  # the first run takes its memory
    for inputs in frames:
        start = perf_counter()
        outputs = network(inputs)
        times.append(1e3 * (perf_counter() - start))
        boxes.append(postprocess(**outputs))
    return boxes, median(times)
