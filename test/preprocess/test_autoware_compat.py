import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import twins
from support.clouds import message, scatter

from transfusion_py import Config, Preprocessor, Stream, Sweep
from transfusion_py.errors import ConfigError
from transfusion_py.geometry.transforms import from_euler

COMPAT = Config(sampling_mode="autoware_compat", voxels_num=[1, 1, 60000])


@given(st.integers(1, 1200), st.integers(1, 300) | st.integers(1, 5000), st.integers(0, 10**6))
def test_the_shuffle_equals_the_literal_one(count, spare, offset):
    points, config = scatter(count, count), COMPAT.replace(cloud_capacity=count + spare)
    points[::7, :2] = 0.1  # real points share the origin's pillar with the zero rows
    offset %= config.cloud_capacity
    expected = twins.pillars(
        twins.shuffled(twins.rows(points), config.cloud_capacity, offset), config
    )
    twins.assert_same_bits(
        Preprocessor(config)(points, sampling_offset=offset).onnx_inputs(), expected
    )
    twins.assert_same_bits(
        Preprocessor(config.replace(sampling_offset=offset))(points).onnx_inputs(), expected
    )


def test_at_the_shipped_capacity_a_tenth_of_200000_points_is_kept():
    points = scatter(count=200_000)
    result = Preprocessor(COMPAT)(points)
    twins.assert_same_bits(
        result.onnx_inputs(),
        twins.pillars(twins.shuffled(twins.rows(points), 2_000_000, 0), COMPAT),
    )
    assert result.stats()["points_lost_in_shuffle"] == pytest.approx(180_000, abs=600)
    assert result.onnx_inputs()["num_points"][result.canvas_index[384 * 768 + 384]] == 20


@pytest.mark.parametrize("distance", [10, 1e3, 1e5, 4.5e6])
def test_poses_go_through_float32_the_current_sweep_too(distance):
    rng, preprocess = np.random.default_rng(0), Preprocessor(COMPAT)
    for _ in range(20):
        start = rng.uniform(-1, 1, 6) * (distance, distance, 50, 5, 5, 180)
        before, now = from_euler(*start), from_euler(*start + rng.uniform(-1, 1, 6))
        preprocess(scatter(1, 50), stream=Stream("a", 10**9, before, reset=True))
        result = preprocess(scatter(2, 50), stream=Stream("a", 1_500_000_000, now))
        expected = [
            twins.moved(twins.rows(scatter(2, 50)), twins.eigen_relative_pose(now, now), 0),
            twins.moved(twins.rows(scatter(1, 50)), twins.eigen_relative_pose(now, before), 0.5),
        ]
        twins.assert_same_bits(result.points, np.concatenate(expected))


@pytest.mark.parametrize(
    ("limits", "reason"), [([5000, 30000, 60000], "too_few_voxels"), ([1, 2, 3], "too_many_voxels")]
)
def test_only_this_mode_skips_by_pillar_count(limits, reason):
    config = COMPAT.replace(voxels_num=limits, cloud_capacity=2001)
    assert Preprocessor(config)(scatter()).skipped == reason
    clean = Preprocessor(config.replace(sampling_mode="clean"))(scatter())
    assert (clean.skipped, clean.autoware_would_skip) == (None, reason)


def with_fillers(seed, filler):
    """A cloud of 1,000 rows, of which every fourth is a beam without a return."""
    points = scatter(seed, 1000)
    points[1::4, :3] = filler
    return points


@pytest.mark.parametrize("filler", [0, np.nan, np.inf, (1, 2, np.nan)])
@pytest.mark.parametrize("as_message", [False, True])
def test_filler_rows_are_counted_and_shuffled(filler, as_message):
    points, config = with_fillers(0, filler), COMPAT.replace(cloud_capacity=1300)
    result = Preprocessor(config)(message(points) if as_message else points, sampling_offset=77)
    rows = twins.rows(scatter(0, 1000))
    rows[1::4, :3] = filler
    twins.assert_same_bits(
        result.onnx_inputs(), twins.pillars(twins.shuffled(rows, 1300, 77), config)
    )
    assert (result.stats()["points_densified"], result.stats()["points_dropped"]) == (1000, 0)
    twins.assert_same_bits(result.points, rows[np.isfinite(rows).all(axis=1)])


@pytest.mark.parametrize("filler", [0, np.nan])
@pytest.mark.parametrize(
    ("mode", "capacity", "sweeps", "points"),
    [
        ("autoware_compat", 2000, 1, 1000),
        ("autoware_compat", 2001, 2, 2000),
        ("clean", 2000, 2, 1500),
    ],
)
def test_filler_rows_use_up_the_capacity(filler, mode, capacity, sweeps, points):
    config = COMPAT.replace(sampling_mode=mode, cloud_capacity=capacity)
    preprocess, clouds = (
        Preprocessor(config, reuse_buffers=True),
        [with_fillers(i, filler) for i in range(3)],
    )
    results = [preprocess(c, stream=Stream("a", i, np.eye(4))) for i, c in enumerate(clouds)]
    for result in (*results[1:], preprocess(clouds[1], sweeps=[Sweep(clouds[0], 0.1)])):
        assert (result.stats()["sweeps_used"], result.stats()["points_densified"]) == (
            sweeps,
            points,
        )


@pytest.mark.parametrize("filler", [0, np.nan])
def test_filler_rows_do_not_make_a_dead_lidar_look_alive(filler):
    preprocess = Preprocessor(COMPAT.replace(cloud_capacity=2100))
    preprocess(scatter(0, 1000), stream=Stream("a", 0, from_euler(1e5, 3, 0, 1, 2, 30)))
    result = preprocess(np.full((1000, 4), filler), stream=Stream("a", 1, from_euler(1e5, yaw=31)))
    assert (result.skipped, result.skip.is_misuse) == ("no_points", False)


@pytest.mark.parametrize("filler", [0, np.nan])
def test_detect_reports_the_count_that_the_capacity_must_exceed(detect, tmp_path, filler):
    np.save(tmp_path / "cloud.npy", with_fillers(0, filler))
    (line,) = detect("cloud.npy", "-p", "sampling_mode:=autoware_compat")
    assert line["points"] == 1000


@pytest.mark.parametrize("offset", [-1, 3000])
def test_an_offset_outside_the_table_is_refused(offset):
    with pytest.raises(ConfigError, match="0 to 2999"):
        Preprocessor(COMPAT.replace(cloud_capacity=3000))(scatter(), sampling_offset=offset)
