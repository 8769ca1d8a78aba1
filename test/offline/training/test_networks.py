"""The small network's layers against plain PyTorch, its targets, and that both networks learn."""

import numpy as np
import pytest
from support.stored import STORED
from support.terrain import as_rows

pytest.importorskip("torch")

import torch
from torch.nn import functional

from transfusion_py import Config
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.network.small.cells import BackboneInputs
from transfusion_py.offline.training.examples import Example, Variation
from transfusion_py.offline.training.layers import ResidualConvolutions
from transfusion_py.offline.training.network import SmallNetwork, stack_cells
from transfusion_py.offline.training.recipe import MODEL_PARAMETERS, Recipe
from transfusion_py.offline.training.simulated import SimulatedStreets
from transfusion_py.offline.training.targets import TrainingFrame

pytestmark = pytest.mark.heavy

CONFIG = Config(**MODEL_PARAMETERS)


@pytest.fixture(scope="module")
def streets():
    torch.set_num_threads(1)
    return SimulatedStreets(2)("networks")


def make_posts(places, truth=None, doubtful=None):
    rows = as_rows([(x, y, z) for x, y in places for z in (0, 1)])
    return Example(rows, truth or Boxes.empty(), doubtful or Boxes.empty())


@pytest.mark.parametrize("training", [True, False])
def test_a_sparse_convolution_and_its_gradients_are_the_dense_ones(training):
    rng = np.random.default_rng(0)
    near_the_edges = rng.choice([-1, 1], (150, 2)) * rng.uniform(61, 63.9, (150, 2))
    cells = TrainingFrame(make_posts(near_the_edges), CONFIG).cells
    layer = ResidualConvolutions(3, 1).train(training)
    layer.blocks[0][1] = torch.nn.Identity()
    weight = layer.blocks[0][0].weight
    features = torch.randn(len(cells.anchors), 3, requires_grad=True)
    places = tuple(torch.from_numpy((cells.anchors[:, axis] + 64) // 0.5).long() for axis in (1, 0))
    image = torch.zeros(256, 256, 3).index_put(places, features).permute(2, 0, 1)
    kernel = weight.reshape(3, 3, 3, 3).permute(0, 3, 1, 2)
    dense = (image + functional.conv2d(image, kernel, padding=1).relu()).permute(1, 2, 0)[places]
    sparse = layer(features, torch.from_numpy(cells.inputs.fine_neighbours))
    torch.testing.assert_close(sparse, dense)
    gradients = [torch.autograd.grad(y.square().sum(), [features, weight]) for y in (sparse, dense)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


def test_a_batch_gives_each_frame_the_heat_that_it_has_alone(streets):
    frames = [TrainingFrame(example, CONFIG).cells.inputs for example in streets]
    backbone = SmallNetwork(CONFIG).eval().backbone

    def compute_heat(inputs):
        return backbone(BackboneInputs(*map(torch.from_numpy, inputs))).heat

    alone = torch.cat([compute_heat(frame) for frame in frames])
    torch.testing.assert_close(compute_heat(stack_cells(frames))[: len(alone)], alone)


def test_each_object_has_one_hottest_cell_and_a_wall_beside_it_has_none():
    places = [(x, 5.1) for x in np.arange(8.1, 12.4, 0.25)] + [(20.1, y) for y in (0.1, 0.7, 1.4)]
    people = [(20.1, y, 1, 0.6, 0.6, 1.7, 0) for y in (0.1, 0.7)]
    labels = [Label.CAR, Label.PEDESTRIAN, Label.PEDESTRIAN]
    boxes = Boxes.from_arrays([(10.25, 6, 1, 4.5, 1.8, 1.5, 0), *people], labels)
    frame = TrainingFrame(make_posts(places, boxes), CONFIG)
    objects, chances, _ = frame.assign_cells()
    is_hottest = chances.max(axis=1) == 1
    centres = frame.cells.anchors[is_hottest, :2].tolist()
    hottest = dict(zip(objects[is_hottest].tolist(), centres, strict=True))
    assert hottest == {0: [10.25, 5.25], 1: [20.25, 0.25], 2: [20.25, 0.75]}
    assert (chances > 0).sum(axis=0).tolist() == [9, 0, 0, 0, 2]


@pytest.mark.parametrize("score", [1.0, 0.6])
def test_a_proposal_learns_its_labels_score_and_none_on_a_doubtful_box(score):
    boxes = np.float32([(x, 0, 1, 0.6, 0.6, 1.7, 0) for x in (10, 30, 15, 18)])
    people = Boxes.from_arrays(boxes, [Label.PEDESTRIAN] * 4, score)
    frame = TrainingFrame(make_posts([(10, 0)], people[:2], people[3:]), CONFIG)
    objects, chances, weights = frame.assign_proposals(boxes)
    assert objects.tolist() == [0, 1, -1, -1]
    np.testing.assert_allclose(chances, np.outer([score, score, 0, 0], [0, 0, 0, 0, 1]))
    assert weights[0] > weights[1] == weights[2] > weights[3] == 0


@pytest.mark.parametrize("kind", ["small", "dense"])
def test_a_network_learns_a_frame_and_survives_one_without_objects(streets, kind):
    from transfusion_py.offline.training.legacy.dense_network import DenseNetwork

    torch.manual_seed(0)
    network = (SmallNetwork if kind == "small" else DenseNetwork)(CONFIG).train()
    optimiser = torch.optim.Adam(network.parameters(), 4e-3)

    def learn(example):
        recipe, rng = Recipe(), np.random.default_rng(0)
        (compute_loss,) = network.split_into_batches([Variation(example)], recipe, rng)
        optimiser.zero_grad()
        (losses := compute_loss()).sum().backward()
        optimiser.step()
        return losses.tolist()

    losses = [learn(streets[0]) for _ in range(6)]
    assert losses[-1][0] < 0.9 * losses[0][0]
    bare = Example(as_rows([(5, 5, 0), (9, 5, 0)]), Boxes.empty(), Boxes.empty())
    assert np.isfinite(learn(bare)).all()
    assert all(weight.isfinite().all() for weight in network.parameters())


def test_the_faster_maximum_has_the_gradient_of_the_plain_one():
    from transfusion_py.offline.training.layers import _Maximum

    features = torch.randn(5, 9, 4, dtype=torch.float64, requires_grad=True)
    assert torch.equal(_Maximum.apply(features), features.amax(1))
    assert torch.autograd.gradcheck(_Maximum.apply, features)


def test_a_box_that_is_known_to_be_a_guess_pulls_less():
    from transfusion_py.offline.training.network import compute_box_loss

    values = torch.zeros(3, 19)
    values[:, 0], values[:, 11] = 1.0, torch.tensor([-2.0, 0.0, 2.0])
    compute_box_loss(values.requires_grad_(), torch.zeros(3, 10)).sum().backward()
    sure, usual, guessed = values.grad[:, 0].tolist()
    assert sure > usual == pytest.approx(1)
    assert guessed < 0.2
    # The error of 1 m is more than the first two expected, and less than the third did.
    assert values.grad[:, 11].sign().tolist() == [-1, -1, 1]


def test_the_layers_that_earlier_weights_lack_start_with_no_effect(streets):
    from transfusion_py.offline.training.checkpoint import build_network

    weights = torch.load(STORED / "format_3/model/weights.pt", weights_only=True)
    network = build_network(CONFIG, weights)
    assert all(torch.equal(network.state_dict()[name], value) for name, value in weights.items())
    before = network.detect(streets[0])
    with torch.no_grad():
        for layers in (network.refiner.surroundings, network.refiner.deeper):
            layers[0][0].weight.normal_()
    np.testing.assert_equal(network.detect(streets[0]), before)
    assert before["cls_score0"].max() > 0.5
    assert not network.refiner.extra_features.weight.any()
