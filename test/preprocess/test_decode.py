import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import twins
from support.clouds import CODES, XYZ, XYZI, message, scatter

from transfusion_py import Config, Preprocessor
from transfusion_py.errors import CloudError
from transfusion_py.messages import cdr

POINTS = np.array([[10, 2, 0.5, 100], [-3, 4, 1, 7], [20, -5, 0, 255]], np.float32)
# The fields after x, y and z, and point_step.
DRIVERS = {
    "velodyne": ("intensity f4 12, ring u2 16, time f4 18", 22),
    "velodyne padded": ("intensity f4 16, ring u2 20", 32),
    "ouster": (
        "intensity f4 16, t u4 20, reflectivity u2 24, ring u2 26, ambient u2 28, range u4 32",
        48,
    ),
    "hesai, robosense XYZIRT": ("intensity f4 12, ring u2 16, timestamp f8 18", 26),
    "livox": ("intensity f4 12, tag u1 16, line u1 17, timestamp f8 18", 26),
    "robosense F": ("intensity f4 12, feature u1 16", 17),
    "XYZI, carla": ("intensity f4 12", 16),
    "XYZIRC": ("intensity u1 12, return_type u1 13, channel u2 14", 16),
    "XYZIRCAEDT": (
        "intensity u1 12, return_type u1 13, channel u2 14, azimuth f4 16, "
        "elevation f4 20, distance f4 24, time_stamp u4 28",
        32,
    ),
    "XYZIRADRT": (
        "intensity f4 12, ring u2 16, azimuth f4 20, distance f4 24, return_type u1 28, time_stamp f8 32",
        40,
    ),
    "Pcl48": (
        "intensity f4 16, ring u2 20, azimuth f4 24, distance f4 28, return_type u1 32, time_stamp f8 40",
        48,
    ),
    "Pcl24": ("intensity f4 16, ring u2 20", 24),
    "gazebo": ("intensity f4 16, ring u2 24", 32),
    "kitti2bag": ("i f4 12", 16),
    "nuscenes2bag": ("intensity f4 12, ring f4 16", 20),
}


def driver_cloud(name, points=POINTS):
    text, step = DRIVERS[name]
    fields = [(n, kind, int(at)) for n, kind, at in map(str.split, text.split(","))]
    return message(points, XYZ + fields, step)


def rows_of(points, **parameters):
    return Preprocessor(Config(**parameters))(points).points


@pytest.mark.parametrize("name", DRIVERS)
def test_every_driver_gives_the_same_rows(name):
    twins.assert_same_bits(rows_of(driver_cloud(name)), twins.rows(POINTS))


@given(st.data())
def test_any_layout_that_pointcloud2_allows(data):
    names = [
        data.draw(st.sampled_from([n, n.upper(), n.title()])) for n in ("x", "y", "z", "intensity")
    ]
    kinds = [data.draw(st.sampled_from(list(CODES))) for _ in range(5)]
    offsets, step = [0] * 5, 0
    for i in data.draw(st.permutations(range(5))):
        offsets[i] = step + data.draw(st.integers(0, 3))
        step = offsets[i] + int(kinds[i][1])
    height, width = data.draw(st.integers(1, 3)), data.draw(st.integers(0, 40))
    points = np.random.default_rng(width).integers(0, 128, (height * width, 4)).astype(np.float32)
    cloud = message(
        points,
        list(zip([*names, "ring"], kinds, offsets, strict=True)),
        step + data.draw(st.integers(0, 5)),
        height=height,
        gap=data.draw(st.integers(0, 9)),
        order=data.draw(st.sampled_from("<>")),
        frame_id="f" * data.draw(st.integers(0, 8)),
    )
    cloud.fields = data.draw(st.permutations(cloud.fields))
    twins.assert_same_bits(rows_of(cdr.read_cloud(cdr.serialize(cloud))), twins.rows(points))


@pytest.mark.parametrize("kind", ["<f4", ">f4", "<f8", "<f2", "<i8", "<u2"])
def test_arrays_of_any_type_and_order(kind):
    points = abs(POINTS).round()
    structured = np.zeros(
        (3, 2), [("name", "S3"), *((n, kind) for n in ("x", "y", "z", "intensity"))]
    )
    for name, column in zip(structured.dtype.names[1:], points.T, strict=True):
        structured[name] = column[:, None]
    for given_points in (np.asfortranarray(points.astype(kind)), structured[:, 0], points.tolist()):
        twins.assert_same_bits(rows_of(given_points), twins.rows(points))


def test_rows_that_are_not_finite_or_zero_never_enter():
    points = [
        [1, 2, 3, 4],
        [np.nan, 1, 1, 1],
        [1, np.inf, 1, 1],
        [5, 6, 1, np.nan],
        [0, -0.0, 0, 9],
        [0, 0, 1, 1],
    ]
    result = Preprocessor()(message(points, height=2))
    assert result.points[:, :4].tolist() == [[1, 2, 3, 4], [5, 6, 1, 0], [0, 0, 1, 1]]
    assert (result.stats()["points_given"], result.stats()["points_dropped"]) == (6, 3)
    assert len(rows_of(np.array(points), drop_zero_points=False)) == 4


def test_intensity_is_scaled_clipped_and_truncated():
    values = [0, 0.99, 7.5, -3, 3300, np.inf, np.nan, 100]
    result = Preprocessor(Config(intensity_scale=2))(np.array([[1, 1, 1, v] for v in values]))
    assert result.points[:, 3].tolist() == [0, 1, 15, 0, 255, 255, 0, 200]
    assert result.stats()["intensities_changed"] == 5


@pytest.mark.parametrize(
    ("driver", "peak", "advice"),
    [
        ("kitti2bag", 0.99, "Set intensity_scale to 255"),
        ("velodyne", 3300, "Set intensity_scale to 0.077"),
        ("ouster", 3300, "Set intensity_field to reflectivity"),
        ("velodyne", 255, None),
    ],
)
def test_an_implausible_range_draws_one_warning(driver, peak, advice, caplog):
    points, preprocess = scatter(), Preprocessor()
    points[:, 3] = np.linspace(0, peak, len(points))
    for _ in range(3):
        preprocess(driver_cloud(driver, points))
    assert [advice in text for text in caplog.messages] == [True] * bool(advice)


def test_a_cloud_without_intensity(caplog):
    cloud, preprocess = message(POINTS, [*XYZ, ("CosAngle", "f4", 12)], 24), Preprocessor()
    assert [preprocess(cloud).points[:, 3].any() for _ in range(2)] == [False, False]
    (warning,) = caplog.messages
    assert "x, y, z, CosAngle" in warning
    assert rows_of(cloud, intensity_field="cosangle")[:, 3].tolist() == [100, 7, 255]
    with pytest.raises(CloudError, match="no field 'signal'"):
        rows_of(cloud, intensity_field="signal")
    with pytest.raises(CloudError, match="no intensity"):
        rows_of(cloud, sampling_mode="autoware_compat")


@pytest.mark.parametrize(
    ("change", "numbers"),
    [
        ({"width": 10**9}, "48 bytes.* 1 x 1000000000 .* 16000000000"),
        ({"point_step": 14}, "4 bytes at offset 12.* 14"),
        ({"point_step": 0}, "offset 0.* 0"),
        ({"height": 3, "width": 1, "row_step": 8}, "row_step is 8.* 16"),
        ({"data": np.zeros(47, np.uint8)}, "47 bytes.* 48"),
        ({"fields": []}, "no field 'x'"),
        ({"fields": [cdr.build_message("sensor_msgs/PointField", "x", 0, 99, 1)]}, "datatype 99"),
    ],
)
def test_a_message_that_contradicts_itself_is_refused_with_the_numbers(change, numbers):
    cloud = message(POINTS)
    vars(cloud).update(change)
    with pytest.raises(CloudError, match=numbers):
        rows_of(cloud)


def test_row_step_of_a_single_row_is_ignored():
    cloud = message(POINTS)
    cloud.row_step = 0
    assert len(rows_of(cloud)) == 3


@pytest.mark.parametrize(
    "points", [np.zeros((4, 2)), np.zeros((4, 6)), np.zeros(4), "points", None, [[1], [1, 2]]]
)
def test_what_is_no_cloud_is_refused(points):
    with pytest.raises(CloudError):
        rows_of(points)


@pytest.mark.parametrize(
    "cloud", [message([], [], 0), message([], XYZI), np.zeros((0, 4)), POINTS + 500]
)
def test_a_cloud_without_a_usable_point_is_skipped(cloud):
    result = Preprocessor()(cloud)
    assert (result.skipped, result.num_pillars) == ("no_points", 0)


def test_a_real_cloud_of_unaligned_points(shared):
    cloud = cdr.read_cloud((shared / "messages/pointcloud2_step26.cdr").read_bytes())
    by_hand = np.array(list(struct.iter_unpack("<4f10x", cloud.data.tobytes())), np.float32)
    assert len(by_hand) == 64_000
    twins.assert_same_bits(rows_of(cloud), twins.rows(by_hand))


def test_against_sensor_msgs_py():
    reader = pytest.importorskip("sensor_msgs_py.point_cloud2")
    from rclpy.serialization import deserialize_message
    from sensor_msgs.msg import PointCloud2

    cloud = deserialize_message(cdr.serialize(driver_cloud("ouster", scatter())), PointCloud2)
    theirs = reader.read_points(cloud)
    twins.assert_same_bits(
        rows_of(cloud), twins.rows(np.column_stack([theirs[n] for n, *_ in XYZI]))
    )
