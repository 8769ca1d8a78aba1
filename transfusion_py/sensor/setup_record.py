"""Keeps what `auto_setup` has chosen, for the log, the diagnostics and the run record."""

import logging
from collections import Counter
from typing import Any

from transfusion_py.config import Config
from transfusion_py.geometry.ground import Ground
from transfusion_py.geometry.transforms import BASE_FRAME
from transfusion_py.sensor.frames import CloudFrames, Location
from transfusion_py.sensor.mount import Mount, describe_way_up, format_mount
from transfusion_py.sensor.poses import turns_otherwise
from transfusion_py.sensor.reader import Intensity, IntensityChooser

log = logging.getLogger(__name__)

_MAX_CHOICES = 10  # beyond so many, further changes are neither logged nor counted


class SetupRecord:
    """The choices for one sensor's clouds. A line is logged for the first, and for each change.

    Attributes:
        summary: The current choices in one line, or "" before the first cloud.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self.summary = ""
        self._logged: set[str] = set()
        self._mounts: Counter[Mount] = Counter()
        self._worlds: set[str] = set()  # "" stands for a cloud without a pose
        self._intensities: set[Intensity] = set()
        self._is_mount_portable = not config.ego_crop  # which a given mount would move

    @property
    def mount(self) -> Mount:
        """The mount that most clouds were levelled by. It is empty if they needed none."""
        return self._mounts.most_common(1)[0][0] if self._mounts else ()

    @property
    def parameters(self) -> dict[str, Any]:
        """The choices as parameters that give the same boxes again.

        A choice that no parameter can state is left to `auto_setup`, which makes it again: one that
        has changed on the way, and a mount that would move `ego_crop` if it were given.
        """
        chosen: dict[str, Any] = {}
        if len(self._mounts) == 1 and self.mount and self._is_mount_portable:
            chosen["mount"] = self.mount
        # A named world needs the sensor itself in tf, unless the mount is given with it.
        is_mount_settled = "mount" in chosen or not any(self._mounts)
        if len(self._worlds) == 1 and "" not in self._worlds and is_mount_settled:
            (chosen["densification_world_frame_id"],) = self._worlds
        if len(self._intensities) == 1:
            ((chosen["intensity_field"], chosen["intensity_scale"]),) = self._intensities
        return chosen

    def update(
        self,
        frames: CloudFrames,
        location: Location,
        mount_source: str,
        intensity: IntensityChooser,
        is_deskewed: bool,
    ) -> None:
        """Note the choices for one cloud."""
        mount = frames.mount if mount_source else ()
        if mount in self._mounts or len(self._mounts) < _MAX_CHOICES:
            self._mounts[mount] += 1
        if mount and BASE_FRAME in location.calibrations and self._mounts[mount] == 1:
            self._is_mount_portable &= not turns_otherwise(mount, location.calibrations[BASE_FRAME])
        has_pose = location.pose is not None and frames.place(location.pose) is not None
        if len(self._worlds) < 2:
            self._worlds.add(location.world_frame_id if has_pose else "")
        if location.others:  # each lidar has its own choice, which one parameter cannot repeat
            self._intensities.add(Intensity("", 1.0))
        if len(self._intensities) < 2:
            self._intensities.add(intensity.choice)

        poses = "no poses, so single sweeps, and velocities relative to the sensor"
        if has_pose or (location.source and location.pose is None):
            poses = f"poses in '{location.world_frame_id}' from {location.source}"
        parts = [self._describe_mount(frames, mount_source), poses, intensity.description]
        if names := sorted({f"'{other.frame_id}'" for other, _ in location.others}):
            parts.append(f"merged with further clouds in {', '.join(names)}")
        if is_deskewed:
            parts.append("sweeps corrected for the sensor's motion")
        self.summary = f"Set-up of '{frames.cloud_frame_id}': {'; '.join(filter(None, parts))}."
        if self.summary not in self._logged and len(self._logged) < _MAX_CHOICES:
            self._logged.add(self.summary)
            log.info("%s", self.summary)

    def _describe_mount(self, frames: CloudFrames, source: str) -> str:
        if self._config.mount or frames.model_frame_id:
            return "levelled as given"
        if not frames.mount:
            return "no mount"
        text = f"mount {format_mount(frames.mount)}"
        if source != "the ground":
            return f"{text} from tf, in '{source}'"
        return f"{text} from the ground ({describe_way_up(Ground(*frames.mount[2:]))})"
