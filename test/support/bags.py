"""Recordings in every form, written by rosbags."""

from math import cos, sin

from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from support.clouds import cloud_bytes
from transfusion_py.geometry.transforms import StampedTransform
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.bags.reader import Bag

START_NS, PERIOD_NS = 1_700_000_000 * 10**9, 100_000_000
MS = 1_000_000


def ego(stamp_ns, parent="map", child="base_link"):
    """On a bend, far from the map's origin."""
    t = (stamp_ns - START_NS) / 1e9
    return StampedTransform(
        parent, child, stamp_ns, (8e4 + 9 * t, 4e4 + t * t, 3.0, 0.0, 0.0, sin(t / 8), cos(t / 8))
    )


def drive(frames=6, frame_id="base_link", poses=True):
    """Topic, type, time of recording and bytes. A cloud's second pose is recorded after it."""
    messages = []
    for i in range(frames):
        stamp = START_NS + i * PERIOD_NS
        messages.append(
            ("/points", cdr.CLOUD_TYPE, stamp + 80 * MS, cloud_bytes(stamp, frame_id=frame_id))
        )
        for at in (stamp - 30 * MS, stamp + 20 * MS) if poses else ():
            messages.append(("/tf", cdr.TF_TYPE, at + 70 * MS, cdr.encode_transforms([ego(at)])))
    return sorted(messages, key=lambda message: message[2])


def mounting(child="lidar", pose=(1.0, 0.0, 2.0, 0.0, 0.0, 0.0, 1.0)):
    return (
        "/tf_static",
        cdr.TF_TYPE,
        START_NS - 50 * MS,
        cdr.encode_transforms([StampedTransform("base_link", child, 0, pose)]),
    )


def messages_of(path):
    with Bag(path) as bag:
        return [
            (r.topic, bag.topics[r.topic].type, r.recorded_ns, bytes(r.data))
            for r in bag.read(bag.topics)
        ]


def write(path, messages, storage="mcap", compression=None):
    writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
    if compression:
        writer.set_compression(
            rosbag2.CompressionMode[compression.upper()], rosbag2.CompressionFormat.ZSTD
        )
    with writer:
        connections = {}
        for topic, kind, time, data in messages:
            if topic not in connections:
                known = kind in cdr.find_typestore(kind).types
                definition = (
                    {"typestore": cdr.find_typestore(kind)}
                    if known
                    else {"msgdef": "uint8 a", "rihs01": "x"}
                )
                connections[topic] = writer.add_connection(topic, kind, **definition)
            writer.write(connections[topic], time, data)
    return path


def write_splits(path, messages, parts, storage="mcap", compression=None):
    """Files _0, _1 ... in one folder, without metadata."""
    path.mkdir()
    for i in range(parts):
        part = messages[i * len(messages) // parts : (i + 1) * len(messages) // parts]
        folder = write(path.parent / f"{path.name}_{i}", part, storage, compression)
        (folder / "metadata.yaml").unlink()
        for file in list(folder.iterdir()):
            file.rename(path / file.name)
        folder.rmdir()
    return path


def write_ros1(path, messages, compression=None):
    store = get_typestore(Stores.ROS1_NOETIC)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", cdr.TF_TYPE))
    writer = rosbag1.Writer(path)
    writer.chunk_threshold = 40_000
    if compression:
        writer.set_compression(writer.CompressionFormat[compression.upper()])
    with writer:
        connections = {}
        for topic, kind, time, data in messages:
            if kind in (cdr.CLOUD_TYPE, cdr.TF_TYPE):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=store)
                writer.write(connections[topic], time, cdr.load_typestore().cdr_to_ros1(data, kind))
    return path
