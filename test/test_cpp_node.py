"""Pre- and post-processing against results of the C++ node's own source, compiled for a CPU."""

import json

import numpy as np
import pytest
from support import twins

from transfusion_py import Config, Preprocessor, Stream
from transfusion_py.messages import cdr
from transfusion_py.messages.autoware import encode_objects
from transfusion_py.messages.definitions import AUTOWARE
from transfusion_py.network import spec
from transfusion_py.postprocess.postprocessor import Postprocessor
from transfusion_py.preprocess import autoware_compat


def load(shared, stage):
    """The stage's cases, and their arrays."""
    stem = shared / "cpp_node" / stage
    if not stem.with_suffix(".npz").exists():
        pytest.skip("the C++ node's results are not beside the checkout")
    lines = stem.with_suffix(".jsonl").read_text().splitlines()
    return list(map(json.loads, lines)), np.load(stem.with_suffix(".npz"))


@pytest.mark.parametrize("table", ["numpy_table", "own_table"])
def test_the_tensors_have_the_same_bits_given_the_same_shuffle_table(shared, monkeypatch, table):
    cases, arrays = load(shared, "preprocess")
    assert len(cases) >= 7
    for case in cases:
        if table == "own_table":
            own = arrays[f"{case['case']}/own_table"]
            monkeypatch.setattr(autoware_compat, "make_shuffle_table", lambda _, own=own: own)
        preprocess = Preprocessor(Config(sampling_mode="autoware_compat", **case["parameters"]))
        for i, frame in enumerate(case["frames"]):
            number, name = frame["cloud"], f"{case['case']}/{i}"
            points = np.pad(arrays[f"cloud/{number}"], ((0, case["zero_rows"]), (0, 0)))
            stream = Stream(0, arrays["stamp_ns"][number], arrays["world_from_cloud"][number])
            result = preprocess(points, stream=stream, sampling_offset=frame["sampling_offset"])
            check_frame(result, frame[table], arrays, name, table)


def check_frame(result, expected, arrays, name, table):
    if expected["skipped"] == "throws":  # which ends the C++ node's process
        assert result.skipped == "over_capacity", name
        return
    stats = result.stats()
    assert result.skipped == expected["skipped"], name
    assert stats["pillars_found"] == expected["pillars_found"], name
    if "points_kept" in expected:
        kept = stats["points_densified"] - stats["points_lost_in_shuffle"]
        assert kept == expected["points_kept"], name
    twins.assert_same_bits(result.points, arrays[f"{name}/points"])
    if expected["skipped"] != "too_many_voxels":
        tensors = {tensor: arrays[f"{name}/{table}/{tensor}"] for tensor in spec.INPUTS}
        twins.assert_same_bits(result.onnx_inputs(), tensors)


def test_the_published_objects_agree_to_the_last_float32_digit(shared):
    cases, arrays = load(shared, "postprocess")
    assert len(cases) >= 21
    for case in cases:
        name, config = case["frame"], Config(sampling_mode="autoware_compat", **case["parameters"])
        boxes = Postprocessor(config)(*(arrays[f"{name}/{tensor}"] for tensor in spec.OUTPUTS))
        data = encode_objects(0, "base_link", boxes)
        objects = cdr.deserialize(data, f"{AUTOWARE}/msg/DetectedObjects").objects
        assert len(objects) == case["objects"], name
        for i, found in enumerate(objects):
            (classification,), kinematics = found.classification, found.kinematics
            pose, size = kinematics.pose_with_covariance.pose, found.shape.dimensions
            exact = {
                "position": [getattr(pose.position, axis) for axis in "xyz"],
                "existence_probability": found.existence_probability,
                "label": classification.label,
                "probability": classification.probability,
                "orientation_availability": kinematics.orientation_availability,
            }
            for field, value in exact.items():
                assert value == arrays[f"{name}/{field}"][i].tolist(), (name, i, field)
            # exp and atan2 may round to the next float32 in another maths library.
            sizes, turn = arrays[f"{name}/dimensions"][i], arrays[f"{name}/orientation"][i]
            assert [size.x, size.y, size.z] == pytest.approx(sizes, rel=2**-23)
            quaternion = [getattr(pose.orientation, axis) for axis in "xyzw"]
            assert quaternion == pytest.approx(turn, abs=2**-23)
            flags = "has_position_covariance", "has_twist", "has_twist_covariance"
            assert not any(getattr(kinematics, flag) for flag in flags)
            assert (found.shape.type, len(found.shape.footprint.points)) == (0, 0)
