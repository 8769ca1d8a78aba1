"""The rewrites, on the published graph's structure at a small size."""

import json
import re
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, version_converter
from support import models, tensorrt
from support.clouds import scatter
from support.stored import SIX_TENSOR_MODEL

from benchmarks import full_size
from transfusion_py import Config, Detector
from transfusion_py.network import hardware, optimizer, spec
from transfusion_py.network.models import find_model
from transfusion_py.network.optimizer import GraphCache, make_street_pillars, measure_agreement
from transfusion_py.network.providers import Target
from transfusion_py.network.rewriting import rewrite
from transfusion_py.network.runtime import onnxruntime
from transfusion_py.network.session import OutOfMemoryError

GRID = {"point_cloud_range": [-11.52, -11.52, -3, 11.52, 11.52, 7], "num_proposals": 50}
SMALL = Config(**GRID)
ENCODER, FIRST, CANVAS = "encoder on real points", "sparse first convolution", "no stored canvas"
ALL = "constants folded", ENCODER, FIRST, "attention in blocks", "Winograd convolutions"


@pytest.fixture(autouse=True)
def _small_attention_counts(monkeypatch):
    monkeypatch.setattr(rewrite, "_MIN_SCORES", 100_000)


def with_counts(count):
    street = make_street_pillars(SMALL)
    full = {name: tensor[street["num_points"] == 20] for name, tensor in street.items()}
    full["num_points"][:], full["voxels"][:, count:] = count, 0
    return full


PILLARS = {
    "street": make_street_pillars(SMALL),
    "full": with_counts(20),
    "nineteen": with_counts(19),
    "single points": with_counts(1),
    "one": {name: tensor[:1] for name, tensor in with_counts(3).items()},
    "none": {name: tensor[:0] for name, tensor in with_counts(1).items()},
}


def stand_in():
    return full_size.StandIn(SMALL).build_model()


def outputs_of(graph, inputs):
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    return dict(zip(spec.OUTPUTS, session.run(spec.OUTPUTS, inputs), strict=True))


def rewrites_of(model, folder, target=Target.CPU, cases=("street",)):
    """The names of what was applied. The outputs must be the original's."""
    onnx.save(model, path := folder / "model.onnx")
    content, names = rewrite.rewrite_graph(path, target)
    for case in cases:
        original, new = (outputs_of(graph, PILLARS[case]) for graph in (path, content))
        if case in ("one", "none"):  # the empty map's cells tie, so only the best scores are fixed
            assert new["cls_score0"].shape == original["cls_score0"].shape
            assert np.isfinite(new["bbox_pred0"]).all()
        else:
            assert measure_agreement(original, new) == 1
    return names


@pytest.mark.parametrize(
    ("target", "names"),
    [(Target.CPU, ALL), (Target.INT8, ALL[:-1]), (Target.GPU, ("constants folded", CANVAS))],
)
@pytest.mark.slow
def test_the_outputs_stay_the_same_for_any_pillars(tmp_path, target, names):
    assert rewrites_of(stand_in(), tmp_path, target, PILLARS) == names


@pytest.mark.parametrize("case", PILLARS)
@pytest.mark.slow
def test_the_shared_map_is_exact(tmp_path, case):
    model = stand_in()
    (shared,) = [
        n for n in model.graph.node if n.op_type == "Conv" and n.input[0].startswith("/Concat")
    ]
    model.graph.output.append(onnx.ValueInfoProto(name=shared.output[0]))
    onnx.save(model, path := tmp_path / "model.onnx")
    original, new = (
        onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"]).run(
            shared.output, PILLARS[case]
        )[0]
        for graph in (path, rewrite.rewrite_graph(path, Target.CPU)[0])
    )
    assert 0.01 < original.std() < 100
    assert abs(new - original).max() < 1e-4 * abs(original).max()


def test_names_and_opsets_do_not_matter(tmp_path):
    model, names = version_converter.convert_version(stand_in(), 18), {}
    kept = {*spec.INPUTS, *spec.OUTPUTS, ""}
    for node in model.graph.node:
        node.name = ""
        for tensors in (node.input, node.output):
            tensors[:] = [x if x in kept else names.setdefault(x, str(len(names))) for x in tensors]
    for tensor in model.graph.initializer:
        tensor.name = names[tensor.name]
    del model.graph.value_info[:]
    assert rewrites_of(model, tmp_path) == ALL


def nodes_of(model, op_type):
    return [node for node in model.graph.node if node.op_type == op_type]


def mean_for_maximum(model):
    nodes_of(model, "ReduceMax")[0].op_type = "ReduceMean"


def mask_one_slot_shorter(model):
    (test,) = nodes_of(model, "Greater")
    model.graph.node.insert(
        0,
        helper.make_node("Constant", [], ["one"], value=numpy_helper.from_array(np.array(1, "i4"))),
    )
    model.graph.node.insert(
        list(model.graph.node).index(test),
        helper.make_node("Sub", [test.input[0], "one"], ["fewer"]),
    )
    test.input[0] = "fewer"


def canvas_not_empty(model):
    (zeros,) = [
        n for n in model.graph.node if n.output == nodes_of(model, "ScatterElements")[0].input[:1]
    ]
    zeros.attribute[0].t.CopyFrom(numpy_helper.from_array(np.full((64, 96**2), 0.1, "f4")))


def softmax_over_heads(model):
    for node in nodes_of(model, "Softmax"):
        node.attribute[0].i = 1


def dilated_convolutions(model):
    for node in nodes_of(model, "Conv"):
        for entry in node.attribute:
            if entry.name == "pads" and entry.ints == [1] * 4:
                entry.ints[:] = [2] * 4
                node.attribute.append(helper.make_attribute("dilations", [2, 2]))


@pytest.mark.parametrize(
    ("change", "left_alone"),
    [
        (mean_for_maximum, {ENCODER}),
        (mask_one_slot_shorter, {ENCODER}),
        (canvas_not_empty, {FIRST, CANVAS}),
        (softmax_over_heads, {"attention in blocks"}),
        (dilated_convolutions, {FIRST, "Winograd convolutions"}),
    ],
)
@pytest.mark.slow
def test_a_near_miss_is_left_alone(tmp_path, change, left_alone):
    change(model := stand_in())
    names = set(rewrites_of(model, tmp_path))
    assert not names & left_alone
    assert names >= set(ALL) - left_alone


@pytest.fixture
def folder(tmp_path):
    return models.save(stand_in(), tmp_path / "model", **GRID)


def rewrites_in(folder, **parameters):
    return Detector.load(
        folder, execution_provider="cpu", **parameters
    ).network.session.graph.rewrites


@pytest.mark.slow
def test_a_graph_is_rewritten_once_and_what_was_applied_is_told(folder, cli, tmp_path, monkeypatch):
    before = (folder / "transfusion.onnx").read_bytes()
    first = cli("model", "info", folder, "--json")
    assert (tuple(first.json["rewrites"]), ENCODER in first.err) == (ALL, True)
    monkeypatch.setattr(rewrite, "rewrite_graph", None)
    np.save(tmp_path / "cloud.npy", scatter(reach=11))
    cli("detect", "cloud.npy", "--model", folder, "-o", "x.jsonl")
    assert ENCODER in (tmp_path / "x.jsonl.run.json").read_text()
    assert rewrites_in(folder, optimize_graph=False) == ()
    assert (folder / "transfusion.onnx").read_bytes() == before


@pytest.mark.slow
def test_a_damaged_or_unwritable_cache_does_no_harm(folder, home, monkeypatch, caplog):
    rewrites_in(folder)
    for suffix in ("onnx", "json"):
        (file,) = home.glob(f".cache/transfusion_py_graphs/*.{suffix}")
        whole = file.read_bytes()
        file.write_bytes(whole[:-9] + bytes(9))
        assert (rewrites_in(folder), file.read_bytes() == whole) == (ALL, True)
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null/cache")
    assert (rewrites_in(folder), "XDG_CACHE_HOME" in caplog.text) == (ALL, True)


def test_the_cache_follows_the_source_the_rewriter_and_the_runtime(monkeypatch):
    places = [GraphCache(*key).graph_path for key in (("a", False), ("b", False), ("a", True))]
    for change in ((onnxruntime, "__version__", "9.9"), (optimizer, "_hash_sources", str)):
        monkeypatch.setattr(*change)
        places.append(GraphCache("a", False).graph_path)
    assert len(set(places)) == 5


def test_a_rewrite_that_is_wrong_is_never_used(folder, monkeypatch, caplog):
    monkeypatch.setattr("transfusion_py.network.rewriting.winograd._OUTPUT_TRANSFORM", np.eye(4, 6))
    assert [rewrites_in(folder), rewrites_in(folder)] == [(), ()]
    assert caplog.text.count("runs as it is") == 2


@pytest.mark.parametrize(
    ("where", "fault"),
    [
        ((rewrite, "rewrite_graph"), MemoryError()),
        ((rewrite, "fold_constants"), RuntimeError("std::bad_alloc")),
        ((optimizer, "measure_agreement"), OutOfMemoryError("Failed to allocate memory")),
    ],
)
@pytest.mark.slow
def test_a_passing_fault_is_not_remembered(folder, monkeypatch, caplog, where, fault):
    def fail(*_):
        raise fault

    with monkeypatch.context() as patch:
        patch.setattr(*where, fail)
        assert rewrites_in(folder) == ()
    assert "The next start tries again" in caplog.text
    assert rewrites_in(folder) == ALL


def test_a_fault_that_an_earlier_release_cached_is_forgotten(folder):
    path = GraphCache(find_model(folder).sha256, False).graph_path.with_suffix(".json")
    path.parent.mkdir(parents=True)
    refusal = "its rewritten graph fails (The network failed: std::bad_alloc)"
    path.write_text(json.dumps({"rewrites": [], "sha256": "", "refusal": refusal}))
    assert rewrites_in(folder) == ALL


def test_the_stand_in_has_the_published_graphs_operators(shared):
    listed = (shared.parent / "reference/exported-graph-nodes.txt").read_text()
    model = stand_in()
    operators = Counter(node.op_type for node in model.graph.node)
    assert operators == Counter(re.findall(r"^%\d+ (\w+)", listed, re.MULTILINE), Constant=87)
    assert (len(model.graph.initializer), model.opset_import[0].version) == (118, 11)


def test_every_graph_for_a_gpu_keeps_tensorrts_rules(folder):
    builtin = find_model(SIX_TENSOR_MODEL)
    assert (
        tensorrt.broken_rules(
            onnx.load(builtin.onnx_path), make_street_pillars(builtin.configure({}))
        )
        == []
    )
    for_gpu, for_cpu = (
        onnx.load_from_string(rewrite.rewrite_graph(folder / "transfusion.onnx", target)[0])
        for target in (Target.GPU, Target.CPU)
    )
    for model in (stand_in(), for_gpu):
        assert tensorrt.broken_rules(model, PILLARS["street"]) == []
    assert "NonZero is unknown" in tensorrt.broken_rules(for_cpu, PILLARS["street"])


def test_a_containers_quota_limits_the_threads(tmp_path, monkeypatch):
    (tmp_path / "pod/box").mkdir(parents=True)
    (tmp_path / "own").write_text("0::/pod/box\n")
    (tmp_path / "pod/box/cpu.max").write_text("max 100000")
    monkeypatch.setattr(hardware, "_CGROUPS", tmp_path)
    monkeypatch.setattr(hardware, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(hardware.os, "sched_getaffinity", lambda _: range(64))
    assert hardware.count_usable_cores() == 64
    (tmp_path / "pod/cpu.max").write_text("350000 100000")
    assert hardware.count_usable_cores() == 3
    for asked, threads in ((0, 3), (1, 1)):
        session = Detector.load("builtin", num_threads=asked).network.session._session
        assert session.get_session_options().intra_op_num_threads == threads


def test_a_graph_with_a_cycle_is_refused(tmp_path, refusal):
    model = stand_in()
    nodes_of(model, "Relu")[0].input[0] = "cls_score0"
    assert "cannot load" in refusal("model", "info", models.save(model, tmp_path / "m", **GRID))
