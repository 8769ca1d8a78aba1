"""Reads a recording's clouds a second time, for the points in the labels' boxes."""

from collections.abc import Iterator
from itertools import islice

from transfusion_py.config import Config
from transfusion_py.errors import FrameError, InputError
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.labelling.frame_cache import CachedFrame
from transfusion_py.offline.labelling.scene import DetectedFrame
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.feed import CloudFeeder, LoadedCloud
from transfusion_py.offline.replay.perturb import Perturbation
from transfusion_py.preprocess.crop import crop_ego_points
from transfusion_py.preprocess.decode import CloudDecoder, Rows
from transfusion_py.sensor.frames import CloudFrames, StampedCloud
from transfusion_py.sensor.sensor import Sensor


class PointReader:
    """Loads the clouds again, and applies the transforms that the first pass has cached."""

    def __init__(
        self,
        config: Config,
        source: CloudSource,
        perturbation: Perturbation | None,
        clouds: Iterator[tuple[RecordedCloud, CachedFrame]],
    ) -> None:
        self._config = config.replace(densification_num_past_frames=0, preprocess_device="cpu")
        self._feeder = CloudFeeder(Sensor(self._config), source, perturbation)
        self._decode, self._clouds, self._count = CloudDecoder(self._config), clouds, 0
        # The clouds that were read, without their points, by frame number.
        self._unpublished: dict[int, LoadedCloud] = {}

    def read(self, frame: DetectedFrame) -> Rows:
        """Return a frame's own points in the network's frame. Frames must be asked for in order."""
        found = next(islice(self._clouds, frame.number - self._count, None), None)
        self._count = frame.number + 1
        try:
            if found is None or found[0].stamp_ns != frame.stamp_ns:
                raise FrameError("A cloud is missing.")
            loaded = self._feeder.load(found[0])
            decoded = self._decode(loaded.cloud.points)
        except FrameError as error:
            raise InputError(
                f"The input has changed while it was labelled. {error} Label it again when nothing "
                "writes to it."
            ) from error
        self._unpublished[frame.number] = loaded._replace(cloud=StampedCloud(None))
        move = found[1].frames.network_from_cloud if found[1].frames else None
        if self._config.ego_crop:
            decoded = crop_ego_points(decoded, self._config.ego_crop, move)
        return decoded.rows if move is None else transforms.apply(move, decoded.rows)

    def to_output_frame(self, number: int, boxes: Boxes, frames: CloudFrames) -> Boxes:
        """Transform a frame's boxes to the output frame of `detect`. Call `read` for it first."""
        return self._unpublished.pop(number).restore_boxes(frames.to_output_frame(boxes), frames)
