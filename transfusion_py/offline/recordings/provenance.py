"""Describes how detections were made, for the captions of reports and pictures."""

import json
from collections.abc import Iterable
from typing import Any

from transfusion_py.config import Config
from transfusion_py.network.models import find_model
from transfusion_py.offline.recordings.run_record import RunRecord, get_recorded_input

_PATH_PARAMETERS = ("onnx_path", "engine_path")
_DEFAULT_OPTIONS: dict[str, Any] = {
    "start_s": 0,
    "duration_s": None,
    "stride": 1,
    "perturb": [],
    "seed": 0,
}
_MAX_LISTED = 4
_MAX_LETTERS = 80  # longer values are cut off


def describe_runs(records: Iterable[RunRecord]) -> dict[str, str]:
    """Return a caption each for the models, the inputs, and the settings that are not defaults."""
    records = list(records)
    facts = {
        "Model": [_describe_model(record) for record in records],
        "Input": [name for record in records for name in _list_inputs(record)] or ["not recorded"],
        "Settings": [_describe_settings(record) for record in records],
    }
    return {subject: _join_distinct(texts) for subject, texts in facts.items()}


def _join_distinct(texts: list[str]) -> str:
    distinct = list(dict.fromkeys(texts))
    more = len(distinct) - _MAX_LISTED
    return "; ".join(distinct[:_MAX_LISTED]) + (f"; and {more} more" if more > 0 else "")


def _describe_model(record: RunRecord) -> str:
    model = record.get("model", {})
    if not model.get("sha256"):
        return "not recorded"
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
    given.update({name: options[name] for name in _DEFAULT_OPTIONS if name in options})
    defaults.update(_DEFAULT_OPTIONS)
    changed = [
        f"{name} {_format_value(value):.{_MAX_LETTERS}}"
        for name, value in given.items()
        if _to_json_type(value) != _to_json_type(defaults.get(name))
    ]
    return ", ".join(changed) or "the defaults"


def _to_json_type(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _format_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
