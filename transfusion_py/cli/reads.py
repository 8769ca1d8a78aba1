"""Lists the files that a command reads, so that `OutputGuard` can refuse to overwrite them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from transfusion_py.offline.recordings.detection_sets import list_result_paths, split_topic
from transfusion_py.offline.recordings.run_record import (
    get_record_path,
    get_recorded_input,
    read_record,
)


def list_model_files(model: str | None, parameters: Mapping[str, Any]) -> list[Path]:
    """Return the network's file, and the parameter files beside it."""
    from transfusion_py.network.models import resolve_model

    found, _ = resolve_model(model, parameters)
    return found.files


def list_set_files(names: Iterable[str | None]) -> list[Path]:
    """Return the files of these detections or ground truth, with their run records and inputs."""
    paths = []
    for name in filter(None, names):
        for path in list_result_paths(name):
            inputs, _ = get_recorded_input(read_record(path, split_topic(name)[1]))
            paths += [path, get_record_path(path), *inputs]
    return paths
