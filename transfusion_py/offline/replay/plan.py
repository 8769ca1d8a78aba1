"""Plans one job for each of many inputs, and skips those that an earlier run has finished."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from transfusion_py.errors import InputError, TransfusionError
from transfusion_py.network.models import Model, resolve_model
from transfusion_py.offline.outputs import OutputGuard
from transfusion_py.offline.recordings.bags.reader import Bag, get_bag_name
from transfusion_py.offline.recordings.results import OBJECTS_TOPIC, Output
from transfusion_py.offline.recordings.run_record import RunRecord, is_unchanged, read_record
from transfusion_py.offline.replay.job import INPUT_STATE, ReplayJob


class JobOutcome(NamedTuple):
    """The result of one job: its run record, or an error."""

    job: ReplayJob
    record: RunRecord | None = None
    error: str | None = None
    messages: tuple[tuple[int, str], ...] = ()  # what its worker logged, and at which level
    was_finished: bool = False  # True if an earlier run had already finished the job


def plan_jobs(
    template: ReplayJob, as_bags: bool, guard: OutputGuard, force: bool
) -> tuple[list[ReplayJob], list[JobOutcome]]:
    """Give each of the template's inputs a job that writes into the template's output, a folder.

    Return the jobs to run, and the outcomes of those that are finished already or are refused.
    """
    model, _ = resolve_model(template.model, template.options.parameters)
    parameters = dict(template.options.parameters)
    if "onnx_path" in parameters:
        parameters["onnx_path"] = str(model.onnx_path)
    name = "builtin" if model.is_builtin else str(model.onnx_path)
    options = replace(template.options, parameters=parameters)
    inputs = list(dict.fromkeys(Path(os.path.abspath(path)) for path in template.inputs))
    todo, settled = [], []
    guard.lock_folder(template.output.path)
    for path, label in zip(inputs, choose_distinct_names(inputs), strict=True):
        target = template.output.path.absolute() / (label if as_bags else f"{label}.jsonl")
        output = replace(template.output, path=target)
        job = replace(template, inputs=(path,), output=output, model=name, options=options)
        record = read_record(target) if target.exists() and not force else {}
        try:
            is_own, is_current = _compare_record(record, job, model)
            if is_current and _is_output_complete(output, record):
                settled.append(JobOutcome(job, record, was_finished=True))
            else:
                todo.append(replace(job, output=guard.check_results(output, redo=is_own)))
        except TransfusionError as error:
            settled.append(JobOutcome(job, error=str(error)))
    return todo, settled


def _compare_record(record: RunRecord, job: ReplayJob, model: Model) -> tuple[bool, bool]:
    """Return whether the record is of this job, and whether the input is also unchanged since."""
    if record.get("input", {}).get("paths") != [str(path) for path in job.inputs]:
        return False, False
    then, now = record["settings"], job.settings(model)

    def drop_input_state(settings: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in settings.items() if name not in INPUT_STATE}

    return drop_input_state(then) == drop_input_state(now), then == now


def _is_output_complete(output: Output, record: RunRecord) -> bool:
    if output.is_jsonl:
        return is_unchanged(output.path)
    try:
        with Bag(output.path) as bag:
            messages = bag.topics[OBJECTS_TOPIC].messages
    except (InputError, KeyError):
        return False
    return messages == record["frames"] - len(record["skipped_frames"])


def choose_distinct_names(inputs: Sequence[Path]) -> list[str]:
    """Return each input's name. Equal names are prefixed with parent folders until they differ."""
    names = [get_bag_name(path) for path in inputs]
    for depth in range(1, max(len(path.parts) for path in inputs)):
        counts = Counter(names)
        names = [
            "_".join(path.parts[1:][-depth:]) if counts[name] > 1 else name
            for path, name in zip(inputs, names, strict=True)
        ]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Several inputs would be written to {twice[0]}. Rename one.")
    return names
