"""Notices intensities and time lags that are not what models expect, and names the cure."""

import logging
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import CloudError
from transfusion_py.preprocess.layout import INTENSITY, NO_INTENSITY, TIME_LAG, PointLayout

log = logging.getLogger(__name__)

MOST_LAG_S = 10.5  # a hundred sweeps at 10 Hz
_ENOUGH_TO_JUDGE = 100  # points, before their values say anything about the sensor


class ColumnChecks:
    """Each warning is given once."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._has_missed_intensity = config.intensity_field == NO_INTENSITY
        self._has_judged_values = False

    def check(self, layout: PointLayout, read_rows: Callable[[], NDArray[np.float32]]) -> None:
        """Look at a cloud's fields, and at the values of the first one that is large enough."""
        if layout.size and not layout.has("intensity"):
            self._note_missing_intensity(layout)
        elif layout.size >= _ENOUGH_TO_JUDGE and not self._has_judged_values:
            self._has_judged_values = True
            self._judge(layout, read_rows())

    def _note_missing_intensity(self, layout: PointLayout) -> None:
        text = f"The cloud has no intensity (its fields: {', '.join(layout.field_names)})"
        if self._config.autoware_compat:
            raise CloudError(f"{text}. Set intensity_field, or sampling_mode to clean.")
        if not self._has_missed_intensity:
            self._has_missed_intensity = True
            log.warning(
                "%s, so 0 is used. Set intensity_field to the field that holds it, or to none.",
                text,
            )

    def _judge(self, layout: PointLayout, rows: NDArray[np.float32]) -> None:
        peak, scale = peak_of(rows[:, INTENSITY]), self._config.intensity_scale
        if better := better_intensity(layout, peak, scale):
            log.warning(
                "The field '%s' reaches %.4g, but models expect 0 to 255. Set %s to %s "
                "(intensity_field and intensity_scale say what is read, and how).",
                *(layout.intensity_name, peak * scale, *better),
            )
        if layout.has("time_lag") and (lag := peak_of(abs(rows[:, TIME_LAG]))) > MOST_LAG_S:
            log.warning(
                "The time_lag column reaches %.4g s. If it is a ring or a stamp, leave it out.", lag
            )


def peak_of(values: NDArray[np.float32]) -> float:
    """The greatest finite value, and at least 0."""
    return float(values[np.isfinite(values)].max(initial=0))


def better_intensity(layout: PointLayout, peak: float, scale: float) -> tuple[str, str] | None:
    """The parameter to set, and its value, if the scaled intensity is far from 0 to 255."""
    if peak == 0 or 1 < peak * scale <= 256:
        return None
    if peak <= 1:
        return "intensity_scale", "255"
    if peak <= 256:
        return "intensity_scale", "1"
    if "reflectivity" in layout.field_names and layout.intensity_name != "reflectivity":
        return "intensity_field", "reflectivity"  # an Ouster's intensity counts photons
    return "intensity_scale", f"{255 / peak:.3g}"
