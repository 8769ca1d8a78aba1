"""The small model's kernels, against plain numpy."""

import numpy as np
import pytest
from support.terrain import as_rows, cuboid, place, scan_ground

from transfusion_py.geometry.ground_map import GroundMap, estimate_ground
from transfusion_py.network.small import cells, outlines, proposals, sampling

CLASSES = "CAR", "PEDESTRIAN"
FLAT = GroundMap(np.zeros((256, 256), np.float32), np.zeros((256, 256), bool))
PERSON = 4.25, 1.25, 0.9, 0.6, 0.6, 1.8, 0.3
CAR = 12.2, -3.1, 0.8, 4.5, 1.9, 1.6, 0


@pytest.fixture(scope="module")
def street():
    rows = place(scan_ground(), (10, -4, 0.2), (14.4, -2.2, 1.5))
    rows = np.concatenate([rows, cuboid((4.1, 1.1, 0), (4.4, 1.4, 1.8), 0.01)])
    rows[:, :3] += np.random.default_rng(0).normal(0, 0.003, (len(rows), 3))
    rows[::3, 4] = 0.1
    return rows


def build(rows, ground=None):
    pillars = cells.build_pillars(rows, ground or estimate_ground(rows), (-3, 7))
    return pillars, cells.build_cells(pillars)


def describe(pillars, *boxes):
    count = len(boxes)
    heat, ground_z = np.zeros((count, 2), np.float32), np.zeros(count, np.float32)
    chosen = proposals.Proposals(np.float32(boxes), np.arange(count), heat, ground_z)
    return sampling.describe_proposals(pillars, chosen, np.zeros((count, 1), np.float32))


def posts(places):
    return as_rows([(x, y, z) for x, y in places for z in (0.5, 1)])


def test_a_pillars_features_come_from_all_of_its_points(street):
    _, found = build(street, FLAT)
    grid_places = np.floor(street[:, :2] * 4)
    for anchor, features in zip(found.anchors, found.inputs.features, strict=True):
        for corner, own in enumerate(features.reshape(4, -1)):
            pillar = (anchor[:2] - 0.25) * 4 + (corner % 2, corner // 2)
            x, y, z, _, lag = street[(grid_places == pillar).all(axis=1)].T
            bins = np.clip((z - 0.05) // 0.2, 0, 15).astype(int) + 16 * (lag > 0)
            assert set(np.flatnonzero(own[:32])) == set(bins)
            if len(z):
                offsets = 8 * np.array([x.mean(), y.mean()]) - 2 * pillar - 1
                expected = [z.min() / 2, z.max() / 2, 0, *offsets]
                np.testing.assert_allclose(own[32:37], expected, atol=0.035)
    standing = street[street[:, 2] > 0.25]
    assert len(found.anchors) == len(np.unique(standing[:, :2] // 0.5, axis=0))


def test_the_tables_name_each_cells_neighbours_and_children():
    places = np.random.default_rng(0).uniform(-6, 6, (200, 2))
    _, found = build(posts([*places, (-63.9, -63.9), (63.9, 63.9)]), FLAT)
    tables, finer = found.inputs, np.floor(found.anchors[:, 1::-1] * 2).astype(int)

    def look_up(level, corners, side):
        numbers = {tuple(place): number for number, place in enumerate(level, 1)}
        steps = np.indices((side, side)).reshape(2, -1).T
        return [[numbers.get(tuple(corner + step), 0) for step in steps] for corner in corners]

    assert tables.fine_neighbours.tolist() == look_up(finer, finer - 1, 3)
    for neighbours, children, corners in (
        (tables.middle_neighbours, tables.middle_children, tables.fine_corners),
        (tables.coarse_neighbours, tables.coarse_children, tables.middle_corners),
    ):
        level = np.unique(finer // 2, axis=0)
        assert neighbours.tolist() == look_up(level, level - 1, 3)
        assert children.tolist() == look_up(finer, 2 * level, 2)
        assert children.ravel()[corners].tolist() == [*range(1, len(finer) + 1)]
        finer = level


def test_there_is_room_for_every_cell():
    everywhere = np.indices((256, 256)).reshape(2, -1).T * 0.5 - 63.9
    assert len(build(posts(everywhere), FLAT)[1].anchors) == 256 * 256


@pytest.mark.parametrize("change", ["shuffled", "twice", "mirrored"])
def test_order_repeats_and_points_under_the_road_change_no_input(street, change):
    rows = {
        "shuffled": np.random.default_rng(0).permutation(street),
        "twice": np.concatenate([street, street]),
        "mirrored": np.concatenate(
            [street, street[street[:, 2] > 0.7] * np.float32([1, 1, -1, 1, 1])]
        ),
    }[change]
    (first, first_cells), (second, second_cells) = build(street, FLAT), build(rows, FLAT)
    np.testing.assert_equal(tuple(first_cells.inputs), tuple(second_cells.inputs))
    np.testing.assert_equal(*(tuple(describe(each, PERSON, CAR)) for each in (first, second)))


def test_the_sample_covers_a_dense_person_from_head_to_foot(street):
    top_first = street[np.argsort(-street[:, 2])]
    inputs = describe(build(top_first)[0], PERSON)
    taken = inputs.points[0, inputs.shares[0] > 0]
    assert len(np.unique(taken, axis=0)) == len(taken) > 0.9 * sampling.POINTS
    assert inputs.shares.sum() == pytest.approx(1)
    # Each one is a point of the cloud, in the box's axes.
    (ahead, left), (sin, cos) = taken[:, :2].T, (np.sin(PERSON[6]), np.cos(PERSON[6]))
    xyz = np.column_stack([ahead * cos - left * sin, ahead * sin + left * cos, taken[:, 6]])
    assert all(abs(street[:, :3] - point).max(axis=1).min() < 1e-4 for point in xyz + PERSON[:3])
    assert np.histogram(xyz[:, 2] + PERSON[2], 4, (0.2, 1.8))[0].min() >= 8


def test_the_map_shows_ground_and_what_stands_and_hangs_beside_a_box():
    rows = as_rows([(10.1, 0.1, 1.5), (9.1, 0.1, 0), (10.1, 1.9, 1.2), (10.1, 1.9, 5), (30, 30, 1)])
    inputs = describe(build(rows, FLAT)[0], (10, 0, 1, 1, 1, 2, 0), (-20, 0, 1, 1, 1, 2, 0))
    chart = inputs.surroundings[0].reshape(10, 8, 3)
    drawn = {tuple(place): chart[tuple(place)] for place in np.argwhere(chart).tolist()}
    assert drawn == {(5, 4, 1): 0.5, (1, 4, 0): 1, (5, 7, 1): 1, (5, 7, 2): 1}
    assert (inputs.shares > 0).sum(axis=1).tolist() == [3, 0]
    assert not inputs.points[1].any()


def car_sides(yaw):
    """The rear and the left side of CAR, turned about its centre."""
    rear, side = -2.25 + 1j * np.linspace(-0.95, 0.95, 30), np.linspace(-2.25, 2.25, 60) + 0.95j
    places = np.concatenate([rear, side]) * np.exp(1j * yaw) + complex(*CAR[:2])
    return as_rows([(place.real, place.imag, 0.8) for place in places])


@pytest.mark.parametrize("yaw", [-0.6, -0.2, 0.04, 0.1, 0.3])
def test_the_best_fit_of_a_rectangle_is_at_the_turn_of_a_cars_sides(yaw):
    fits = describe(build(car_sides(yaw), FLAT)[0], CAR).outlines[0, -len(outlines._TURNS) :]
    assert fits.argmax() == abs(outlines._TURNS - yaw).argmin()


def test_the_outline_shows_which_faces_of_a_box_were_seen():
    found = describe(build(car_sides(0), FLAT)[0], CAR, PERSON).outlines
    lengthwise, crosswise = found[0, :48].reshape(2, 8, 3)
    # A point on a face is 1 m beyond the line from which the reach counts.
    np.testing.assert_allclose(lengthwise[1:-1], [(1, 0, 0.4)] * 6, atol=0.01)
    np.testing.assert_allclose(crosswise[1:6], [(0, 1, 0.4)] * 5, atol=0.01)
    assert not found[1].any()


@pytest.mark.parametrize(
    ("side", "sees_ground", "expected"),
    [
        ((2, 18), False, (2, 18)),
        ((6, 14), True, (6, 14)),
        ((6, 18), False, (4, 18)),  # its near end may be hidden
        ((-9, 30), True, (4, 16)),  # a wall
        ((9, 11), True, (4, 16)),  # a fragment
    ],
)
def test_a_long_box_ends_where_its_side_is_seen_to_end(side, sees_ground, expected):
    rows = [(x, 4.9, 2) for x in np.arange(*side, 0.1) + 0.05]
    rows += [(x, y, 0) for x in np.arange(0, 20, 0.5) for y in (5.5, 6.5) if sees_ground]
    box = np.float32([10, 6, 2, 12, 2.5, 4, np.pi])
    outlines.fit_ends(box, build(as_rows(rows), FLAT)[0])
    assert (box[0] - box[3] / 2, box[0] + box[3] / 2) == pytest.approx(expected, abs=0.15)


def test_decoding_undoes_encoding():
    rng = np.random.default_rng(0)
    boxes, anchors = rng.uniform([-9] * 3 + [0.3] * 3 + [-3], 9, (2, 200, 7)).astype(np.float32)
    decoded = proposals.decode_boxes(proposals.encode_boxes(boxes, anchors), anchors)
    np.testing.assert_allclose(decoded[:, :6], boxes[:, :6], atol=1e-4)
    np.testing.assert_allclose(np.cos(decoded[:, 6] - boxes[:, 6]), 1, atol=1e-5)


def select(places, heat, width_m):
    _, found = build(posts(places), FLAT)
    values = np.zeros((len(places), proposals.NUM_VALUES), np.float32)
    values[:, proposals.LOG_SIZE] = np.log(width_m)
    candidates = proposals.BackboneOutputs(np.float32(heat), np.arange(len(places)), values, values)
    return proposals.select_proposals(found, candidates, CLASSES)


def test_people_may_stand_in_neighbouring_cells_but_a_car_has_one_peak():
    row = [(5.2, 0.2), (5.7, 0.2), (6.2, 0.2)]
    assert select(row, [(-9, 1), (-9, 3), (-9, 2)], 0.6).rows.tolist() == [1, 2, 0]
    assert select(row, [(1, -9), (3, -9), (2, -9)], 0.6).rows.tolist() == [1]
    assert select(row, [(-9, 1), (-9, 3), (-9, 2)], 1.2).rows.tolist() == [1]


def test_a_faint_proposal_counts_nearby_but_not_far_away():
    places, heat = [(10.2, 0.2), (45.2, 0.2), (50.2, 0.2)], [(-9, -1.3), (-9, -1.3), (-9, -0.5)]
    assert select(places, heat, 0.6).rows.tolist() == [2, 0]


def test_a_vehicle_gives_way_to_a_better_one_that_overlaps_it_but_people_stay():
    cars = [(x, y, 0.8, 4.5, 1.9, 1.6, 0) for x, y in ((10, 0), (13, 0), (16, 0), (10, 2))]
    people = [(x, 0, 0.9, 0.7, 0.7, 1.8, 0) for x in (10, 10.3)]
    scores = np.float32([(0.9, 0), (0.8, 0), (0.7, 0), (0.6, 0), (0, 0.95), (0, 0.5)])
    found = proposals.find_duplicate_vehicles(np.float32(cars + people), scores, CLASSES)
    assert found.tolist() == [1]


def test_beyond_the_limit_the_farthest_proposals_are_dropped():
    places = np.indices((70, 70)).reshape(2, -1).T[:, ::-1] - 34.8
    found = select(places, np.zeros((len(places), 2)), 0.5)
    assert (len(found.boxes), found.dropped) == (4096, 4900 - 4096)
    distances = np.hypot(*(places + 0.05).T)
    assert distances[found.rows].max() <= np.delete(distances, found.rows).min() + 1e-4
