"""What the manual promises of a model, for a folder with the small model's two graphs."""

import shutil

import numpy as np
import onnx
import pytest
from support import models
from support.data_sets import tilted_street
from support.stored import SIX_TENSOR_MODEL

from transfusion_py import Config, Detector, Pipeline, Preprocessor
from transfusion_py.config.files import read_parameters
from transfusion_py.errors import InferenceError, ModelError, Throttle
from transfusion_py.network.models import BUILTIN_FOLDER, find_model
from transfusion_py.network.runtime import onnxruntime
from transfusion_py.network.small import graphs, proposals
from transfusion_py.preprocess.frame_stats import describe_overflow

PACKAGE_FILE = "transfusion_ml_package.param.yaml"


@pytest.fixture(scope="module")
def street():
    return tilted_street(0, 0, 0)[0]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The files that a robot needs."""
    monkeypatch.setattr(graphs, "_ONCE", Throttle())
    ignored = shutil.ignore_patterns("*.pt")
    return shutil.copytree(BUILTIN_FOLDER, tmp_path / "model", ignore=ignored)


def set_own_parameters(folder, **values):
    file = folder / PACKAGE_FILE
    models.write_parameters(file, **{**read_parameters(file), **values})


def change_refiner(folder, change):
    graph = onnx.load(folder / "refiner.onnx")
    change(graph)
    onnx.save(graph, folder / "refiner.onnx")


def scale_weights(factor):
    def change(graph):
        for tensor in graph.graph.initializer:
            if len(tensor.dims) == 2 and tensor.data_type == tensor.FLOAT:
                scaled = onnx.numpy_helper.to_array(tensor) * np.float32(factor)
                tensor.CopyFrom(onnx.numpy_helper.from_array(scaled, tensor.name))

    return change


def test_the_stats_have_transfusions_keys_and_account_for_every_point(folder, street):
    detector = Detector.load(onnx_path=folder / "transfusion.onnx")
    result, theirs = detector(street), Preprocessor(detector.config)(street).stats()
    assert [box.label for box in result.boxes].count("CAR") >= 3
    assert result.stats.keys() == theirs.keys()
    assert result.stats["points_beyond_full_pillar"] == 0 < theirs["points_beyond_full_pillar"]
    assert result.stats["pillars_kept"] == pytest.approx(theirs["pillars_kept"], rel=0.02)
    assert detector(np.random.default_rng(0).permutation(street)).boxes == result.boxes


@pytest.mark.parametrize("model", ["builtin", SIX_TENSOR_MODEL])
def test_either_kind_tells_the_ground_and_skips_an_empty_cloud(model, street):
    detector = Detector.load(model)
    ground = detector(street + np.float32([0, 0, 0.3, 0])).prepared.ground
    assert ground.height_at(np.array([[6.0, 0.0]])) == pytest.approx(0.3, abs=0.1)
    assert detector(np.zeros((0, 4))).skipped == "no_points"


def test_the_refiner_gives_the_same_in_parts_as_in_one_run():
    refiner, rng = (
        Detector.load("builtin", num_threads=1).network.sessions[1],
        np.random.default_rng(0),
    )
    feed = {x.name: rng.random((145, *x.shape[1:]), np.float32) for x in refiner.inputs}
    whole = onnxruntime.InferenceSession(refiner.graph.path, providers=["CPUExecutionProvider"])
    for ours, expected in zip(refiner.run(feed).values(), whole.run(None, feed), strict=True):
        assert ours == pytest.approx(expected, abs=1e-4)


def test_bare_ground_gives_no_boxes_and_no_candidates():
    xy = np.random.default_rng(0).uniform(-20, 20, (30_000, 2))
    result = Pipeline.load("builtin", tracking=True)(np.column_stack([xy, 0 * xy]), 0, np.eye(4))
    assert (result.skipped, len(result.boxes), len(result.candidates)) == (None, 0, 0)


def test_autoware_compat_shuffles_and_skips_before_it(street):
    points = np.vstack([street, np.full((9, 4), np.nan)])
    compat = {"sampling_mode": "autoware_compat", "cloud_capacity": 2 * len(points)}
    detector = Detector.load("builtin", voxels_num=[100, 30_000, 60_000], **compat)
    result, theirs = detector(points), Preprocessor(detector.config)(points).stats()
    assert result.stats["points_lost_in_shuffle"] == theirs["points_lost_in_shuffle"] > 1000
    assert len(result.boxes) > 0
    assert detector(points, sampling_offset=len(points)).boxes != result.boxes
    assert detector(points[:50]).skipped == "too_few_voxels"
    crowded = Detector.load("builtin", voxels_num=[1, 50, 100], **compat)
    assert crowded(points).skipped == "too_many_voxels"


def test_the_hash_and_the_files_cover_both_graphs(folder, cli):
    before = cli("model", "info", folder, "--json").json
    assert before["sha256"] == find_model("builtin").sha256
    assert before["bytes"] == sum(file.stat().st_size for file in folder.glob("*.onnx"))
    assert set(find_model(folder).files) == set(folder.iterdir())
    change_refiner(folder, scale_weights(0.5))
    assert find_model(folder).sha256 != before["sha256"]


def test_a_refiner_that_is_missing_or_does_not_fit_is_named(folder, probe, cli, refusal):
    def mark(name, weights):
        graph = onnx.load(BUILTIN_FOLDER / name)
        onnx.helper.set_model_props(graph, {graphs.WEIGHTS_KEY: weights})
        onnx.save(graph, folder / name)

    def narrow(graph):
        graph.graph.input[0].type.tensor_type.shape.dim[2].dim_value -= 1

    mark("transfusion.onnx", "one")
    mark("refiner.onnx", "another")
    assert "from different weights" in refusal("model", "info", folder)
    mark("refiner.onnx", "one")
    Detector.load(folder)
    change_refiner(folder, narrow)
    assert "refiner.onnx" in refusal("model", "info", folder)
    shutil.copy(probe / "transfusion.onnx", folder / "refiner.onnx")
    assert "refiner.onnx does not fit: it takes voxels" in refusal("model", "info", folder)
    (folder / "refiner.onnx").unlink()
    assert "refiner.onnx is missing" in refusal("model", "info", folder)
    checked = cli("model", "check", folder, check=False)
    assert (checked.status, "refiner.onnx is missing" in checked.out) == (1, True)


def test_a_stray_refiner_does_not_disturb_six_tensors(folder, street):
    shutil.copytree(SIX_TENSOR_MODEL, folder, dirs_exist_ok=True)
    assert find_model(folder).sha256 == find_model(SIX_TENSOR_MODEL).sha256
    assert Detector.load(folder)(street).boxes == Detector.load(SIX_TENSOR_MODEL)(street).boxes


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"point_cloud_range": [0.0, -64.0, -3.0, 64.0, 64.0, 7.0]}, "a square around the origin"),
        ({"point_cloud_range": [-63.0, -63.0, -3.0, 63.0, 63.0, 7.0]}, "an even number"),
        ({"voxel_size": [0.5, 0.5, 10.0]}, "0.25 m wide"),
        ({"class_names": ["CAR"]}, "5 classes, but class_names has 1"),
    ],
)
def test_parameters_that_do_not_fit_are_refused(folder, values, words):
    set_own_parameters(folder, **values)
    with pytest.raises(ModelError, match=words):
        Detector.load(folder)


def test_a_folder_may_set_a_shorter_reach(folder, street):
    set_own_parameters(folder, point_cloud_range=[-22.0, -22.0, -3.0, 22.0, 22.0, 7.0])
    boxes = Detector.load(folder)(street).boxes
    assert 0 < abs(boxes.centres).max() < 26


def test_outputs_of_nan_are_never_an_empty_road(folder, street):
    detector = Detector.load(folder)
    change_refiner(folder, scale_weights(np.nan))
    with pytest.raises(ModelError, match="NaN"):
        Detector.load(folder)
    broken = graphs.open_graphs(find_model(folder), detector.network.session.provider, Config())
    detector.network.sessions = broken
    with pytest.raises(InferenceError, match="NaN"):
        detector(street)


def test_only_a_parameter_that_was_changed_in_vain_is_named(folder, caplog):
    shipped = {"trt_precision": "fp16", "pillar_sampling": "first", "optimize_graph": True}
    Detector.load(folder, **shipped, engine_path="$(var model_path)/transfusion.engine")
    Detector.load(folder, sampling_mode="autoware_compat", voxels_num=[1, 2, 3])
    assert caplog.messages == []
    for _ in range(2):
        Detector.load(folder, pillar_sampling="spread", preprocess_device="cuda")
    assert [message.split()[1] for message in caplog.messages] == [
        "preprocess_device",
        "pillar_sampling",
    ]


def test_dropped_proposals_are_told_once_and_reach_the_diagnostics(street, monkeypatch, caplog):
    detector = Detector.load("builtin")
    assert detector(street).proposals_dropped == 0
    monkeypatch.setattr(proposals, "MAX_PROPOSALS", 5)
    *_, result = [detector(street) for _ in range(2)]
    assert caplog.messages == [describe_overflow(result.stats, result.proposals_dropped)]
    assert f"the {result.proposals_dropped} farthest proposals" in caplog.text
