"""Chooses the field and the scale that bring a sensor's intensity to 0 to 255, as models expect."""

from typing import Any, NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import CloudError
from transfusion_py.preprocess.layout import (
    DATATYPE,
    FLOAT32,
    FLOAT64,
    INTENSITY,
    NO_INTENSITY,
    SAMPLE_PLACES,
    PointLayout,
    read_layout,
)
from transfusion_py.sensor.mount import MIN_POINTS

_REFLECTIVITY = "reflectivity"  # an Ouster's `intensity` counts photons, or is not filled in
_SATURATED = 8 * 255  # if a tenth of a cloud's values exceed this, the scale is chosen again


class Intensity(NamedTuple):
    """The values of the parameters `intensity_field` and `intensity_scale`."""

    field: str
    scale: float


class IntensityChooser:
    """Chooses from the first cloud that has values. Without `auto_setup` it only warns.

    The scale then stays, so that a surface keeps its brightness from frame to frame.

    Attributes:
        choice: The field and the scale in use.
        description: The choice in words, or "" if the cloud is read as it is.
        warning: What is wrong with a choice that the user has made, or "".
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self.choice = self._given = Intensity(config.intensity_field, config.intensity_scale)
        self._may_choose = config.sets_itself_up and config.intensity_scale == 1
        self._decided_for: list[str] | None = None  # the fields of the cloud that has decided
        self.description = self.warning = ""

    def read_layout(self, points: Any, *, is_alone: bool) -> PointLayout:
        """Return a cloud's layout with the chosen field. Raises CloudError.

        A cloud that `is_alone` may come from another sensor than the one before it.
        """
        layout = read_layout(points, self._given.field)
        if not layout.size:
            return layout
        if not layout.has("intensity"):
            self._do_without(layout)
            return layout
        is_decided = layout.field_names == self._decided_for
        if is_decided and self.choice.field != self._given.field:
            chosen = read_layout(points, self.choice.field)
        else:
            chosen = layout
        if is_decided and (not self._may_choose or self._still_fits(chosen, is_alone=is_alone)):
            return chosen
        self._decide(points, layout)
        return read_layout(points, self.choice.field)

    def _do_without(self, layout: PointLayout) -> None:
        text = f"The cloud has no intensity (its fields: {', '.join(layout.field_names)})"
        if self._config.autoware_compat:
            raise CloudError(f"{text}. Set intensity_field, or sampling_mode to clean.")
        self._decided_for = None
        if self._config.sets_itself_up:
            self.choice, self.description = self._given._replace(field=NO_INTENSITY), "no intensity"
        elif self._given.field != NO_INTENSITY:
            self.warning = (
                f"{text}, so 0 is used. Set intensity_field to the field that holds it, or to none."
            )

    def _still_fits(self, layout: PointLayout, *, is_alone: bool) -> bool:
        values = layout.read_field(layout.find_field_name(INTENSITY), SAMPLE_PLACES[::8])
        values = values * self.choice.scale
        is_dark = is_alone and (values > 0).any() and not (values > 2).any()
        return not (is_dark or (values > _SATURATED).mean() > 0.1)

    def _decide(self, points: Any, layout: PointLayout) -> None:
        name = layout.find_field_name(INTENSITY)
        peak, best = _find_peak(layout), Intensity(self._given.field, _choose_scale(layout))
        has_other = not self._given.field and _REFLECTIVITY in layout.field_names
        if has_other and name != _REFLECTIVITY and not 1 < peak <= 256:
            other = read_layout(points, _REFLECTIVITY)
            if _find_peak(other):
                best = Intensity(_REFLECTIVITY, _choose_scale(other))
        if layout.size >= MIN_POINTS and (peak or best != self._given):
            self._decided_for = layout.field_names
        if self._may_choose:
            self.choice, factor = best, "" if best.scale == 1 else f" times {best.scale:g}"
            is_changed = best != self._given
            self.description = f"intensity from '{best.field or name}'{factor}" * is_changed
        elif self._decided_for and best != self._given and not 1 < peak * self._given.scale <= 256:
            is_field = best.field != self._given.field
            cure = (
                ("intensity_field", best.field)
                if is_field
                else ("intensity_scale", f"{best.scale:.9g}")
            )
            self.warning = (
                f"The field '{name}' reaches {peak * self._given.scale:.4g}, but models expect 0 to "
                f"255. Set {cure[0]} to {cure[1]} (intensity_field and intensity_scale say what is "
                "read, and how)."
            )


def _sample_intensity(layout: PointLayout) -> Any:
    values = layout.read_field(layout.find_field_name(INTENSITY), np.arange(20_000) / 20_000)
    return values[np.isfinite(values) & (values > 0)]


def _find_peak(layout: PointLayout) -> float:
    """Return the greatest intensity but for a few outliers, or 0 if there is no positive one."""
    values = _sample_intensity(layout)
    return float(np.quantile(values, 0.999, method="higher")) if len(values) else 0.0


def _choose_scale(layout: PointLayout) -> float:
    peak, is_float = _find_peak(layout), layout.columns[INTENSITY, DATATYPE] in (FLOAT32, FLOAT64)
    if layout.size < MIN_POINTS or not peak:
        return 1.0
    if peak <= 256:
        return 255.0 if peak <= 1 and is_float else 1.0
    for factor in (255, 256, 257):  # a byte that was stretched to 16 bits
        if not (_sample_intensity(layout) % factor).any() and peak <= 255 * factor:
            return round(1 / factor + 5e-10, 9)  # rounded up, so that no value is truncated
    return float(f"{255 / peak:.3g}")
