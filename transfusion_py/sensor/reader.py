"""Decodes a sensor's clouds: chooses their intensity, reads point times, and joins several lidars."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from transfusion_py.config import Config
from transfusion_py.errors import CloudError
from transfusion_py.geometry import Points
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.preprocess.decode import DecodedCloud, PointTimes, decode_cloud
from transfusion_py.preprocess.densify import PosedSweep, write_sweep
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
from transfusion_py.sensor.deskew import find_point_times
from transfusion_py.sensor.frames import Location, StampedCloud
from transfusion_py.sensor.mount import MIN_POINTS

_REFLECTIVITY = "reflectivity"  # an Ouster's `intensity` counts photons, or is not filled in
_SATURATED = 8 * 255  # if a tenth of a cloud's values exceed this, the scale is chosen again


class CloudReader:
    """Decodes the clouds of one frame into one array.

    Attributes:
        intensity: The chooser of the first lidar. Each other lidar has its own.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self.intensity = IntensityChooser(config)
        self._other_intensities: dict[str | None, IntensityChooser] = {}
        self._other_storage: Points | None = None

    def read(
        self, cloud: StampedCloud, location: Location, storage: Points | None, room: int
    ) -> tuple[DecodedCloud, PointLayout, bool]:
        """Return a frame's points in the cloud's frame, its layout, and whether points have times.

        If they have, or if there are further clouds, the last column is each point's time after
        the stamp, and `deskew` must follow. `storage` and `room` are those of `decode_cloud`.
        """
        is_first_silent = cloud.points is None and bool(location.others)
        points = np.empty((0, 4)) if is_first_silent else cloud.points
        layout = self.intensity.read_layout(points, is_alone=cloud.is_alone)
        others = [
            (other, move, self._choose_intensity(other).read_layout(other.points, is_alone=False))
            for other, move in location.others
        ]
        times = self._find_times(layout, cloud, location)
        room += sum(own.size for _, _, own in others)
        decoded = self.decode(layout, times=times, storage=storage, room=room)
        for other, move, own in others:
            own_times = self._find_times(own, other, location)
            scale = self._choose_intensity(other).choice.scale
            part = self.decode(own, scale, times=own_times, storage=self._other_storage)
            self._other_storage, times = part.storage, times or own_times
            start, end = len(decoded.rows), len(decoded.rows) + len(part.rows)
            later_s = (other.stamp_ns - cloud.stamp_ns) / NS_PER_S
            write_sweep(PosedSweep(part, later_s, move), decoded.storage[start:end])
            decoded = replace(
                decoded,
                rows=decoded.storage[:end],
                given=decoded.given + part.given,
                intensities_changed=decoded.intensities_changed + part.intensities_changed,
            )
        return decoded, layout, times is not None

    def decode(self, layout: PointLayout, scale: float = 0.0, **options: Any) -> DecodedCloud:
        """Decode one cloud, by default with the first lidar's scale. See `decode_cloud`."""
        scale = scale or self.intensity.choice.scale
        return decode_cloud(layout, scale, drop_zero=self._config.drop_zero_points, **options)

    def _choose_intensity(self, other: StampedCloud) -> "IntensityChooser":
        if other.frame_id not in self._other_intensities:
            self._other_intensities[other.frame_id] = IntensityChooser(self._config)
        return self._other_intensities[other.frame_id]

    def _find_times(
        self, layout: PointLayout, cloud: StampedCloud, location: Location
    ) -> PointTimes | None:
        is_wanted = location.motion and self._config.sets_itself_up and self._config.deskew
        return find_point_times(layout, cloud.stamp_ns) if is_wanted else None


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
