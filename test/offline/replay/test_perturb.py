import numpy as np
import pytest
from support.clouds import scatter

from transfusion_py.errors import ConfigError
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.offline.replay.perturb import OPERATIONS, Perturbation

POINTS = scatter(count=10_000)
GEOMETRIC = ["rotate:180", "flip", "scale:0.05", "shift:1"]


def after(*steps, stamp=1, seed=0):
    return Perturbation(steps, seed)(POINTS, stamp)


def test_what_each_operation_does():
    assert len(after("dropout:0.3").points) == pytest.approx(7000, abs=150)
    assert len(after("subsample:1234").points) == 1234
    assert len(after("subsample:99999").points) == 10_000
    assert (after("jitter:0.1").points - POINTS).std(axis=0) == pytest.approx(
        [0.1, 0.1, 0.1, 0], abs=0.005
    )
    assert np.array_equal(after("stray:50").points[:-50], POINTS)
    assert 19.9 < np.hypot(*after("range:20").points[:, :2].T).max() <= 20
    ahead = after("fov:90").points
    assert np.array_equal(ahead, POINTS[POINTS[:, 0] >= abs(POINTS[:, 1])])
    assert 0.3 <= after("ground:0.3").points[:, 2].min() < 0.35
    assert np.array_equal(after("flip").points, POINTS * (1, -1, 1, 1))
    shaken = [after("pose-noise:0.1,0.5", stamp=i) for i in range(300)]
    assert np.std([sweep.pose_correction[0, 3] for sweep in shaken]) == pytest.approx(0.1, abs=0.02)
    assert np.array_equal(shaken[0].points, POINTS)
    assert np.mean(
        [after("frame-drop:0.25", stamp=i).dropped for i in range(400)]
    ) == pytest.approx(0.25, abs=0.07)


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_seed_and_the_stamp_decide_alone(name):
    first, again = (after(f"{name}:0.5", "jitter:1") for _ in range(2))
    assert np.array_equal(first.points, again.points)
    assert np.array_equal(POINTS, scatter(count=10_000))
    for other in ({"seed": 1}, {"stamp": 2}):
        assert not np.array_equal(after("jitter:1").points, after("jitter:1", **other).points)


def test_boxes_move_with_their_points():
    box = Boxes.from_arrays([(10, 5, 1, 4, 2, 1.5, 0.7)], [1])
    front = np.float32([[*box.outlines()[0, 1], 1]])
    sweep = Perturbation(GEOMETRIC, 3)(front, 0)
    assert np.allclose(
        box.transformed(sweep.transform).outlines()[0, 1], sweep.points[0, :2], atol=1e-5
    )
    assert np.allclose(
        box.transformed(sweep.transform).transformed(np.linalg.inv(sweep.transform)).geometry,
        box.geometry,
    )


def test_the_unchanged_truth_scores_a_turned_mirrored_and_scaled_replay(cli, detect):
    cli("simulate", "-o", "drive", "--frames", 3, "--beams", 32)
    scores = []
    for steps in ([], GEOMETRIC, ["subsample:300"]):
        detect("drive", *(word for step in steps for word in ("--perturb", step)), model="builtin")
        scores.append(
            cli(
                "evaluate",
                "out.jsonl",
                "drive.truth.jsonl",
                "--json",
                "--max-range",
                40,
                "--min-points",
                10,
            ).json["classes"]["CAR"]["AP"]
        )
    assert scores[1] == pytest.approx(scores[0], abs=0.12)
    assert scores[0] > 0.7 > 0.4 > scores[2]


@pytest.mark.parametrize(
    "step", ["fog:1", "dropout", "dropout:2", "dropout:nan", "dropout:x", "jitter:-1", "flip:1,1"]
)
def test_a_wrong_step_is_refused_with_the_right_form(step):
    with pytest.raises(ConfigError, match=r"[a-z]:[A-Z]"):
        Perturbation([step])
