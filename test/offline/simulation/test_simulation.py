import sys
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import shapely
from support import bags, installs, scenes, twins

from transfusion_py import Detector
from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.evaluation import metrics, scoring
from transfusion_py.offline.evaluation.figures import compute_figures
from transfusion_py.offline.simulation.lidar import Lidar, PointOrder, build_standard_rig
from transfusion_py.offline.simulation.objects.vehicles import build_car
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.simulation.shapes import Shape, Surface
from transfusion_py.offline.simulation.street import Street, build_random_street
from transfusion_py.offline.simulation.street_layout import PlacedObject
from transfusion_py.offline.simulation.terrain import build_flat_terrain

EXACT = Lidar(
    (0, 0, 2),
    np.radians(np.linspace(-20, 10, 40)),
    np.radians(0.5),
    range_noise=0,
    dropout=0,
    ground_reach=500,
)


def seen_on_flat_ground(shape, x, y, yaw):
    street = Street.from_objects(
        build_flat_terrain(), [PlacedObject(replace(shape, label=Label.CAR), x, y, yaw)]
    )
    return scan(street, [EXACT], 0.0, np.random.default_rng(0))


@pytest.mark.parametrize(("x", "y"), [(10, 3), (-8, 0.01), (0, -6)])
def test_rays_end_on_the_ground_or_on_the_box_and_it_casts_a_shadow(x, y):
    shape = Shape(4, 2)
    shape.add_prism((-2, 2), (-1, 1), (0, 3))
    seen = seen_on_flat_ground(shape, x, y, 0.6)
    outline, places = twins.footprint((x, y, 0, 4, 2, 0, 0.6)), shapely.points(seen.points[:, :2])
    on_box = shapely.distance(places, outline.exterior) < 3e-3
    assert on_box.sum() == pytest.approx(seen.truth.points[0], abs=3)
    assert on_box.sum() > 500
    assert abs(seen.points[~on_box, 2]).max() < 2e-3
    rays = shapely.linestrings(np.stack([0 * seen.points[:, :2], seen.points[:, :2]], 1))
    assert not shapely.intersects(rays, outline.buffer(-0.01)).any()


def test_a_turned_solid_and_a_rod_lie_where_they_are_put():
    shape = Shape(4, 2)
    shape.add_prism((0, 4), (-1, 1), (0, 3), turn=0.4)
    points = seen_on_flat_ground(shape, 10, 3, 0).points
    outline = twins.footprint((12, 3, 0, 4, 2, 0, 0.4)).exterior
    assert shapely.distance(shapely.points(points[points[:, 2] > 0.01, :2]), outline).max() < 3e-3
    start, end, shape = np.array([0, -1, 0.2]), np.array([1, 1, 2.5]), Shape(1, 1)
    shape.add_rod(tuple(start), tuple(end), 0.4)
    points = seen_on_flat_ground(shape, 6, 0, 0).points
    offsets = points[(points[:, 2] > 0.21) & (points[:, 2] < 2.49), :3] - (6, 0, 0) - start
    from_axis = np.linalg.norm(np.cross(offsets, end - start), axis=1) / np.linalg.norm(end - start)
    assert len(from_axis) > 50
    assert from_axis == pytest.approx(0.2, abs=5e-3)


def test_the_order_of_points_changes_nothing_else():
    street, sweeps = build_random_street(Random(0)), []
    for order in PointOrder:
        sweeps.append(scan(street, [replace(EXACT, order=order)], 0.0, np.random.default_rng(0)))
    assert len({sweep.points[:, :3].tobytes() for sweep in sweeps}) == len(PointOrder)
    assert len({np.unique(sweep.points[:, :3], axis=0).tobytes() for sweep in sweeps}) == 1


def test_round_solids_and_surfaces():
    ball = Shape(2, 2)
    ball.add_ellipsoid((-1, 1), (-2, 2), (1, 2))
    points = seen_on_flat_ground(ball, 8, 0, 0).points
    assert np.linalg.norm(
        (points[points[:, 2] > 0.1, :3] - (8, 0, 1.5)) / (1, 2, 0.5), axis=1
    ) == pytest.approx(1, abs=3e-3)
    counts = []
    for surface in (Surface(), Surface(opacity=0.5), Surface(darkness=1.0)):
        wall = Shape(1, 20)
        wall.add_prism((0, 1), (-10, 10), (0, 9), surface)
        counts.append(seen_on_flat_ground(wall, 35, 0, 0).truth.points[0])
    assert counts[1:] == pytest.approx([counts[0] / 2, 0], abs=counts[0] / 20)


@pytest.mark.parametrize("seed", range(3))
def test_each_true_box_holds_its_points(seed):
    rng = Random(seed)
    seen = scan(build_random_street(rng), build_standard_rig(), 31.7, np.random.default_rng(0))
    truth = seen.truth[seen.truth.points > 50]
    assert len(truth) > 3
    for row, count in zip(truth.geometry, truth.points, strict=True):
        inside = shapely.contains_xy(twins.footprint(row).buffer(0.3), *seen.points[:, :2].T)
        assert (inside & (abs(seen.points[:, 2] - row[2]) < row[5] / 2 + 0.4)).sum() >= 0.95 * count


@pytest.mark.slow
def test_a_drive_is_repeatable_and_needs_no_torch(cli, refusal, tmp_path):
    cli("simulate", "-o", "a", "--frames", 3, "--beams", 16)
    script = (
        "import sys; sys.modules['torch'] = None; from transfusion_py.cli.main import main; main()"
    )
    installs.run(
        sys.executable,
        "-c",
        script,
        "simulate",
        "-o",
        "b",
        "--frames",
        3,
        "--beams",
        16,
        "--storage",
        "sqlite3",
    )
    assert bags.messages_of(tmp_path / "a") == bags.messages_of(tmp_path / "b")
    truth = scenes.read(tmp_path / "a.truth.jsonl")
    assert truth == scenes.read(tmp_path / "b.truth.jsonl")
    assert set(truth[2]["objects"][0]) == {
        "label",
        "x",
        "y",
        "z",
        "length",
        "width",
        "height",
        "yaw",
        "points",
        "id",
        "vx",
        "vy",
    }
    assert "--force" in refusal("simulate", "-o", "a")


@pytest.mark.parametrize(("beams", "height"), [(16, 1.2), (128, 2.5)])
@pytest.mark.slow
def test_the_builtin_model_works_on_other_lidars_whatever_the_intensity(beams, height):
    detector, found, truth = Detector.load("builtin"), [], []
    for seed in range(3):
        seen = scan(
            build_random_street(Random(f"test {seed}")),
            build_standard_rig(beams, height),
            0.0,
            np.random.default_rng(0),
        )
        found.append(detector(seen.points).boxes)
        truth.append(seen.truth[(seen.truth.points >= 5) & (seen.truth.ranges < 62)])
    assert detector(seen.points[:, :3]).boxes == found[-1]
    assert (
        compute_figures(scoring.Scorer.from_frames(found, truth, metrics.METRICS["nuscenes"]))[
            "classes"
        ]["CAR"]["AP"]
        > 0.65
    )
    # A random street seldom shows 16 beams anything beyond 60 m, so these cars are put there.
    places = 62 * np.exp(1j * np.linspace(0, 2 * np.pi, 12, endpoint=False))
    rng = Random(0)
    cars = [PlacedObject(build_car(rng), p.real, p.imag, rng.uniform(0, 6)) for p in places]
    ring = Street.from_objects(build_flat_terrain(), cars)
    far = detector(
        scan(ring, build_standard_rig(beams, height), 0.0, np.random.default_rng(0)).points
    ).boxes
    assert (abs(far.centres[:, :2] @ (1, 1j) - places[:, None]) < 2).any(axis=1).sum() >= 3
