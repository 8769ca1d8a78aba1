"""The parts of learning from a teacher that need no PyTorch. test_fine_tuning.py runs the whole."""

import json

import numpy as np
from support import bags

from transfusion_py.network.models import BUILTIN_FOLDER, find_model
from transfusion_py.offline.training.recorded.recordings import is_self_labelled, plan_labelling


def test_train_stops_without_labels_and_names_the_way_that_works(spared, tmp_path):
    line = spared("train", "--data", bags.write(tmp_path / "bag", bags.drive(1)), "-o", "mine")
    assert all(words in line for words in ("transfusion label", "correct", "--teacher"))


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

    def is_own(model):
        record = {"format_version": 1, "model": model}
        (tmp_path / "labels.jsonl.run.json").write_text(json.dumps(record))
        return is_self_labelled([str(labels)], BUILTIN_FOLDER)

    assert is_own({})
    assert is_own({"name": "a copy", "sha256": find_model("builtin").sha256})
    assert is_own({"name": "builtin", "sha256": "of an earlier release"})
    assert not is_own({"name": "autoware", "sha256": "0123"})
    assert not is_self_labelled([], BUILTIN_FOLDER)
