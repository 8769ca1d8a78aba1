"""Warns of intensities and time lags that are not what models expect."""

import logging
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.errors import CloudError
from transfusion_py.preprocess.layout import INTENSITY, NO_INTENSITY, TIME_LAG, PointLayout

log = logging.getLogger(__name__)

MAX_LAG_S = 10.5  # a hundred sweeps at 10 Hz
_MIN_POINTS = 100  # with fewer, a cloud's values say nothing about its sensor


class ColumnChecks:
    """Checks the intensity and time lag columns of a sensor's clouds. Each warning comes once."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._knows_of_no_intensity = config.intensity_field == NO_INTENSITY
        self._has_checked_values = False

    def check(self, layout: PointLayout, read_rows: Callable[[], NDArray[np.float32]]) -> None:
        """Check a cloud's fields, and the values of the first one that is large enough."""
        if layout.size and not layout.has("intensity"):
            self._report_missing_intensity(layout)
        elif layout.size >= _MIN_POINTS and not self._has_checked_values:
            self._has_checked_values = True
            self._check_values(layout, read_rows())

    def _report_missing_intensity(self, layout: PointLayout) -> None:
        text = f"The cloud has no intensity (its fields: {', '.join(layout.field_names)})"
        if self._config.autoware_compat:
            raise CloudError(f"{text}. Set intensity_field, or sampling_mode to clean.")
        if not self._knows_of_no_intensity:
            self._knows_of_no_intensity = True
            log.warning(
                "%s, so 0 is used. Set intensity_field to the field that holds it, or to none.",
                text,
            )

    def _check_values(self, layout: PointLayout, rows: NDArray[np.float32]) -> None:
        peak, scale = find_peak(rows[:, INTENSITY]), self._config.intensity_scale
        if better := suggest_intensity_option(layout, peak, scale):
            log.warning(
                "The field '%s' reaches %.4g, but models expect 0 to 255. Set %s to %s "
                "(intensity_field and intensity_scale say what is read, and how).",
                *(layout.intensity_name, peak * scale, *better),
            )
        if layout.has("time_lag") and (lag := find_peak(abs(rows[:, TIME_LAG]))) > MAX_LAG_S:
            log.warning(
                "The time_lag column reaches %.4g s. If it is a ring or a stamp, leave it out.", lag
            )


def find_peak(values: NDArray[np.float32]) -> float:
    """Return the greatest finite value, or 0 if there is no positive one."""
    return float(values[np.isfinite(values)].max(initial=0))


def suggest_intensity_option(
    layout: PointLayout, peak: float, scale: float
) -> tuple[str, str] | None:
    """Return the parameter to set and its value, or None if `peak` times `scale` suits 0 to 255."""
    if peak == 0 or 1 < peak * scale <= 256:
        return None
    if peak <= 1:
        return "intensity_scale", "255"
    if peak <= 256:
        return "intensity_scale", "1"
    if "reflectivity" in layout.field_names and layout.intensity_name != "reflectivity":
        return "intensity_field", "reflectivity"  # an Ouster's intensity counts photons
    return "intensity_scale", f"{255 / peak:.3g}"
