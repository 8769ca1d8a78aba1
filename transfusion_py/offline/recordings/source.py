"""The interface of every input: a source gives clouds in order, and poses to look up."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import BoxesAtStamp
from transfusion_py.messages import cdr
from transfusion_py.messages.decoding import LabelParser
from transfusion_py.offline.recordings.bags.storage import BagMessage
from transfusion_py.offline.recordings.cloud_files import parse_columns
from transfusion_py.offline.recordings.stamps import is_stamps_path
from transfusion_py.sensor.merging import MergedFrame
from transfusion_py.sensor.tf import Tf, TransformBuffer


@dataclass(frozen=True)
class ReadOptions:
    """The options that say how to read an input, such as `--topic` and `--stamps`."""

    topic: str | None = None
    tf_topics: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    stamps: str = ""  # for cloud files: a period in seconds, "names", or the path of a list
    poses: str = ""  # for cloud files, the path of a trajectory; for a bag, a topic
    extra_topics: tuple[str, ...] = ()  # further lidars

    @classmethod
    def parse(
        cls,
        topics: Sequence[str],
        tf_topics: Sequence[str],
        columns: str | Sequence[str],
        stamps: float | str | os.PathLike[str] | None,
        poses: str | os.PathLike[str] | None,
    ) -> "ReadOptions":
        """Build the options from a user's values. Paths become absolute, for workers and records."""
        stamps = "" if stamps is None else str(stamps)
        return cls(
            topics[0] if topics else None,
            tuple(tf_topics),
            parse_columns(columns) if columns else (),
            os.path.abspath(stamps) if stamps and is_stamps_path(stamps) else stamps,
            os.path.abspath(poses) if poses and os.path.isfile(poses) else str(poses or ""),
            tuple(topics[1:]),
        )

    @property
    def files(self) -> list[Path]:
        """The files that these options name, which are read along with the input."""
        stamp_list = self.stamps if is_stamps_path(self.stamps) else ""
        return [Path(name) for name in (stamp_list, self.poses) if os.path.isfile(name)]


@dataclass(frozen=True)
class RecordedCloud:
    """One sweep of an input. `load` returns a PointCloud2 or an array, or raises CloudError."""

    stamp_ns: int
    frame_id: str
    load: Callable[[], Any]
    sequence: str | None = None  # its drive or scene. If None, no past sweeps are added
    file: str | None = None
    record: BagMessage | None = None  # its message, if it comes from a bag
    merged: MergedFrame | None = None  # all clouds of its frame, if the input has several for each

    @property
    def topic(self) -> str | None:
        """The topic on which a bag recorded the cloud."""
        return self.record.topic if self.record else None

    @property
    def recorded_ns(self) -> int:
        """The time at which a bag recorded the cloud. For other inputs, its stamp."""
        return self.record.recorded_ns if self.record else self.stamp_ns

    def as_cdr(self) -> bytes:
        """Return the cloud as a serialized PointCloud2. A bag's bytes are passed on unchecked."""
        if self.record:
            return bytes(self.record.data)
        return cdr.serialize(cdr.build_cloud_message(self.stamp_ns, self.frame_id, self.load()))


class CloudSource(ABC):
    """An opened input: a bag, cloud files or a data set. Use it in a `with` block.

    Attributes:
        count: The number of clouds, if it is known.
        topic: The first lidar's topic, if the input is a bag. `count` is of this topic.
        topics: All topics that are read.
        pose_topic: A bag's topic of Odometry or PoseStamped: the one named, or else its only one.
        parameters: Parameters that this input needs. The user's parameters override them.
        forced_parameters: Parameters that override the user's.
        intensity_scale: The scale that the detector will apply, once `adapt_to` has been called.
        assumes_period: Whether the clouds have no stamps, and are assumed to be 0.1 s apart.
        given_frame_id: The frame of clouds that name none. By default it depends on the mount.
    """

    count: int | None = None
    topic: str | None = None
    topics: tuple[str, ...] = ()
    pose_topic: str | None = None
    is_pose_topic_given = False
    parameters: Mapping[str, Any] = {}
    forced_parameters: Mapping[str, Any] = {}
    intensity_scale: float | None = None
    assumes_period = False
    given_frame_id = ""

    def __enter__(self) -> "CloudSource":
        return self

    def __exit__(self, *_: object) -> None:  # noqa: B027 - most have nothing to close
        pass

    def adapt_to(self, config: Config) -> None:
        """Take note of the detector's parameters. Call this before reading the first cloud."""
        self.intensity_scale = None if config.sets_itself_up else config.intensity_scale

    def get_tf(self, cloud: RecordedCloud, *, clamp: bool = False) -> Tf:
        """Return tf as it was known when this cloud came.

        With `clamp`, the first and the last pose also stand for earlier and later times.
        """
        return self.poses.as_of(cloud.recorded_ns, clamp=clamp)

    @abstractmethod
    def clouds(self) -> Iterator[RecordedCloud]:
        """Yield the clouds in the order of recording."""

    @property
    def poses(self) -> TransformBuffer:
        """All transforms that the input holds."""
        return TransformBuffer()

    @property
    def topic_poses(self) -> TransformBuffer | None:
        """The poses of `pose_topic`."""
        return None


def read_ahead(clouds: Iterator[RecordedCloud]) -> Generator[RecordedCloud, None, None]:
    """Yield the same clouds. A thread reads and unpacks the next one while this one is in use."""
    with ThreadPoolExecutor(1, "read_ahead") as thread:
        coming = thread.submit(next, clouds, None)
        while (cloud := coming.result()) is not None:
            coming = thread.submit(next, clouds, None)
            yield cloud


class DataSet(CloudSource):
    """An input that contains its own ground truth, such as KITTI or nuScenes.

    Attributes:
        half_view_deg: If set, only this many degrees to either side of +x are labelled.
        is_labelled_in_cloud_frame: Whether the labels name no frame, and are in that of the clouds.
    """

    parameters: Mapping[str, Any] = {"model_frame_id": "base_link"}
    half_view_deg: float | None = None
    is_labelled_in_cloud_frame = False

    @abstractmethod
    def truth(self, label_parser: LabelParser) -> Iterator[BoxesAtStamp]:
        """Yield the labelled frames. `label_parser` gives a name's class, or None to leave it out."""
