import numpy as np
import pytest
from support import twins
from support.clouds import XYZ, message, scatter

from transfusion_py import Config, Preprocessor, Stream, Sweep
from transfusion_py.errors import CloudError, ConfigError, PoseError
from transfusion_py.geometry.transforms import from_euler

HERE = np.eye(4)
ONE = np.array([[1.0, 2.0, 0.5, 9.0]])


def lags(preprocess, seconds, stream="a", points=ONE, **options):
    result = preprocess(points, stream=Stream(stream, round(seconds * 1e9), HERE, **options))
    return np.unique(result.points[:, 4]).astype(float).round(4).tolist()


@pytest.mark.parametrize("mode", ["clean", "autoware_compat"])
def test_autowares_three_cases(mode):
    i = np.arange(300.0)
    points = np.column_stack([i, i, i, i % 256])
    cloud = message(points, [*XYZ, ("intensity", "u1", 12)], 32, frame_id="lidar")
    config = Config(sampling_mode=mode, drop_zero_points=False)
    alone = Preprocessor(config.replace(densification_num_past_frames=0))(
        cloud, stream=Stream("a", 1)
    )
    assert np.array_equal(alone.points, np.column_stack([points, 0 * i]))

    preprocess = Preprocessor(config)
    with pytest.raises(PoseError, match="densification_num_past_frames"):
        preprocess(cloud, stream=Stream("a", 1_000_000_000))
    first = preprocess(cloud, stream=Stream("a", 1_100_000_000, from_euler(6371000, 1371000, 1.8)))
    second = preprocess(cloud, stream=Stream("a", 1_200_000_000, from_euler(6371001, 1371000, 1.8)))
    assert (len(first.points), second.frame_id) == (300, "lidar")
    assert np.array_equal(second.points[:300], alone.points)
    assert np.allclose(second.points[300:], alone.points + np.array([-1, 0, 0, 0, 0.1]), 0, 1e-6)


def test_a_stream_equals_its_twin_far_from_the_origin():
    preprocess, seen = Preprocessor(Config(densification_num_past_frames=2), reuse_buffers=True), []
    for i in range(5):
        points, pose = scatter(i, 500 + 300 * i), from_euler(4.5e6 + i, 5e5, 30, 1, -2, 40 + i)
        stamp = 1_700_000_000_100_000_000 + i * 100_000_000
        past = [
            twins.moved(r, np.linalg.inv(pose) @ p, stamp / 1e9 - s / 1e9) for r, p, s in seen[:2]
        ]
        seen.insert(0, (twins.rows(points), pose, stamp))
        result, rows = (
            preprocess(points, stream=Stream("a", stamp, pose)),
            np.concatenate([seen[0][0], *past]),
        )
        twins.assert_same_bits(result.points, rows)
        twins.assert_same_bits(result.onnx_inputs(), twins.pillars(rows, Config()))
        if i == 1:
            assert result.points[-1, 4] == np.float32(0.10000014)


def test_the_cache_is_safe_from_the_caller():
    preprocess, points, pose = Preprocessor(), ONE.astype("f4"), np.eye(4)
    preprocess(points, stream=Stream("a", 1, pose)).points[:] = 7
    points[:], pose[0, 3] = 5, 100
    assert preprocess(ONE, stream=Stream("a", 1, HERE)).points[1, :4].tolist() == ONE[0].tolist()


def test_the_callers_sweeps_go_in_as_given():
    move = from_euler(1, 2, 0, 0, 0, 30)
    sweeps = [Sweep(scatter(1), 0.3, move), Sweep(scatter(2), time_lag_s=-0.1)]
    preprocess = Preprocessor()
    result = preprocess(scatter(0), sweeps=sweeps)
    rows = [twins.rows(scatter(i)) for i in range(3)]
    assert np.array_equal(
        result.points,
        np.concatenate(
            [rows[0], twins.moved(rows[1], move, 0.3), twins.moved(rows[2], HERE, -0.1)]
        ),
    )
    assert (result.stats()["way_in"], result.stats()["sweeps_used"]) == ("sweeps", 3)
    assert preprocess(ONE).stats()["way_in"] == "single"
    again = preprocess(result.points)
    assert again.stats()["way_in"] == "densified"
    twins.assert_same_bits(again.onnx_inputs(), result.onnx_inputs())


@pytest.mark.parametrize(
    ("points", "arguments", "error"),
    [
        (np.ones((2, 5)), {"sweeps": [Sweep(ONE, 0.1)]}, CloudError),
        (np.ones((2, 5)), {"stream": Stream("a", 1, HERE)}, CloudError),
        (np.array([[1, 1, 1, 1, np.nan]]), {}, CloudError),
        (ONE, {"sweeps": [Sweep(ONE, 0.1)], "stream": Stream("a", 1, HERE)}, CloudError),
        (ONE, {"sweeps": [Sweep(ONE, np.inf)]}, CloudError),
        (ONE, {"sweeps": [Sweep(ONE, np.nan)]}, CloudError),
        (ONE, {"sweeps": [Sweep(ONE, 0.1, np.eye(3))]}, PoseError),
        (ONE, {"stream": Stream("a", 1, HERE * np.nan)}, PoseError),
        (ONE, {"stream": Stream("a", 1, from_euler(x=5).T)}, PoseError),
        (ONE, {"sampling_offset": 1}, ConfigError),
    ],
)
def test_refusals(points, arguments, error):
    with pytest.raises(error):
        Preprocessor()(points, **arguments)


def test_a_refused_frame_leaves_the_cache_as_it_was():
    preprocess = Preprocessor()
    lags(preprocess, 1.0)
    with pytest.raises(PoseError):
        preprocess(ONE, stream=Stream("a", 1_100_000_000))
    assert lags(preprocess, 1.2) == [0, 0.2]


def test_streams_are_apart_and_the_least_recently_used_goes():
    preprocess = Preprocessor()
    for stream in [*range(16), 0, 16]:
        lags(preprocess, 1.0, stream)
    assert [lags(preprocess, 1.1, stream) for stream in (0, 2, 1)] == [[0, 0.1], [0, 0.1], [0]]
    assert lags(preprocess, 1.2, 0, reset=True) == [0]


@pytest.mark.parametrize(
    ("mode", "back", "other_frame"), [("clean", [0], [0]), ("autoware_compat", [-1, 0], [0, 0.1])]
)
def test_a_stamp_that_goes_back_and_a_change_of_frame(mode, back, other_frame):
    preprocess = Preprocessor(Config(sampling_mode=mode))
    lags(preprocess, 2.0)
    assert lags(preprocess, 1.0) == back
    assert lags(preprocess, 1.1, points=message(ONE, frame_id="other")) == other_frame


def test_old_sweeps_are_left_out():
    preprocess = Preprocessor(Config(densification_num_past_frames=3, densification_max_age_s=0.2))
    assert [lags(preprocess, t) for t in (1.0, 1.1, 1.2, 1.3, 9.0)][2:] == [
        [0, 0.1, 0.2],
        [0, 0.1, 0.2],
        [0],
    ]


@pytest.mark.parametrize(
    ("capacity", "used", "skipped"),
    [(17, 3, None), (16, 2, None), (15, 1, None), (10, 0, "over_capacity")],
)
def test_the_first_sweep_that_reaches_the_capacity_goes_with_all_older(capacity, used, skipped):
    with_zeros = np.concatenate([ONE.repeat(5, 0), np.zeros((50, 4))])
    sweeps = [Sweep(with_zeros, 0.1), Sweep(ONE, 0.2)]
    result = Preprocessor(Config(cloud_capacity=capacity))(ONE.repeat(10, 0), sweeps=sweeps)
    assert (result.stats()["sweeps_used"], result.stats()["sweeps_left_out"]) == (used, 3 - used)
    assert result.skipped == skipped


@pytest.mark.parametrize("mode", ["clean", "autoware_compat"])
@pytest.mark.parametrize("dead", [np.zeros((9, 4)), ONE * np.nan, ONE * 999])
def test_a_past_sweep_does_not_hide_a_dead_lidar(mode, dead):
    config = Config(sampling_mode=mode, voxels_num=[1, 1, 60000])
    assert Preprocessor(config)(dead, sweeps=[Sweep(scatter(), 0.1)]).skipped == "no_points"


def test_a_mount_moves_every_sweep_into_base_link():
    preprocess = Preprocessor(Config(mount=[1, 0, 2, 0, 0, 90]))
    cloud = message([[3, 0, -2, 0], [0, 0, 0, 0]], frame_id="lidar")
    result = preprocess(cloud, sweeps=[Sweep(cloud, 0.1, from_euler(x=1))])
    assert np.allclose(result.points[:, :3], [[1, 3, 0], [1, 4, 0]], atol=1e-6)
    assert result.frame_id == "base_link"
