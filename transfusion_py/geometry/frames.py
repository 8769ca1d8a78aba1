"""Which frame a cloud is detected and published in, and which poses that needs.

| mount | model_frame_id | The network runs in | Boxes are published in |
|-------|----------------|---------------------|------------------------|
| no    | no             | the cloud's frame   | the cloud's frame      |
| no    | yes            | that frame, by tf   | that frame             |
| yes   | no             | base_link           | the cloud's frame      |
| yes   | yes            | that frame          | that frame             |
"""

import logging
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from transfusion_py.config import Config
from transfusion_py.errors import PoseError, UnlinkedError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.mount import Mount, MountSearch
from transfusion_py.geometry.transform_buffer import PoseLookup
from transfusion_py.geometry.transforms import BASE_FRAME, Transform

log = logging.getLogger(__name__)

SENSOR_FRAME = "lidar"  # of a cloud that has a mount, but no frame id
SINGLE_SWEEPS = "There is no pose for the sensor, so each cloud is used alone, without past sweeps."


class Poses(NamedTuple):
    """What was looked up for one cloud. Each is None where it is not needed."""

    world_from_cloud: Transform | None = None
    model_from_cloud: Transform | None = None
    # In place of the first, while `mount: auto` is still finding the way from there to the cloud.
    world_from_base: Transform | None = None


class Frames:
    """One detector's frames. The node, the replay and the API all ask this object."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._search = MountSearch() if config.mount == "auto" else None
        self._has_seen_pose = False
        self._has_assumed_heading = False
        self.uses_single_sweeps = False  # with `mount: auto`, for lack of any pose

    @property
    def mount(self) -> Mount:
        """The mount in use. None without one, and with `auto` before the first cloud."""
        return self._search.mount if self._search else self._config.fixed_mount

    @property
    def needs_tf(self) -> bool:
        """Whether `locate` will look anything up."""
        return bool(self._config.densification_num_past_frames) or self._moves_by_tf

    @property
    def is_searching(self) -> bool:
        """Whether `mount: auto` wants to see more clouds."""
        return self._search is not None and not self._search.is_over

    @property
    def _moves_by_tf(self) -> bool:
        return bool(self._config.model_frame_id) and not self._config.mount

    def cloud_frame(self, frame_id: str | None) -> str:
        """A cloud's frame. An array or a file has no frame id, and is in the sensor's if mounted."""
        if frame_id is not None:
            return frame_id
        return SENSOR_FRAME if self._config.mount else BASE_FRAME

    @property
    def base_frame(self) -> str:
        """The frame that a mount, or tf, leads into."""
        return self._config.model_frame_id or BASE_FRAME

    def output_frame(self, frame_id: str | None) -> str:
        """The frame in which a cloud's boxes are published."""
        return self._config.model_frame_id or self.cloud_frame(frame_id)

    def look_at(self, rows: NDArray[np.float32]) -> None:
        """Let `mount: auto` see a cloud. Raises GroundError until one has shown the ground."""
        if self._search and self.is_searching and len(rows):
            self._search.look_at(rows)

    def end_search(self) -> None:
        """Fix the mount, because no more clouds will come."""
        if self._search:
            self._search.end()

    def network_from_cloud(self, model_from_cloud: ArrayLike | None = None) -> Transform | None:
        """The way into the network's frame: the caller's, else the mount, else none."""
        if model_from_cloud is not None:
            return transforms.check_transform(model_from_cloud, "model_from_cloud")
        return transforms.from_euler(*self.mount) if self.mount else None

    @property
    def network_from_output(self) -> Transform | None:
        """The way from published boxes into the network's frame, if the two frames differ."""
        return None if self._config.model_frame_id else self.network_from_cloud()

    def published(self, boxes: Boxes) -> Boxes:
        """Boxes in the network's frame, as they are published."""
        if (back := self.network_from_output) is None:
            return boxes
        return boxes.transformed(np.linalg.inv(back)).rounded()

    def in_network_frame(self, boxes: Boxes) -> Boxes:
        """The reverse of `published`."""
        return boxes if (move := self.network_from_output) is None else boxes.transformed(move)

    def locate(
        self, frame_id: str, stamp_ns: int, lookup: PoseLookup, *, alone: bool = False
    ) -> Poses:
        """Look up what a cloud needs. One that stands `alone` needs no place in the world."""
        poses = Poses()
        if self._config.densification_num_past_frames and not alone:
            poses = self._in_world(frame_id, stamp_ns, lookup)
        target = self._config.model_frame_id
        if not self._moves_by_tf or target == frame_id:
            return poses
        try:
            return poses._replace(model_from_cloud=lookup(target, frame_id, stamp_ns))
        except PoseError as error:
            raise PoseError(
                f"The cloud cannot be moved into model_frame_id '{target}'. {error} "
                "For a sensor without tf, give a mount too."
            ) from error

    def _in_world(self, frame_id: str, stamp_ns: int, lookup: PoseLookup) -> Poses:
        world, failures = self._config.densification_world_frame_id, {}
        for source in self._posed_frames(frame_id):
            try:
                pose = lookup(world, source, stamp_ns)
            except PoseError as error:
                failures[source] = error
                if isinstance(error, UnlinkedError):
                    continue
                break
            self._has_seen_pose, self.uses_single_sweeps = True, False
            if self._config.mount and source == self.base_frame:
                return self._through_mount(pose, frame_id)
            return Poses(world_from_cloud=pose)

        is_unlinked = all(isinstance(error, UnlinkedError) for error in failures.values())
        if self._search and is_unlinked and not self._has_seen_pose:
            if not self.uses_single_sweeps:
                log.warning("%s tf does not link '%s' to '%s'.", SINGLE_SWEEPS, frame_id, world)
            self.uses_single_sweeps = True
            return Poses()
        source, failure = list(failures.items())[0 if is_unlinked else -1]
        raise PoseError(
            f"There is no pose of '{source}' in '{world}'. {failure} "
            "To detect without poses, use -p densification_num_past_frames:=0."
        ) from failure

    def _posed_frames(self, frame_id: str) -> list[str]:
        """The frames whose place in the world would do, the best first."""
        if not self._config.mount or frame_id == self.base_frame:
            return [frame_id]
        if self._search:  # the ground does not tell which way the sensor faces, but its own tf does
            return [frame_id, self.base_frame]
        return [self.base_frame, frame_id]

    def _through_mount(self, world_from_base: Transform, frame_id: str) -> Poses:
        if self._search and frame_id != self.base_frame and not self._has_assumed_heading:
            self._has_assumed_heading = True
            log.warning(
                "tf has '%s' but not '%s', so past sweeps are placed as if the sensor faced "
                "forwards. If it does not, give the mount with its yaw.",
                self.base_frame,
                frame_id,
            )
        if self.is_searching:
            return Poses(world_from_base=world_from_base)
        return Poses(world_from_cloud=world_from_base @ transforms.from_euler(*self.mount))
