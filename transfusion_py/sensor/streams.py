"""The sensors of a `Detector` or a `Preprocessor`, which a caller tells apart by a `Stream`."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from transfusion_py.config import Config
from transfusion_py.errors import CloudError, PoseError
from transfusion_py.geometry import transforms
from transfusion_py.preprocess.densify import Sweep
from transfusion_py.sensor.frames import StampedCloud
from transfusion_py.sensor.sensor import PreparedCloud, Sensor

MAX_STREAMS = 16


@dataclass(frozen=True)
class Stream:
    """Marks a cloud as the next of a sequence, whose past sweeps are remembered.

    Attributes:
        id: The sequence's name. Each has its own past sweeps, and its own mount.
        stamp_ns: The cloud's time in nanoseconds.
        world_from_cloud: The cloud's 4 x 4 pose in a fixed frame, in metres.
        reset: Whether to forget the past sweeps first.
    """

    id: Hashable
    stamp_ns: int
    world_from_cloud: ArrayLike | None = None
    reset: bool = False


class SensorsByStream:
    """The sensors of a `Detector` or a `Preprocessor`: one for each stream, and one for no stream.

    Beyond MAX_STREAMS, the least recently used stream is forgotten.
    """

    def __init__(self, config: Config, *, reuse_buffers: bool, clouds_to_check: int) -> None:
        self._build_sensor = partial(
            Sensor, config, reuse_buffers=reuse_buffers, clouds_to_check=clouds_to_check
        )
        self._streams: OrderedDict[Hashable, Sensor] = OrderedDict()
        self.last = self._unnamed = self._build_sensor()  # the sensor of the last call

    def process(
        self,
        points: Any,
        sweeps: Iterable[Sweep],
        stream: Stream | None,
        model_from_cloud: ArrayLike | None,
    ) -> PreparedCloud:
        """Hand a cloud to its stream's sensor. The arguments are those of a `Preprocessor`."""
        past = list(sweeps or ())
        if past and stream:
            raise CloudError("Both sweeps and a stream were given. Pass one or the other.")
        move = transforms.check_optional_transform(model_from_cloud, "model_from_cloud")
        self.last = sensor = self._open_stream(stream) if stream else self._unnamed
        if not stream:
            return sensor.process(StampedCloud(points, is_alone=True, model_from_cloud=move), past)
        config, pose = sensor.config, None
        if config.densification_num_past_frames or config.sets_itself_up:
            pose = transforms.check_optional_transform(stream.world_from_cloud, "world_from_cloud")
            if pose is None and config.densification_num_past_frames and sensor.poses.is_strict:
                raise PoseError(
                    "The stream has no pose for this cloud. Pass world_from_cloud, "
                    "or set densification_num_past_frames to 0."
                )
        stamp_ns = int(stream.stamp_ns)
        prepared = sensor.process(
            StampedCloud(points, stamp_ns, model_from_cloud=move, world_from_cloud=pose)
        )
        prepared.stats["way_in"] = "stream"
        return prepared

    def _open_stream(self, stream: Stream) -> Sensor:
        sensor = self._streams.pop(stream.id, None) or self._build_sensor()
        self._streams[stream.id] = sensor
        if len(self._streams) > MAX_STREAMS:
            self._streams.popitem(last=False)
        if stream.reset:
            sensor.reset()
        return sensor
