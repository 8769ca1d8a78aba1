"""Keeps what the network has found in each cloud, so that a run that is killed goes on from there.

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
from transfusion_py.geometry.frames import CloudFrames
from transfusion_py.offline.recordings.atomic import PARTIAL_PREFIX, describe_write_error

_HEADER_FIELDS = ("stamp_ns", "frame_id", "status", "points", "pillars", "file")
_TRANSFORMS = ("network_from_cloud", "world_from_cloud")


class CachedFrame(NamedTuple):
    """One cloud's line of output, but still with the fused detections, in the network's frame."""

    line: BoxesAtStamp
    sequence: str | None
    frames: CloudFrames | None  # None if the frame was skipped


class FrameCache:
    """The cache of one output. `settings` are all that decides the detections."""

    def __init__(self, output: Path, settings: dict[str, Any]) -> None:
        self._output, self._prefix = output, f"{PARTIAL_PREFIX}label-{_hash_text(output.name)}-"
        key = _hash_text(json.dumps([__version__, settings], sort_keys=True))
        self._path = output.with_name(self._prefix + key)

    def resume(self) -> int:
        """Return the number of frames that an earlier run has left, and cut off what follows them.

        The last frame that was not skipped is cut off too. Every run then detects in one cloud at
        least, and so knows the mount and that the input can be used.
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
