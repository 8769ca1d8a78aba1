"""The sparse network's steps against plain PyTorch, and both networks' exported graphs."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import tensorrt

pytest.importorskip("torch")

import torch
from torch.nn import functional

from transfusion_py import Config
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.network import spec
from transfusion_py.network.runtime import onnxruntime
from transfusion_py.offline.training.examples import Example
from transfusion_py.offline.training.export import export
from transfusion_py.offline.training.grid import Grid
from transfusion_py.offline.training.learner import Learner
from transfusion_py.offline.training.model.box_coding import QUALITY
from transfusion_py.offline.training.model.dense.dense_network import DenseNetwork
from transfusion_py.offline.training.model.ground_truth import GroundTruth
from transfusion_py.offline.training.model.loss import compute_second_stage_loss
from transfusion_py.offline.training.model.sparse.backbone import ResidualConvolutions
from transfusion_py.offline.training.model.sparse.cells import build_levels
from transfusion_py.offline.training.model.sparse.loss import assign_cells
from transfusion_py.offline.training.model.sparse.pillar_features import compute_pillar_features
from transfusion_py.offline.training.model.sparse.sparse_network import SparseNetwork
from transfusion_py.offline.training.recipe import MODEL_PARAMETERS, Recipe
from transfusion_py.offline.training.samples import build_sample, unpack_voxels
from transfusion_py.offline.training.simulated import SimulatedStreets

pytestmark = pytest.mark.heavy

CONFIG = Config(**MODEL_PARAMETERS)
GRID = Grid.from_config(CONFIG)


@pytest.fixture(scope="module")
def street():
    torch.set_num_threads(1)
    return SimulatedStreets(1)("networks")[0]


def build(kind):
    torch.manual_seed(0)
    return kind(CONFIG).eval()


def inputs_of(example):
    return {name: array.copy() for name, array in example.preprocess(CONFIG).onnx_inputs().items()}


def pillars_of(inputs, frames=1):
    return compute_pillar_features(*map(torch.from_numpy, inputs.values()), GRID, frames)


def posts(cells):
    """A pillar of two points, 1 m apart in height, in each of these places of the grid."""
    inputs = spec.make_pillars(np.asarray(cells), CONFIG)
    inputs["voxels"][:, 1] = inputs["voxels"][:, 0] + (0, 0, 1, 0, 0)
    inputs["num_points"][:] = 2
    return inputs


def active_places(level):
    places = torch.stack(level[:3], 1)[level.is_active > 0]
    return set(map(tuple, places.tolist()))


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("training", [True, False])
def test_a_sparse_convolution_and_its_gradients_are_the_dense_ones(exact, training):
    rng, frames = np.random.default_rng(0), 1 + exact
    near_the_edges = np.add.outer(np.r_[:10, 502:512] * 512, np.r_[:10, 502:512]).ravel()
    inputs = posts(rng.choice(near_the_edges, 150, replace=False))
    inputs["coors"][:, 0] = rng.integers(frames, size=150)
    level = build_levels(pillars_of(inputs, frames), GRID, frames, exact)[0]
    assert active_places(level) == {(f, row // 2, col // 2) for f, _, row, col in inputs["coors"]}

    layer = ResidualConvolutions(3, 1).train(training)
    layer.blocks[0][1] = torch.nn.Identity()
    weight, rows = layer.blocks[0][0].weight, level.is_active > 0
    features = torch.randn(len(rows), 3, requires_grad=True)
    places = tuple(part[rows] for part in level[:3])
    image = torch.zeros(frames, 256, 256, 3).index_put(places, features[rows]).permute(0, 3, 1, 2)
    kernel = weight.reshape(3, 3, 3, 3).permute(0, 3, 1, 2)
    dense = (image + functional.conv2d(image, kernel, padding=1).relu()).permute(0, 2, 3, 1)[places]
    sparse = layer(features, level)[rows]
    torch.testing.assert_close(sparse, dense)
    gradients = [torch.autograd.grad(y.square().sum(), [features, weight]) for y in (sparse, dense)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_the_exported_graph_has_room_for_all_cells_of_a_street(street):
    pillars, backbone = pillars_of(inputs_of(street)), build(SparseNetwork).backbone
    heat_maps = []
    for exact in (True, False):
        levels = build_levels(pillars, GRID, 1, exact)
        heat, level = backbone(pillars.features, levels).heat, levels[0]
        rows = level.is_active > 0
        heat_maps.append(
            torch.zeros(256, 256, 5).index_put((level.row[rows], level.column[rows]), heat[rows])
        )
    torch.testing.assert_close(*heat_maps)


def test_with_too_many_cells_those_farthest_to_the_sides_are_left_out():
    one_in_each_cell = np.add.outer(np.arange(0, 512, 2) * 512, np.arange(0, 64, 2)).ravel()
    level = build_levels(pillars_of(posts(one_in_each_cell)), GRID, 1, exact=False)[0]
    assert active_places(level) == {(0, row, col) for row in range(64, 192) for col in range(32)}


def test_a_frame_with_one_cell_has_one_box():
    with torch.no_grad():
        scores, *_ = build(SparseNetwork)(*map(torch.from_numpy, posts([0]).values()))
    assert scores.count_nonzero() == 1


def test_points_that_come_twice_change_no_output(street):
    inputs = inputs_of(street)
    first_ten = np.arange(spec.POINTS_PER_PILLAR) < np.minimum(inputs["num_points"], 10)[:, None]
    rows, network = inputs["voxels"][first_ten], build(SparseNetwork)
    once, twice = (inputs_of(replace(street, rows=rows.repeat(n, axis=0))) for n in (1, 2))
    assert twice["num_points"].sum() == 2 * len(rows)
    with torch.no_grad():
        results = [network(*map(torch.from_numpy, each.values())) for each in (once, twice)]
    assert share_that_agrees(*results) > 0.97


def test_each_object_has_one_hottest_cell_and_a_wall_beside_it_has_none():
    xy = [(x, 5.1) for x in np.arange(8.1, 12.4, 0.25)] + [(20.1, 0.1), (20.1, 0.7), (20.1, 1.4)]
    rows = np.array([(x, y, z, 0, 0) for x, y in xy for z in (0, 1)], np.float32)
    geometry = [
        (10.25, 6, 1, 4.5, 1.8, 1.5, 0),
        *((20.1, y, 1, 0.6, 0.6, 1.7, 0) for y in (0.1, 0.7)),
    ]
    boxes = Boxes.from_arrays(geometry, [Label.CAR, Label.PEDESTRIAN, Label.PEDESTRIAN], [1, 1, 1])
    example = Example(rows, boxes, Boxes.empty())
    sample, inputs = build_sample(example, CONFIG), inputs_of(example)
    np.testing.assert_array_equal(unpack_voxels(sample.points, sample.num_points), inputs["voxels"])
    pillars = pillars_of(inputs)
    level = build_levels(pillars, GRID, 1, exact=True)[0]
    owners, heat = assign_cells(level, pillars, GroundTruth.from_samples([sample], "cpu"))
    centres = (torch.stack([level.column, level.row], 1) + 0.5) * 0.5 - 64
    hottest = dict(zip(owners[heat == 1].tolist(), centres[heat == 1].tolist(), strict=True))
    assert hottest == {0: [10.25, 5.25], 1: [20.25, 0.25], 2: [20.25, 0.75]}
    assert (heat > 0).sum() == 9 + 2


@pytest.mark.parametrize("score", [1.0, 0.6])
def test_the_second_stage_learns_the_score_of_a_label(score):
    rows = np.array([(10, 0, z, 0, 0) for z in (0, 1)], np.float32)
    person = Boxes.from_arrays([(10, 0, 1, 0.6, 0.6, 1.7, 0)], [Label.PEDESTRIAN], score)
    sample = build_sample(Example(rows, person, Boxes.empty()), CONFIG)
    truth = GroundTruth.from_samples([sample], "cpu")
    boxes = truth.boxes.take(torch.tensor([0, 0]))
    boxes.centre[1] += 5  # The second proposal lies on nothing.
    proposals = SimpleNamespace(boxes=boxes, frame=torch.tensor([0, 0]))
    logits = torch.zeros(2, 6, requires_grad=True)
    outputs = SimpleNamespace(logits=logits, values=torch.zeros(2, QUALITY + 1))
    compute_second_stage_loss(outputs, proposals, truth, GRID).backward()
    # The gradient of a cross entropy is the predicted probabilities minus the wanted ones.
    wanted = [[0, 0, 0, 0, score, 1 - score], [0, 0, 0, 0, 0, 1]]
    np.testing.assert_allclose(1 / 6 - logits.grad, wanted, atol=1e-6)


@pytest.mark.parametrize("kind", [SparseNetwork, DenseNetwork])
def test_a_network_learns_a_frame_and_survives_one_without_objects(street, kind):
    recipe = Recipe(tiles_per_frame=2, tiles_per_step=2, warm_up_rounds=0.1)
    learner, sample = Learner(build(kind), recipe), build_sample(street, CONFIG)
    losses = [learner.learn([sample], 0, lambda _: 0.0) for _ in range(6)]
    assert losses[-1][0] < 0.9 * losses[0][0]
    bare = Example(
        np.array([[5, 5, 0, 0, 0], [9, 5, 0, 0, 0]], np.float32), Boxes.empty(), Boxes.empty()
    )
    learner = Learner(learner.network, replace(recipe, tiles_per_frame=8, tiles_per_step=8))
    assert np.isfinite(learner.learn([build_sample(bare, CONFIG)], 1, lambda _: 0.0)).all()


def share_that_agrees(first, second):
    """Rounding may exchange proposals of equal rank, so each is held against its nearest."""
    ours, theirs = (np.concatenate(outputs, 1)[0].T for outputs in (first, second))
    ours = ours[ours[:, :5].any(axis=1)]
    return (abs(ours[:, None] - theirs).max(axis=2).min(axis=1) < 1e-3).mean()


def round_to_half_precision(model):
    """Round every node's result, which is the worst that a runtime in fp16 can do."""
    model = onnx.shape_inference.infer_shapes(model)
    floats = {
        v.name for v in model.graph.value_info if v.type.tensor_type.elem_type == TensorProto.FLOAT
    }
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        for i, name in enumerate(node.output):
            if name in floats:
                node.output[i] = f"{name} exact"
                nodes.append(
                    helper.make_node(
                        "Cast", [node.output[i]], [f"{name} half"], to=TensorProto.FLOAT16
                    )
                )
                nodes.append(
                    helper.make_node("Cast", [f"{name} half"], [name], to=TensorProto.FLOAT)
                )
    graph = helper.make_graph(
        nodes, "half", model.graph.input, model.graph.output, model.graph.initializer
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


@pytest.mark.parametrize("kind", [SparseNetwork, DenseNetwork])
def test_the_exported_graph_suits_tensorrt_and_half_precision(street, kind, tmp_path):
    network, inputs = build(kind), inputs_of(street)
    with torch.no_grad():
        network.refiner.values.weight[6:8] = network.refiner.values.bias[6:8] = 0  # no axis at all
        export(network, MODEL_PARAMETERS, tmp_path)
        expected = network(*map(torch.from_numpy, inputs.values()))
    model = onnx.load(tmp_path / "transfusion.onnx")
    exact = open_session(model).run(None, inputs)
    assert share_that_agrees(expected, exact) > 0.9
    norms = [node.name for node in model.graph.node if node.op_type == "BatchNormalization"]
    assert all(name.startswith("/refiner/") for name in norms)  # none over the pillars

    half = open_session(round_to_half_precision(model))
    assert not np.array_equal(half.run(None, inputs)[1], exact[1])
    for each in (inputs, posts([0]), posts(np.arange(spec.MAX_PILLARS) * 4)):
        assert tensorrt.broken_rules(model, each) == []
        assert all(np.isfinite(values).all() for values in half.run(None, each))
