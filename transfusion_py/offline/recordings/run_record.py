"""The run record: OUT.run.json, which says how the output beside it was made."""

import json
import logging
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py import __version__
from transfusion_py.geometry.boxes import Frame, label_name
from transfusion_py.offline.recordings.atomic import replacing

log = logging.getLogger(__name__)

# Of the record and its output. Raise it only with a migration from every earlier one.
FORMAT_VERSION = 1
SUFFIX = ".run.json"
_SPREAD = ("median", "p95", "max")

RunRecord = dict[str, Any]


class Tally:
    """Counts and times the frames of a run."""

    def __init__(self) -> None:
        self.frames = 0
        self._skipped: list[tuple[int, str]] = []
        self._objects: Counter[str] = Counter()
        self._timings: dict[str, array[float]] = defaultdict(lambda: array("f"))

    def add(self, frame: Frame, timings: Mapping[str, float]) -> None:
        """Note one frame."""
        self.frames += 1
        if frame.status != "ok":
            self._skipped.append((frame.stamp_ns, frame.status))
            return
        self._objects.update(map(label_name, frame.boxes.labels.tolist()))
        self.add_timings(timings)

    def add_timings(self, timings: Mapping[str, float]) -> None:
        """Note times in milliseconds, by stage."""
        for stage, milliseconds in timings.items():
            self._timings[stage].append(milliseconds)

    def results(self) -> RunRecord:
        """The record's part that tells what came out."""
        return {
            "frames": self.frames,
            "skipped": dict(Counter(reason for _, reason in self._skipped)),
            "objects": dict(self._objects.most_common()),
            "timings": {
                stage: spread(np.array(times, float), 3) for stage, times in self._timings.items()
            },
            # A bag of objects has no message for these.
            "skipped_frames": self._skipped,
        }


def spread(values: NDArray[np.float64], digits: int = 6) -> dict[str, float]:
    """The median, the 95th percentile and the maximum; nothing for no values."""
    figures = np.percentile(values, [50, 95, 100]).round(digits).tolist() if len(values) else []
    return dict(zip(_SPREAD, figures, strict=False))


def input_of(paths: Iterable[Path], topic: str | None) -> RunRecord:
    """The record's part that tells where the clouds are."""
    return {"paths": [str(path.absolute()) for path in paths], "topic": topic}


def record_path(output: Path) -> Path:
    """Where an output's record lies."""
    return Path(f"{output.absolute()}{SUFFIX}")


@contextmanager
def writing_record(output: Path) -> Iterator[Callable[[RunRecord], RunRecord]]:
    """A function that writes the record, which appears when the block ends well.

    Write the output in a block inside this one. Both are then on disk before either appears, and
    the record appears last, which marks the output as finished.
    """
    with replacing(record_path(output)) as partial:

        def write(content: RunRecord) -> RunRecord:
            record = {"format_version": FORMAT_VERSION, "transfusion_py": __version__, **content}
            partial.write_text(json.dumps(record, indent=1) + "\n")
            return record

        yield write


def read_record(output: Path, topic: str | None = None) -> RunRecord:
    """The record beside an output. Empty if there is none that can be used.

    A bag that `drive` recorded keeps the results of each of its topics apart.
    """
    path = record_path(output)
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            log.warning("%s is from a later release, and is ignored. Update transfusion_py.", path)
            return {}
        record.update(record.get("by_topic", {}).get(topic, {}))
        record["skipped_frames"] = [
            (int(at), str(why)) for at, why in record.get("skipped_frames", [])
        ]
        for part in ("parameters", "input"):
            record[part] = dict(record.get(part, {}))
        record["timings"] = {
            str(stage): {kind: float(times[kind]) for kind in _SPREAD}
            for stage, times in dict(record.get("timings", {})).items()
        }
        return dict(record)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ):
        log.warning("%s is damaged, and is ignored.", path)
        return {}
