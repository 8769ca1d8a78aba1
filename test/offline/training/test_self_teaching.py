"""The parts of self-teaching that need no PyTorch. test_fine_tuning.py runs the whole."""

import json

import numpy as np
import pytest
from support.traffic import street

from transfusion_py import Config
from transfusion_py.geometry.boxes import YAW, Label
from transfusion_py.network.models import BUILTIN_FOLDER, find_model
from transfusion_py.offline.training.recorded.labelling_plan import plan_labelling
from transfusion_py.offline.training.recorded.store import StoredFrame
from transfusion_py.offline.training.self_consistency import (
    build_consistency_table,
    measure_self_consistency,
)
from transfusion_py.offline.training.self_teaching import is_self_labelled, plan_generations


@pytest.mark.parametrize(
    ("minutes", "rounds", "expected"),
    [(10, None, [10]), (25, None, [12.5] * 2), (None, None, [10] * 3), (None, 4, [None])],
)
def test_the_generations_share_the_minutes_and_each_teaches_the_next(
    minutes, rounds, expected, tmp_path
):
    plan = plan_generations(tmp_path, BUILTIN_FOLDER, minutes, rounds, force=False)
    assert [generation.minutes for generation in plan] == expected
    assert [generation.teacher for generation in plan] == [
        "builtin",
        *(str(generation.folder) for generation in plan[:-1]),
    ]
    assert plan[-1].folder == tmp_path


def test_a_slow_teacher_labels_stretches_in_one_view():
    assert plan_labelling(100, 1000, 240, view_s=0.05) == (6, 100)
    assert plan_labelling(9000, 2000, 240, view_s=0.05) == (6, 800)
    plan = plan_labelling(9000, 2000, 240, view_s=2.0)
    assert plan == (1, 120)
    numbers = plan.choose_clouds(range(100, 9100))
    stretches = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    assert [(part[0], len(part)) for part in stretches] == [(100, 40), (4580, 40), (9060, 40)]


def test_only_a_record_of_another_model_allows_a_verdict(tmp_path):
    labels = tmp_path / "labels.jsonl"

    def is_own(model, starts=(BUILTIN_FOLDER,)):
        record = {"format_version": 1, "model": model}
        (tmp_path / "labels.jsonl.run.json").write_text(json.dumps(record))
        return is_self_labelled([str(labels)], starts)

    assert is_own({})
    assert is_own({"name": "a copy", "sha256": find_model("builtin").sha256})
    assert is_own({"name": "builtin", "sha256": "of an earlier release"})
    assert not is_own({"name": "autoware", "sha256": "0123"})
    assert not is_own({}, starts=())
    assert not is_self_labelled([], [BUILTIN_FOLDER])


def test_losses_flips_and_changes_of_class_are_counted_without_labels():
    def measure(spoil, period_s=0.1):
        frames = [StoredFrame(i, 0, None, round(i * period_s * 1e9), 1) for i in range(6)]
        detections = [street(0)[:10] for _ in frames]
        if spoil:
            detections[3].geometry[0, YAW] += np.pi
            detections[3].labels[1] = Label.TRUCK
            detections[3].scores[2] = 0.2
        return measure_self_consistency(frames, detections, Config())

    table = build_consistency_table(measure(False), measure(True))
    assert [row[1:] for row in table.rows] == [
        ["10.0", "9.8"],
        ["0.0%", f"{1 / 49:.1%}"],
        ["0.0%", f"{2 / 49:.1%}"],
        ["0.0%", f"{2 / 49:.1%}"],
    ]
    assert not measure(False, period_s=1).steps
