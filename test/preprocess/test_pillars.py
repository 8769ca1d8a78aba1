import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import twins
from support.clouds import scatter

from transfusion_py import Config, Detector, Preprocessor, Stream
from transfusion_py.offline.recordings.inputs import open_source

V1 = Config(
    point_cloud_range=[-76.8, -76.8, -3, 76.8, 76.8, 5],
    voxel_size=[0.3, 0.3, 8],
    voxels_num=[1, 3, 5],
)
OBLONG = Config(point_cloud_range=[0, -10, -1, 33, 11, 2], voxel_size=[1.0, 0.7, 3])


@given(
    st.integers(0, 999),
    st.integers(0, 3000),
    st.sampled_from([Config(), V1, OBLONG]),
    st.booleans(),
)
def test_pillars_equal_their_twin(seed, count, config, reuse):
    preprocess = Preprocessor(config, reuse_buffers=reuse)
    for points in (
        scatter(seed + 1, 1500),
        scatter(seed, count, reach=100),
        scatter(seed + 2, 700),
    ):
        result = preprocess(points)
        twins.assert_same_bits(result.onnx_inputs(), twins.pillars(twins.rows(points), config))
        stats, kept = result.stats(), result.onnx_inputs()["num_points"].sum()
        assert kept + stats["points_out_of_range"] + stats["points_beyond_full_pillar"] == len(
            points
        )


@pytest.mark.parametrize("config", [Config(), OBLONG])
def test_features_and_canvas_index(config):
    result = Preprocessor(config)(np.column_stack([scatter(), np.linspace(0, 0.2, 2000)]))
    tensors = result.onnx_inputs()
    twins.assert_same_bits(result.features, twins.features(tensors, config))
    canvas = np.full(config.grid_size[::-1], 65536, np.uint32)
    canvas[tensors["coors"][:, 2], tensors["coors"][:, 3]] = np.arange(result.num_pillars)
    twins.assert_same_bits(result.canvas_index, canvas.ravel())


def test_autowares_basic_case():
    points = np.array(
        [[25, -61.1, 1.8, 42, 0.1], [-31.6, 1.1, 2.8, 77, 0.1], [42.6, 15.1, -0.1, 3, 0.1]], "f4"
    )
    tensors = Preprocessor(V1)(points).onnx_inputs()
    assert tensors["coors"].tolist() == [[0, 0, 52, 339], [0, 0, 259, 150], [0, 0, 306, 398]]
    assert tensors["num_points"].tolist() == [1, 1, 1]
    assert np.array_equal(tensors["voxels"][:, 0], points)


def test_autowares_empty_out_of_range_and_overflow_cases():
    preprocess = Preprocessor(V1)
    assert preprocess(np.zeros((0, 5))).num_pillars == 0
    assert preprocess(np.array([[25, 76.9, 2.1, 55, 0.1]])).num_pillars == 0
    xs = np.cumsum(np.array([-76.8, *[0.3] * 5], "f4"))
    coors = preprocess(np.array([[x, -61.1, 1.8, 42, 0.1] for x in xs])).onnx_inputs()["coors"]
    assert coors[:, 2:].tolist() == [[52, ix] for ix in range(1, 6)]


@pytest.mark.parametrize(
    ("edge", "size", "last"), [(76.8, 0.32, 479), (92.16, 0.24, 767), (60, 0.3, 399)]
)
def test_the_last_float_inside_is_in_the_last_cell_and_the_bounds_are_outside(edge, size, last):
    config = Config(point_cloud_range=[-edge, -edge, -3, edge, edge, 5], voxel_size=[size, size, 8])
    inside = np.nextafter(np.float32(edge), np.float32(0))
    points = np.array(
        [[inside, inside, 0], [edge, 1, 0], [1, -edge, 0], [1, 1, 5], [1, 1, -3]], "f4"
    )
    assert Preprocessor(config)(points).onnx_inputs()["coors"].tolist() == [[0, 0, last, last]]


def test_a_full_pillar_keeps_its_first_points():
    result = Preprocessor()(np.array([[1, 1, 0, i % 256] for i in range(1000)]))
    assert result.onnx_inputs()["voxels"][0, :, 3].tolist() == list(range(20))
    assert result.stats()["points_beyond_full_pillar"] == 980


def test_overflow_keeps_the_first_pillars_in_raster_order():
    points, preprocess = scatter(count=150_000, reach=90), Preprocessor(reuse_buffers=True)
    result = preprocess(points)
    twins.assert_same_bits(result.onnx_inputs(), twins.pillars(twins.rows(points), Config()))
    assert result.stats()["pillars_found"] > result.stats()["pillars_kept"] == 65536
    assert (result.skipped, result.autoware_would_skip) == (None, "too_many_voxels")
    twins.assert_same_bits(
        preprocess(scatter()).onnx_inputs(), twins.pillars(twins.rows(scatter()), Config())
    )


def test_a_result_owns_its_arrays_unless_buffers_are_reused():
    for reuse in (False, True):
        preprocess = Preprocessor(reuse_buffers=reuse)
        first, second = preprocess(scatter(0)), preprocess(scatter(1))
        assert (
            np.shares_memory(first.onnx_inputs()["voxels"], second.onnx_inputs()["voxels"]) == reuse
        )
        assert reuse or not np.shares_memory(first.points, second.points)


def test_against_spconv():
    utils, view = pytest.importorskip("spconv.utils"), pytest.importorskip("cumm.tensorview")
    config = Config()
    ours = Preprocessor(config)(scatter(count=20_000, reach=100))
    voxelizer = utils.Point2VoxelCPU3d(config.voxel_size, config.point_cloud_range, 5, 65536, 20)
    voxels, cells, counts = (
        t.numpy() for t in voxelizer.point_to_voxel(view.from_numpy(ours.points))
    )
    raster = np.lexsort((cells[:, 2], cells[:, 1]))
    theirs = {
        "voxels": voxels[raster],
        "num_points": counts[raster],
        "coors": np.insert(cells[raster], 0, 0, 1),
    }
    twins.assert_same_bits(ours.onnx_inputs(), theirs)


def test_the_real_street(shared):
    preprocess, counts, before = Preprocessor(), [], None
    with open_source([shared / "bags/street_av2"]) as source:
        for cloud in source.clouds():
            message, pose = cloud.load(), source.poses.lookup("map", "base_link", cloud.stamp_ns)
            result = preprocess(message, stream=Stream("av2", cloud.stamp_ns, pose))
            packed = message.data.view([("xyz", "3f4"), ("intensity", "u1"), ("rest", "V3")])
            rows = own = twins.rows(np.column_stack([packed["xyz"], packed["intensity"]]))
            if before:
                lag = cloud.stamp_ns / 1e9 - before[2] / 1e9
                rows = np.concatenate(
                    [own, twins.moved(before[0], np.linalg.inv(pose) @ before[1], lag)]
                )
            twins.assert_same_bits(result.points, rows)
            twins.assert_same_bits(result.onnx_inputs(), twins.pillars(rows, Config()))
            twins.assert_same_bits(result.features, twins.features(result.onnx_inputs(), Config()))
            counts.append((len(rows), result.num_pillars))
            before = own, pose, cloud.stamp_ns
    assert counts == [(99_229, 11_725), (198_695, 16_152)]


def test_a_detector_drops_the_farthest_pillars_and_says_so_once(probe, caplog):
    points = np.random.default_rng(0).uniform((-60, -60, 0, 0), (60, 60, 0.05, 255), (150_000, 4))
    detector = Detector.load(probe)
    for _ in range(2):
        result = detector(points)
    x, y = result.prepared.pillars.tensors["voxels"][:, 0, :2].T
    assert result.stats["pillars_found"] > result.stats["pillars_kept"] == len(x) == 65_536
    assert min(x.max(), y.max(), -x.min(), -y.min()) > np.hypot(x, y).max() - 1
    assert caplog.text.count("Overflow") == 1
