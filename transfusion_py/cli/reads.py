"""Lists the files that a command reads, so that its guard can keep every output off them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from transfusion_py.offline.evaluation.detection_sets import split_topic
from transfusion_py.offline.evaluation.result_folders import list_result_paths
from transfusion_py.offline.recordings.run_record import read_record, record_path, recorded_input


def of_model(model: str | None, parameters: Mapping[str, Any]) -> list[Path]:
    """The network's file, and the parameter files beside it."""
    from transfusion_py.network.models import resolve_model

    found, _ = resolve_model(model, parameters)
    return found.files


def of_sets(names: Iterable[str | None]) -> list[Path]:
    """Detections or ground truth, with their run records and the inputs that these name."""
    paths = []
    for name in filter(None, names):
        for path in list_result_paths(name):
            inputs, _ = recorded_input(read_record(path, split_topic(name)[1]))
            paths += [path, record_path(path), *inputs]
    return paths
