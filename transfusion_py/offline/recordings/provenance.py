"""Says in words how detections were made, for whoever sees only a report or a picture."""

import json
from collections.abc import Iterable
from typing import Any

from transfusion_py.config import Config
from transfusion_py.network.models import find_model
from transfusion_py.offline.recordings.run_record import RunRecord, recorded_input

_OF_THE_MACHINE = ("onnx_path", "engine_path")
_USUAL_OPTIONS: dict[str, Any] = {
    "start_s": 0,
    "duration_s": None,
    "stride": 1,
    "perturb": [],
    "seed": 0,
}
_MOST_NAMED = 4
_MOST_LETTERS = 80  # of one value


def describe_runs(records: Iterable[RunRecord]) -> dict[str, str]:
    """The models, the inputs and the settings that differ from the defaults, each said once."""
    records = list(records)
    facts = {
        "Model": [_model(record) for record in records],
        "Input": [name for record in records for name in _inputs(record)] or ["not recorded"],
        "Settings": [_settings(record) for record in records],
    }
    return {subject: _listed(texts) for subject, texts in facts.items()}


def _listed(texts: list[str]) -> str:
    distinct = list(dict.fromkeys(texts))
    more = len(distinct) - _MOST_NAMED
    return "; ".join(distinct[:_MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")


def _model(record: RunRecord) -> str:
    model = record.get("model", {})
    if not model.get("sha256"):
        return "not recorded"
    text = f"{model.get('name')} (SHA-256 {model['sha256']!s:.12})"
    if model.get("name") == "builtin" or model["sha256"] == find_model("builtin").sha256:
        return f"{text}, not for driving"
    return text


def _inputs(record: RunRecord) -> list[str]:
    paths, reading = recorded_input(record)
    return [f"{path.name}:{reading.topic}" if reading.topic else path.name for path in paths]


def _settings(record: RunRecord) -> str:
    if not record.get("parameters"):
        return "not recorded"
    options = record.get("settings", {})
    of_model = options.get("model_parameters")
    usual = {**Config().as_dict(), **(of_model if isinstance(of_model, dict) else {})}
    given = {k: v for k, v in record["parameters"].items() if k not in _OF_THE_MACHINE}
    given.update({name: options[name] for name in _USUAL_OPTIONS if name in options})
    usual.update(_USUAL_OPTIONS)
    changed = [
        f"{name} {_as_text(value):.{_MOST_LETTERS}}"
        for name, value in given.items()
        if _as_stored(value) != _as_stored(usual.get(name))
    ]
    return ", ".join(changed) or "the defaults"


def _as_stored(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
