import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from transfusion_py.errors import PoseError
from transfusion_py.geometry.transforms import StampedTransform, from_euler, from_quaternion
from transfusion_py.sensor.tf import TransformBuffer

STILL = (0, 0, 0, 1)


def test_euler_angles_are_those_of_ros():
    expected = Rotation.from_euler("xyz", [10, -20, 130], degrees=True).as_matrix()
    assert np.allclose(
        from_euler(1, 2, 3, 10, -20, 130)[:3], np.column_stack([expected, [1, 2, 3]])
    )


@pytest.mark.parametrize("seed", range(8))
def test_interpolation_agrees_with_scipy(seed):
    turns, buffer = Rotation.random(2, seed), TransformBuffer()
    buffer.add(
        StampedTransform("map", "base_link", 500, (8, 0, 4, *turns[1].as_quat() * (-1) ** seed))
    )
    buffer.add(StampedTransform("map", "base_link", 100, (0, 4, 0, *turns[0].as_quat())))
    expected = from_quaternion((2, 3, 1, *Slerp([100, 500], turns)(200).as_quat()))
    assert np.allclose(buffer.lookup("map", "base_link", 200), expected, atol=1e-12)


def test_a_chain_goes_up_and_down_the_tree():
    buffer = TransformBuffer()
    buffer.add(StampedTransform("map", "/odom", 10, (100, 0, 0, *STILL)))
    buffer.add(StampedTransform("odom", "base_link", 10, (0, 10, 0, *STILL)))
    buffer.add(StampedTransform("base_link", "lidar", 99, (0, 0, 2, *STILL), static=True))
    buffer.add(StampedTransform("base_link", "camera", 99, (1, 0, 0, *STILL), static=True))
    assert buffer.lookup("/map", "lidar", 10)[:3, 3].tolist() == [100, 10, 2]
    assert buffer.lookup("camera", "lidar", 12345)[:3, 3].tolist() == [-1, 0, 2]
    with pytest.raises(PoseError, match=r"links 'radar' to 'map'.*base_link, camera"):
        buffer.lookup("map", "radar", 10)


def test_it_never_extrapolates_and_tells_of_other_clocks():
    buffer = TransformBuffer(keep_s=10)
    for second in range(1551442100, 1551442130):
        buffer.add(StampedTransform("map", "base_link", second * 10**9, (0, 0, 0, *STILL)))
    with pytest.raises(PoseError, match=r"0\.020 s after the last pose of 'base_link' in 'map'\.$"):
        buffer.lookup("map", "base_link", 1551442129_020_000_000)
    with pytest.raises(PoseError, match=r"9\.000 s before"):
        buffer.lookup("map", "base_link", 1551442110 * 10**9)
    with pytest.raises(PoseError, match="different clocks"):
        buffer.lookup("map", "base_link", 614_660_000_000)


@pytest.mark.parametrize("pose", [(np.nan, 0, 0, *STILL), (0, 0, 0, 0, 0, 0, 0)])
def test_what_is_no_pose_is_ignored_and_a_loop_ends(pose):
    buffer = TransformBuffer()
    buffer.add(StampedTransform("map", "a", 1, pose))
    buffer.add(StampedTransform("a", "b", 1, (0, 0, 0, *STILL)))
    buffer.add(StampedTransform("b", "a", 1, (0, 0, 0, *STILL)))
    with pytest.raises(PoseError, match="links"):
        buffer.lookup("map", "a", 1)
