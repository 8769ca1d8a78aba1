"""Points, and PointCloud2 messages of any layout."""

import numpy as np

from transfusion_py.messages import cdr

CODES = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}
XYZ = [("x", "f4", 0), ("y", "f4", 4), ("z", "f4", 8)]
XYZI = [*XYZ, ("intensity", "f4", 12)]


def scatter(seed=0, count=2000, reach=40.0):
    """Rows of x, y, z and a whole intensity, a third of them crowded into few pillars."""
    rng = np.random.default_rng(seed)
    points = rng.uniform((-reach, -reach, 0, 0), (reach, reach, 1.5, 255), (count, 4))
    points[::3, :2] = rng.normal((5, -3), 0.3, (len(points[::3]), 2))
    points[:, 3] //= 1
    return points.astype(np.float32)


def flat_street(height, peak=255):
    """Bare ground, so far below the sensor, with intensities up to the peak."""
    return (scatter(count=20_000) * (1, 1, 0, peak / 255) - (0, 0, height, 0)).astype(np.float32)


def message(
    points, fields=XYZI, step=16, *, stamp_ns=0, frame_id="base_link", height=1, gap=0, order="<"
):
    """The first fields take the columns of `points`. Every other byte is 0xFF."""
    width = len(points) // height
    row_step = width * step + gap
    data = np.full(height * row_step, 255, np.uint8)
    for (_, kind, offset), column in zip(fields, np.asarray(points).T, strict=False):
        if len(points):
            view = np.ndarray((height, width), order + kind, data, offset, (row_step, step))
            view[:] = column.reshape(height, width)
    return cdr.build_message(
        "sensor_msgs/PointCloud2",
        header=cdr.build_header(stamp_ns, frame_id),
        height=height,
        width=width,
        fields=[
            cdr.build_message("sensor_msgs/PointField", n, at, CODES[kind], 1)
            for n, kind, at in fields
        ],
        is_bigendian=order == ">",
        point_step=step,
        row_step=row_step,
        data=data,
        is_dense=True,
    )


def cloud_bytes(stamp_ns, points=None, frame_id="base_link"):
    points = scatter(stamp_ns // 10**6) if points is None else points
    return cdr.serialize(message(points, stamp_ns=stamp_ns, frame_id=frame_id))
