"""Reads and writes the run record: OUT.run.json, which says how the output OUT was made."""

import hashlib
import json
import logging
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

import msgspec
import numpy as np
from numpy.typing import NDArray

from transfusion_py import __version__
from transfusion_py.config import Config
from transfusion_py.errors import shorten
from transfusion_py.geometry.boxes import NO_ID, BoxesAtStamp, label_name
from transfusion_py.network.files import hash_output, replacing, set_aside
from transfusion_py.network.models import find_model
from transfusion_py.offline.recordings.bags.reader import METADATA_FILE
from transfusion_py.offline.recordings.inputs import fingerprint_input, list_input_files
from transfusion_py.offline.recordings.source import ReadOptions

log = logging.getLogger(__name__)


# This version covers the record and its output. Raise it only with a migration from all older ones.
FORMAT_VERSION = 1
SUFFIX = ".run.json"
_SPREAD = ("median", "p95", "max")

Spread = dict[str, float]  # median, p95 and max

_PATH_PARAMETERS = ("onnx_path", "engine_path")
_DEFAULT_OPTIONS: dict[str, Any] = {
    "start_s": 0,
    "duration_s": None,
    "stride": 1,
    "perturb": [],
    "seed": 0,
}
_MAX_LETTERS = 80  # longer values are cut off


class InputRecord(TypedDict, total=False):
    """Where the clouds are, and how they were read."""

    paths: list[str]
    fingerprint: str  # tells whether the input has changed since
    topic: str | None
    extra_topics: list[str]
    tf_topics: list[str]
    columns: list[str]
    stamps: str
    poses: str
    frame_id: str  # the clouds' frame, stored only if a mount was used


class ModelRecord(TypedDict, total=False):
    """The network that ran, and the names of the graph rewrites that were applied to it."""

    name: str
    sha256: str
    rewrites: list[str]


class RunRecord(TypedDict, total=False):
    """The content of a run record.

    `detect` writes all keys but `output_topics` and `by_topic`. `drive` does not know the model.
    """

    format_version: int
    transfusion_py: str
    input: InputRecord
    model: ModelRecord
    provider: str
    parameters: dict[str, Any]  # `mount` holds the numbers that were used, even with `auto`
    setup: dict[str, Any]  # what `auto_setup` chose: its `summary`, and the `mount` of most clouds
    settings: dict[str, Any]  # all that decides the output; see `ReplayJob.settings`
    output_topics: list[str]
    by_topic: dict[str, Any]  # for each of several output topics, its own values of these keys
    frames: int
    skipped: dict[str, int]  # the number of skipped frames, by reason
    objects: dict[str, int]  # the number of objects, by class
    road_users: dict[str, int]  # the number of tracks, by their most frequent class
    timings: dict[str, Spread]  # milliseconds, by stage
    skipped_frames: list[tuple[int, str]]  # each one's stamp in nanoseconds, and the reason
    output_sha256: str  # the hash of the output, which reveals later edits


class FrameCounter:
    """Counts and times the frames of a run."""

    def __init__(self) -> None:
        self.frames = 0
        self._skipped: list[tuple[int, str]] = []
        self._objects: Counter[str] = Counter()
        self._labels_by_id: dict[int, Counter[int]] = defaultdict(Counter)
        self._timings: dict[str, array[float]] = defaultdict(lambda: array("f"))

    def add(self, frame: BoxesAtStamp, timings: Mapping[str, Any]) -> None:
        """Count one frame, and add its times if it was not skipped."""
        self.frames += 1
        if frame.status != "ok":
            self._skipped.append((frame.stamp_ns, frame.status))
            return
        boxes = frame.boxes if frame.tracks is None else frame.tracks
        self._objects.update(map(label_name, boxes.labels.tolist()))
        for track, label in zip(boxes.ids.tolist(), boxes.labels.tolist(), strict=True):
            if track != NO_ID:
                self._labels_by_id[track][label] += 1
        self.add_timings(timings)

    def add_timings(self, timings: Mapping[str, Any]) -> None:
        """Add times in milliseconds, by stage."""
        for stage, milliseconds in timings.items():
            self._timings[stage].append(milliseconds)

    def results(self) -> RunRecord:
        """Return the part of a run record that holds the counts and the times."""
        road_users = Counter(
            label_name(max(sorted(labels), key=labels.__getitem__))
            for labels in self._labels_by_id.values()
        )
        return {
            "frames": self.frames,
            "skipped": dict(Counter(reason for _, reason in self._skipped)),
            "objects": dict(self._objects.most_common()),
            "road_users": dict(road_users.most_common()),
            "timings": {
                stage: compute_spread(np.array(times, float), 3)
                for stage, times in self._timings.items()
            },
            # A bag of objects has no message for these.
            "skipped_frames": self._skipped,
        }


def compute_spread(values: NDArray[np.float64], digits: int = 6) -> Spread:
    """Return the median, the 95th percentile and the maximum, or nothing if there are no values."""
    figures = np.percentile(values, [50, 95, 100]).round(digits).tolist() if len(values) else []
    return dict(zip(_SPREAD, figures, strict=False))


def describe_input(paths: Sequence[Path], topic: str | None, reading: ReadOptions) -> InputRecord:
    """Return the part of a run record that locates the clouds. `topic` is the one that was read."""
    record = {
        "paths": [str(path.absolute()) for path in paths],
        "topic": topic,
        "fingerprint": str(fingerprint_input([*paths, *reading.files])),
    }
    given = {name: value for name, value in vars(reading).items() if value and name != "topic"}
    return msgspec.convert(record | given, InputRecord)


def get_recorded_input(record: RunRecord) -> tuple[list[Path], ReadOptions]:
    """Return the paths and the read options of a record's input."""
    stored = record.get("input", {})
    return list(map(Path, stored.get("paths", ()))), msgspec.convert(stored, ReadOptions)


def is_of_input(record: RunRecord, paths: Sequence[Path]) -> bool:
    """Tell whether these files and folders are as they were when the record's run read them."""
    if fingerprint := record.get("input", {}).get("fingerprint"):
        return fingerprint == str(fingerprint_input(paths))
    # A record of 0.1 has the time of the input's last change instead.
    files = (file for path in paths for file in list_input_files(path) if file.exists())
    times = [f.stat().st_mtime_ns for f in files if not f.name.endswith((".jsonl", SUFFIX))]
    return bool(max(times, default=0) == record["settings"].get("input_changed_ns"))


def hash_values(values: Any) -> str:
    """Return a short hash of values that JSON can hold, to name a file or to compare them later."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def get_record_path(output: Path) -> Path:
    """Return the path of an output's run record."""
    return Path(f"{output.absolute()}{SUFFIX}")


@contextmanager
def writing_record(output: Path) -> Iterator[Callable[[RunRecord], RunRecord]]:
    """Yield a function that writes an output's record. It appears when the block succeeds.

    Write the output in a block inside this one. Both are then on disk before either appears, and
    the record appears last, which marks the output as finished. An earlier output that was edited
    while the job waited for its turn is set aside.
    """
    hashes = read_recorded_hashes(output) if output.exists() else []
    if hashes and hash_output(output) not in hashes:
        set_aside(output)
    with replacing(get_record_path(output)) as partial:
        record = RunRecord(format_version=FORMAT_VERSION, transfusion_py=__version__)

        def write(content: RunRecord) -> RunRecord:
            record.update(content)
            partial.write_text(json.dumps(record, indent=1) + "\n")
            return record

        yield write
        write({"output_sha256": hash_output(output)})


def read_recorded_hashes(output: Path) -> list[str]:
    """Return the hash that an output's own record holds for it, in a list that may be empty."""
    sha256 = get_record_path(output).is_file() and read_record(output).get("output_sha256")
    return [sha256] if sha256 else []


def is_unchanged(output: Path) -> bool:
    """Tell whether an output still has the hash that its record holds."""
    return any(sha256 == hash_output(output) for sha256 in read_recorded_hashes(output))


def is_run_record(path: Path) -> bool:
    """Tell whether a file is a run record. It goes with its output, so it needs no hash itself."""
    return "transfusion_py" in read_record(Path(str(path).removesuffix(SUFFIX)))


def _find_record(output: Path) -> Path:
    """Find an output's record. A bag may be named by its folder, by its file or by a link."""
    names = [output, output.resolve()]
    folder = output.resolve().parent
    if output.resolve().name in (METADATA_FILE, f"{folder.name}.mcap", f"{folder.name}.db3"):
        names.append(folder)
    return next(filter(Path.is_file, map(get_record_path, names)), get_record_path(output))


def read_record(output: Path, topic: str | None = None) -> RunRecord:
    """Read the record beside an output. Return an empty one if it is missing or damaged.

    A bag that `drive` recorded keeps the results of each of its topics apart.
    """
    path = _find_record(output)
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            log.warning("%s is from a later release, and is ignored. Update transfusion_py.", path)
            return {}
        record = RunRecord(
            parameters={}, input={}, model={}, settings={}, skipped_frames=[], frames=0
        )
        own = dict(stored.get("by_topic", {})).get(topic, {})
        record.update(msgspec.convert(stored | own, RunRecord))
        timings = record.get("timings", {}).items()
        record["timings"] = {stage: {kind: ms[kind] for kind in _SPREAD} for stage, ms in timings}
        return record
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError):
        log.warning("%s is damaged, and is ignored.", path)
        return {}


def describe_runs(records: Iterable[RunRecord]) -> dict[str, str]:
    """Return a caption each for the models, the inputs, and the settings that are not defaults."""
    records = list(records)
    facts = {
        "Model": [_describe_model(record) for record in records],
        "Input": [name for record in records for name in _list_inputs(record)] or ["not recorded"],
        "Settings": [_describe_settings(record) for record in records],
    }
    return {subject: shorten("; ".join(dict.fromkeys(texts))) for subject, texts in facts.items()}


def _describe_model(record: RunRecord) -> str:
    model = record.get("model", {})
    if not model.get("sha256"):  # `drive` knows only the path that the node has told it
        path = str(record.get("parameters", {}).get("onnx_path") or "not recorded")
        is_builtin = Path(path).match("transfusion_py/network/builtin/*")
        return "builtin, not for driving" if is_builtin else path
    text = f"{model.get('name')} (SHA-256 {model['sha256']!s:.12})"
    if model.get("name") == "builtin" or model["sha256"] == find_model("builtin").sha256:
        return f"{text}, not for driving"
    return text


def _list_inputs(record: RunRecord) -> list[str]:
    paths, reading = get_recorded_input(record)
    return [f"{path.name}:{reading.topic}" if reading.topic else path.name for path in paths]


def _describe_settings(record: RunRecord) -> str:
    if not record.get("parameters"):
        return "not recorded"
    options = record.get("settings", {})
    model_parameters = options.get("model_parameters")
    defaults = {
        **Config().as_dict(),
        **(model_parameters if isinstance(model_parameters, dict) else {}),
    }
    given = {k: v for k, v in record["parameters"].items() if k not in _PATH_PARAMETERS}
    if record.get("provider") != "tensorrt":
        given.pop("trt_precision", None)  # It has had no effect, and small models have their own.
    given.update({name: options[name] for name in _DEFAULT_OPTIONS if name in options})
    defaults.update(_DEFAULT_OPTIONS)
    changed = [
        f"{name} {value if isinstance(value, str) else json.dumps(value):.{_MAX_LETTERS}}"
        for name, value in given.items()
        if json.loads(json.dumps(value)) != json.loads(json.dumps(defaults.get(name)))
    ]
    return ", ".join(changed) or "the defaults"
