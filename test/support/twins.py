"""Each kernel again in plain numpy, written from the specification and not from the kernel."""

import numpy as np
from shapely import affinity, geometry

f32 = np.float32


def fma(a, b, c):
    """A product of two float32 is exact in float64."""
    return (np.float64(a) * np.float64(b) + np.float64(c)).astype(f32)


def rows(points, scale=1.0, drop_zero=True):
    with np.errstate(all="ignore"):
        out = np.zeros((len(points), 5), f32)
        out[:, : points.shape[1]] = points
        out = out[np.isfinite(out[:, :3]).all(1) & (out[:, :3].any(1) | (not drop_zero))]
        out[:, 3] = np.nan_to_num(out[:, 3] * f32(scale)).clip(0, 255).astype(np.uint8)
    return out


def moved(sweep, matrix, lag):
    m, (x, y, z), out = matrix.astype(f32), sweep[:, :3].T, sweep.copy()
    for r in range(3):
        out[:, r] = fma(m[r, 2], z, fma(m[r, 0], x, m[r, 1] * y)) + m[r, 3]
    out[:, 4] = lag
    return out


def pillars(points, config):
    bounds, size = np.array(config.point_cloud_range, f32), np.array(config.voxel_size, f32)
    width, height = np.round((bounds[3:5] - bounds[:2]) / size[:2]).astype(int)
    points = points[((points[:, :3] > bounds[:3]) & (points[:, :3] < bounds[3:])).all(1)]
    ix, iy = np.floor((points[:, :2] - bounds[:2]) / size[:2]).astype(int).T
    cell = iy.clip(0, height - 1) * width + ix.clip(0, width - 1)
    order = np.argsort(cell, kind="stable")
    cells, first, row, counts = np.unique(cell[order], True, True, True)
    slot = np.arange(len(order)) - first[row]
    voxels = np.zeros((len(cells), 20, 5), f32)
    voxels[row[slot < 20], slot[slot < 20]] = points[order][slot < 20]
    coors = np.column_stack([0 * cells, 0 * cells, cells // width, cells % width])
    tensors = {
        "voxels": voxels,
        "num_points": counts.clip(0, 20).astype("i4"),
        "coors": coors.astype("i4"),
    }
    return {name: tensor[:65536] for name, tensor in tensors.items()}


def features(tensors, config):
    voxels, count = tensors["voxels"], tensors["num_points"]
    size = np.array(config.voxel_size)
    first = (config.point_cloud_range[:3] + size / 2).astype(f32)
    centre = tensors["coors"][:, :0:-1].astype(f32) * size.astype(f32) + first
    mean = np.cumsum(voxels[:, :, :3], axis=1)[:, -1] / count[:, None].astype(f32)
    xyz = voxels[:, :, :3]
    parts = [xyz - centre[:, None], voxels[:, :, 3:], xyz - mean[:, None], xyz - centre[:, None]]
    out = np.zeros((65536, 20, 11), f32)
    out[: len(voxels)] = np.where(
        (np.arange(20) < count[:, None])[..., None], np.concatenate(parts, 2), 0
    )
    return out


def shuffled(points, capacity, offset):
    """The C++ node's buffer, all rows of the capacity."""
    n, table = len(points), np.random.default_rng(0).permutation(capacity)
    aux, out = np.zeros((2, capacity, 5), f32)
    aux[:n] = points
    out[:n] = aux[table[(np.arange(n) + offset) % capacity]]
    out[n : 256 * int(np.ceil(n / 256))] = np.inf
    return out


def eigen_relative_pose(world_from_current, world_from_sweep):
    """Scalar by scalar, in float32."""
    a, b = (np.linalg.inv(pose).astype(f32) for pose in (world_from_current, world_from_sweep))
    three = range(3)

    def total(terms):
        first, second, third = terms
        return first + (second + third)

    def cofactor(i, j):
        i1, i2, j1, j2 = (i + 1) % 3, (i + 2) % 3, (j + 1) % 3, (j + 2) % 3
        return b[i1, j1] * b[i2, j2] - b[i1, j2] * b[i2, j1]

    d = f32(1) / total(cofactor(i, 0) * b[i, 0] for i in three)
    inverse = [[cofactor(j, i) * d for j in three] for i in three]
    shift = [total(-inverse[i][k] * b[k, 3] for k in three) for i in three]
    m = np.eye(4, dtype=f32)
    for i in three:
        m[i, :3] = [total(a[i, k] * inverse[k][j] for k in three) for j in three]
        m[i, 3] = total(a[i, k] * shift[k] for k in three) + a[i, 3]
    return m


def footprint(box):
    x, y, _, length, width, _, yaw = box
    upright = geometry.box(-length / 2, -width / 2, length / 2, width / 2)
    return affinity.translate(affinity.rotate(upright, yaw, (0, 0), use_radians=True), x, y)


def iou(a, b):
    shared = a.intersection(b).area if min(a.area, b.area) >= 1e-6 else 0
    union = a.area + b.area - shared
    return 0.0 if shared < 1e-6 or union < 0.01 else min(1.0, shared / union)


def postprocess(cls_score0, bbox_pred0, dir_cls_pred0, config):
    """Rows of label, score and geometry."""
    names = ["UNKNOWN", "CAR", "TRUCK", "BUS", "TRAILER", "MOTORCYCLE", "BICYCLE", "PEDESTRIAN"]
    b, (s, c), k = bbox_pred0[0], dir_cls_pred0[0], cls_score0[0].argmax(0)
    long_enough = np.sqrt(fma(s, s, c * c)) >= np.array(config.yaw_norm_thresholds, f32)[k]
    score = np.where(long_enough, cls_score0[0].max(0), f32(0))
    x, y = (
        fma(b[i] * f32(4), f32(config.voxel_size[i]), f32(config.point_cloud_range[i]))
        for i in (0, 1)
    )
    rest = [*np.exp(b[3:6].astype(float)), np.arctan2(s.astype(float), c.astype(float))]
    boxes = np.array([x, y, b[2], *rest], f32).T.astype(float)

    circle = []
    for i in np.argsort(-score, kind="stable")[: (score > f32(config.score_threshold)).sum()]:
        if not (
            (x[circle] - x[i]) ** 2 + (y[circle] - y[i]) ** 2
            < f32(config.circle_nms_dist_threshold) ** 2
        ).any():
            circle.append(i)
    boxes, score, labels = boxes[circle], score[circle], [config.class_names[i] for i in k[circle]]
    shapes, walks, result = list(map(footprint, boxes)), np.array(labels) == "PEDESTRIAN", []
    for i, box in enumerate(boxes):
        near = ((boxes[:i, :2] - box[:2]) ** 2).sum(1) <= config.iou_nms_search_distance_2d**2
        rivals = np.flatnonzero(near & (walks[:i] == walks[i]))
        if not any(iou(shapes[i], shapes[j]) > config.iou_nms_threshold for j in rivals):
            row, area = 8 * names.index(labels[i]), float(f32(box[3] * box[4]))
            allowed = [
                names[to]
                for to in range(8)
                if config.allow_remapping_by_area_matrix[row + to]
                and config.min_area_matrix[row + to] <= area <= config.max_area_matrix[row + to]
            ]
            result.append(((allowed or [labels[i]])[0], float(score[i]), *box.tolist()))
    return result


def assert_same_bits(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for name in expected:
            assert_same_bits(actual[name], expected[name])
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert np.array_equal(
            np.ascontiguousarray(actual).view("u1"), np.ascontiguousarray(expected).view("u1")
        )
