"""`model optimize`."""

import tarfile
from pathlib import Path

import onnx
import pytest
from support import tensorrt

from benchmarks import full_size
from transfusion_py import Config, Detector
from transfusion_py.network.optimizer import make_street_pillars
from transfusion_py.offline.evaluation import tolerances
from transfusion_py.offline.simulation.lidar import build_standard_rig
from transfusion_py.offline.simulation.recorder import record_drive
from transfusion_py.offline.training.recipe import MODEL_PARAMETERS


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    bag = tmp_path_factory.mktemp("optimize") / "drive"
    assert len(list(record_drive(bag, build_standard_rig(32), 4, 0, "mcap"))) == 4
    return bag


@pytest.fixture
def trained(tmp_path):
    """A folder of the dense network, which detects well and has convolutions."""
    pytest.importorskip("torch")
    from transfusion_py.offline.training.checkpoint import build_network, read_weights
    from transfusion_py.offline.training.model_folder import write_parameters

    with tarfile.open(Path(__file__).parents[2] / "stored/format_2/training.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path / "stored")
    folder, config = tmp_path / "stored/finished", Config(**MODEL_PARAMETERS)
    build_network(config, read_weights(folder, config)).export(folder)
    write_parameters(MODEL_PARAMETERS, folder / "transfusion_ml_package.param.yaml")
    return folder


@pytest.mark.slow
def test_a_trained_model_in_int8_is_an_ordinary_model(trained, drive, cli, tmp_path):
    done = cli(
        "model", "optimize", trained, "-o", "int8", "--precision", "int8", "--calibrate", drive
    )
    assert "on 2 other frames" in done.out
    assert "times as fast" in done.out
    assert "Verdict: agree" in done.out
    cli("model", "check", "int8")
    quantized = onnx.load(tmp_path / "int8/transfusion.onnx")
    assert sum(t.data_type == t.INT8 and len(t.dims) == 4 for t in quantized.graph.initializer) > 5
    inputs = make_street_pillars(Detector.load(tmp_path / "int8").config)
    assert set(tensorrt.broken_rules(quantized, inputs)) <= {"a zero point is not 0"}
    again = "model", "optimize", "int8", "-o", "twice", "--calibrate", drive
    assert "quantized already" in cli(*again, check=False).error


@pytest.mark.slow
def test_the_sparse_convolutions_of_the_builtin_model_are_quantized(drive, cli, tmp_path):
    done = cli("model", "optimize", "builtin", "-o", "int8", "--calibrate", drive)
    assert "Verdict: agree" in done.out
    cli("model", "check", "int8")
    weights = onnx.load(tmp_path / "int8/transfusion.onnx").graph.initializer
    assert sum(t.data_type == t.INT8 and len(t.dims) == 2 for t in weights) > 5


@pytest.mark.slow
def test_a_result_that_disagrees_leaves_no_folder(drive, cli, full_disk, tmp_path, monkeypatch):
    monkeypatch.setitem(tolerances.DEFAULTS, "position_m_median", 1e-4)
    grid = {"point_cloud_range": [-11.52, -11.52, -3, 11.52, 11.52, 7], "num_proposals": 50}
    source = full_size.write_model(tmp_path / "<b>[a](b)", Config(**grid))
    command = "model", "optimize", source, "-o", "int8", "--calibrate", drive
    done = cli(*command, "-p", "score_threshold:=0", check=False)
    assert (done.status, "Verdict: differ" in done.out) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == [source.name]
    cli(*command, "--no-verify")
    note = (tmp_path / "int8/OPTIMIZED.md").read_text()
    assert "sparse first convolution" in note
    assert r"&lt;b&gt;\[a\](b)" in note
    operators = {node.op_type for node in onnx.load(tmp_path / "int8/transfusion.onnx").graph.node}
    assert {"NonZero", "QuantizeLinear"} <= operators
    assert "runs as it is" not in cli("model", "info", "int8").err
    before = {path: path.read_bytes() for path in (tmp_path / "int8").iterdir()}
    with full_disk(len(before[tmp_path / "int8/transfusion.onnx"]) // 2):
        assert "Cannot write" in cli(*command, "--no-verify", "--force", check=False).error
    assert {path: path.read_bytes() for path in (tmp_path / "int8").iterdir()} == before
    with (tmp_path / "int8/transfusion_ml_package.param.yaml").open("a") as file:
        file.write("# tuned by hand\n")
    assert "was edited" in cli(*command, "--no-verify", "--force", check=False).error


def test_one_frame_cannot_both_calibrate_and_check(cli, refusal):
    cli("simulate", "-o", "one", "--frames", 1, "--beams", 4)
    assert "--no-verify" in refusal("model", "optimize", "builtin", "-o", "x", "--calibrate", "one")
