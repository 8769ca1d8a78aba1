import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import twins
from support.clouds import scatter

from transfusion_py import Config, Preprocessor, Stream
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


@pytest.mark.parametrize("offset", [-1, 3000])
def test_an_offset_outside_the_table_is_refused(offset):
    with pytest.raises(ConfigError, match="0 to 2999"):
        Preprocessor(COMPAT.replace(cloud_capacity=3000))(scatter(), sampling_offset=offset)
