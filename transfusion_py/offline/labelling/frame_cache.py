"""Caches the detections of each cloud, so that a labelling run can resume after it is killed.

The cache is a hidden file beside the output, with one line of JSON for each cloud. It is removed
when the output is written.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from transfusion_py import __version__
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.network.files import PARTIAL_PREFIX, describe_write_error
from transfusion_py.sensor.frames import CloudFrames

_HEADER_FIELDS = ("stamp_ns", "frame_id", "status", "points", "pillars", "file")
_TRANSFORMS = ("network_from_cloud", "world_from_cloud")


class CachedFrame(NamedTuple):
    """The cached result for one cloud: its detections before tracking, in the network's frame."""

    line: BoxesAtStamp  # the header of the output line, and the boxes fused from all views
    sequence: str | None  # the drive or scene of a data set
    frames: CloudFrames | None  # the cloud's coordinate frames; None if the cloud was skipped


class FrameCache:
    """The cache file that belongs to one output file.

    `settings` must hold everything that affects the detections. Other settings use another file.
    """

    def __init__(self, output: Path, settings: dict[str, Any]) -> None:
        self._output, self._prefix = output, f"{PARTIAL_PREFIX}label-{_hash_text(output.name)}-"
        key = _hash_text(json.dumps([__version__, settings], sort_keys=True))
        self._path = output.with_name(self._prefix + key)

    def resume(self) -> int:
        """Prepare the cache of an earlier run for appending, and return how many frames it keeps.

        The file is truncated before the last frame that was not skipped. So every run detects in
        at least one cloud, which gives it the sensor's mount and shows that the input is usable.
        """
        kept = kept_bytes = size = 0
        with suppress(FileNotFoundError), self._path.open("r+b") as file:
            with suppress(ValueError):  # a line that was cut off ends the cache
                for number, text in enumerate(file):
                    if json.loads(text)["frames"]:
                        kept, kept_bytes = number, size
                    size += len(text)
            file.truncate(kept_bytes)
        return kept

    def append(self, frame: CachedFrame) -> None:
        """Add the next frame. Raises OutputError if it cannot be written."""
        boxes = frame.line.boxes
        stored = {
            "header": {name: getattr(frame.line, name) for name in _HEADER_FIELDS},
            "boxes": [boxes.geometry, boxes.labels, boxes.scores],
            "sequence": frame.sequence,
            "frames": frame.frames and vars(frame.frames),
        }
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write(json.dumps(stored, default=lambda array: array.tolist()) + "\n")
        except OSError as error:
            raise describe_write_error(self._output, error) from error

    def __iter__(self) -> Iterator[CachedFrame]:
        with self._path.open() as file:
            for stored in map(json.loads, file):
                line = BoxesAtStamp(boxes=Boxes.from_arrays(*stored["boxes"]), **stored["header"])
                frames = stored["frames"] and _parse_frames(stored["frames"])
                yield CachedFrame(line, stored["sequence"], frames)

    def remove(self) -> None:
        """Remove this cache, and any that runs with other settings have left for the same output."""
        for path in self._path.parent.glob(f"{self._prefix}*"):
            path.unlink()


def _parse_frames(stored: dict[str, Any]) -> CloudFrames:
    frames = CloudFrames(**stored)
    arrays: dict[str, Any] = {name: np.array(stored[name]) for name in _TRANSFORMS if stored[name]}
    return replace(frames, mount=tuple(frames.mount), **arrays)


def _hash_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
