"""What every input looks like to the replay: clouds in order, and poses to look up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.geometry.transform_buffer import PoseLookup, TransformBuffer
from transfusion_py.geometry.transforms import Transform
from transfusion_py.messages import cdr
from transfusion_py.messages.decoding import LabelOf
from transfusion_py.offline.recordings.bags.storage import BagMessage

FILE_PERIOD_NS = 100_000_000  # between clouds that have no stamp


@dataclass(frozen=True)
class ReadOptions:
    """How the user wants an input read."""

    topic: str | None = None
    tf_topics: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class RecordedCloud:
    """One sweep. `load` gives a PointCloud2 or an array, or raises CloudError."""

    stamp_ns: int
    frame_id: str
    load: Callable[[], Any]
    sequence: str | None = None  # the drive or scene in which it has past sweeps
    file: str | None = None
    record: BagMessage | None = None  # if it comes from a bag

    @property
    def recorded_ns(self) -> int:
        """When it was heard: by the recorder's clock, or for lack of one at its stamp."""
        return self.record.recorded_ns if self.record else self.stamp_ns

    def as_cdr(self) -> bytes:
        """The cloud as a PointCloud2: a bag's very bytes, broken or not."""
        if self.record:
            return bytes(self.record.data)
        return cdr.serialize(cdr.cloud_message(self.stamp_ns, self.frame_id, self.load()))


class CloudSource(ABC):
    """An input. Use it in a `with` block."""

    count: int | None = None  # of its clouds, if known
    topic: str | None = None
    parameters: Mapping[str, Any] = {}  # that this input needs; the user's own win
    intensity_scale: float | None = None  # that a detector will apply

    def __enter__(self) -> "CloudSource":
        return self

    def __exit__(self, *_: object) -> None:  # noqa: B027 - most have nothing to close
        pass

    def adapt_to(self, config: Config) -> None:
        """Learn of the detector, before the first cloud is read."""
        self.intensity_scale = config.intensity_scale

    def lookup_for(self, cloud: RecordedCloud, *, clamp: bool = False) -> PoseLookup:
        """tf as it stood for this cloud. It is read at first need."""

        def lookup(target: str, source: str, stamp_ns: int) -> Transform:
            return self.poses.lookup(
                target, source, stamp_ns, known_ns=cloud.recorded_ns, clamp=clamp
            )

        return lookup

    @abstractmethod
    def clouds(self) -> Iterator[RecordedCloud]:
        """The clouds in the order of recording."""

    @property
    def poses(self) -> TransformBuffer:
        """The input's tf."""
        return TransformBuffer()


def build_truth_boxes(geometry: ArrayLike, labels: ArrayLike, **columns: Any) -> Boxes:
    """A data set's boxes. Raises ValueError if one is no box."""
    boxes = Boxes.from_arrays(geometry, labels, **columns)
    if not (abs(boxes.geometry) < 1e9).all() or len(boxes.geometry) != len(boxes):
        raise ValueError("a box has a value that is no number")
    return boxes


class DataSet(CloudSource):
    """An input with labels. Its detections and its truth are both in `base_link`."""

    parameters: Mapping[str, Any] = {"model_frame_id": "base_link"}
    half_view_deg: float | None = None  # to either side of +x, if it has labels only there

    @abstractmethod
    def truth(self, label_of: LabelOf) -> Iterator[BoxesAtStamp]:
        """The labelled frames."""
