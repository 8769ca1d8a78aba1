"""What every input looks like to the replay: clouds in order, and poses to look up."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from transfusion_py.geometry.boxes import UNCOUNTED, Boxes, Frame
from transfusion_py.geometry.pose_history import PoseHistory
from transfusion_py.messages import cdr
from transfusion_py.messages.objects import LabelOf
from transfusion_py.offline.recordings.bags.storage import Record

FILE_PERIOD_NS = 100_000_000  # between clouds that have no stamp


@dataclass(frozen=True)
class Cloud:
    """One sweep. `load` gives a PointCloud2 or an array, or raises CloudError."""

    stamp_ns: int
    frame_id: str
    load: Callable[[], Any]
    sequence: str | None = None  # the drive or scene in which it has past sweeps
    file: str | None = None
    record: Record | None = None  # if it comes from a bag

    def as_cdr(self) -> bytes:
        """The cloud as a PointCloud2: a bag's very bytes, broken or not."""
        if self.record:
            return bytes(self.record.data)
        return cdr.serialize(cdr.cloud_message(self.stamp_ns, self.frame_id, self.load()))


class Source(ABC):
    """An input. Use it in a `with` block."""

    count: int | None = None  # of its clouds, if known
    topic: str | None = None
    parameters: Mapping[str, Any] = {}  # that this input needs; the user's own win

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *_: object) -> None:  # noqa: B027 - most have nothing to close
        pass

    @abstractmethod
    def clouds(self) -> Iterator[Cloud]:
        """The clouds in the order of recording."""

    @property
    def poses(self) -> PoseHistory:
        """The input's tf."""
        return PoseHistory()


def true_boxes(geometry: ArrayLike, labels: ArrayLike, points: ArrayLike = UNCOUNTED) -> Boxes:
    """A data set's boxes. Raises ValueError if one is no box."""
    boxes = Boxes.of(geometry, labels, points=points)
    if not (abs(boxes.geometry) < 1e9).all() or len(boxes.geometry) != len(boxes):
        raise ValueError("a box has a value that is no number")
    return boxes


class DataSet(Source):
    """An input with labels. Its detections and its truth are both in `base_link`."""

    parameters: Mapping[str, Any] = {"model_frame_id": "base_link"}

    @abstractmethod
    def truth(self, label_of: LabelOf) -> Iterator[Frame]:
        """The labelled frames."""

    def labelled_part(self, boxes: Boxes) -> Boxes:
        """The boxes that lie where this data set has labels."""
        return boxes
