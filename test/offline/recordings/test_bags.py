import hashlib
import shutil
import sqlite3
import struct
from functools import partial

import lz4.frame
import numpy as np
import pytest
import zstandard
from mcap.reader import make_reader
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from support import bags
from support.bags import START_NS

from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.bags import reader, storage


def without_metadata(folder):
    (folder / "metadata.yaml").unlink()
    return folder


def only_file(folder):
    (file,) = [file for file in folder.iterdir() if file.name != "metadata.yaml"]
    return file


def as_humble_records(folder):
    with sqlite3.connect(only_file(folder)) as db:
        db.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3")
    db.close()
    return without_metadata(folder)


def with_wrong_metadata(folder):
    text = "rosbag2_bagfile_information: {storage_identifier: '', relative_file_paths: [old/%s]}"
    (folder / "metadata.yaml").write_text(text % only_file(folder).name)
    return folder


FORMS = {
    "mcap": lambda p, m: bags.write(p, m),
    "sqlite3": lambda p, m: bags.write(p, m, "sqlite3"),
    "mcap file": lambda p, m: only_file(bags.write(p, m)),
    "db3 file": lambda p, m: only_file(bags.write(p, m, "sqlite3")),
    "metadata.yaml": lambda p, m: bags.write(p, m) / "metadata.yaml",
    "zstd chunks": lambda p, m: bags.write(p, m, "mcap", "storage"),
    "zstd mcap file": lambda p, m: bags.write(p, m, "mcap", "file"),
    "zstd db3 file": lambda p, m: only_file(bags.write(p, m, "sqlite3", "file")),
    "zstd messages": lambda p, m: without_metadata(bags.write(p, m, "sqlite3", "message")),
    "zstd mcap messages": lambda p, m: bags.write(p, m, "mcap", "message"),
    "no definitions": lambda p, m: as_humble_records(bags.write(p, m, "sqlite3")),
    "wrong metadata": lambda p, m: with_wrong_metadata(bags.write(p, m, "sqlite3", "file")),
    "mcap splits": lambda p, m: bags.write_splits(p, m, 11),
    "db3 splits": lambda p, m: bags.write_splits(p, m, 11, "sqlite3"),
    "zstd splits": lambda p, m: bags.write_splits(p, m, 11, "sqlite3", "file"),
    "odd name": lambda p, m: bags.write(p, m, "sqlite3").rename(p.with_name("記録 ?#%20 é")),
    "ros1": lambda p, m: bags.write_ros1(p.with_suffix(".bag"), m),
    "ros1 bz2": lambda p, m: bags.write_ros1(p.with_suffix(".bag"), m, "bz2"),
    "ros1 lz4": lambda p, m: bags.write_ros1(p.with_suffix(".bag"), m, "lz4"),
}


def fingerprint(path):
    return {f: hashlib.md5(f.read_bytes()).digest() for f in path.rglob("*") if f.is_file()}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("real", [False, True], ids=["made up", "street_av2"])
def test_every_form_gives_the_same_lines_and_stays_untouched(form, real, detect, tmp_path, request):
    if real:
        plain = request.getfixturevalue("shared") / "bags/street_av2"
    else:
        plain = bags.write(
            tmp_path / "plain",
            [("/odd", "odd_msgs/msg/Odd", START_NS, b"\0\1\0\0\7"), *bags.drive()],
        )
    (tmp_path / "in").mkdir()
    path = FORMS[form](tmp_path / "in/bag", bags.messages_of(plain))
    before, expected = fingerprint(tmp_path / "in"), detect(plain)
    assert {line["status"] for line in expected} == {"ok"}
    assert detect(path) == expected
    assert fingerprint(tmp_path / "in") == before


def test_splits_named_one_by_one_are_one_bag(detect, tmp_path):
    folder = bags.write_splits(tmp_path / "bag", bags.drive(), 11)
    assert detect(*sorted(folder.iterdir())) == detect(folder)


def small_chunks(path, messages, **options):
    with path.open("wb") as file:
        writer, channels = McapWriter(file, **{"chunk_size": 40_000, **options}), {}
        writer.start("ros2")
        for topic, kind, time, data in messages:
            if topic not in channels:
                channels[topic] = writer.register_channel(
                    topic, "cdr", writer.register_schema(kind, "", b"")
                )
            writer.add_message(channels[topic], time, data, time)
        writer.finish()
    return path


CUTTABLE = {
    "mcap": lambda p, m: small_chunks(p.with_suffix(".mcap"), m),
    **{name: FORMS[name] for name in ("db3 file", "zstd db3 file", "ros1", "ros1 lz4")},
}


@pytest.mark.parametrize("form", CUTTABLE)
@pytest.mark.parametrize("lost", [0.0002, 0.02, 0.3, 0.55])
def test_a_cut_recording_gives_its_intact_messages_and_a_warning(form, lost, tmp_path, caplog):
    path = CUTTABLE[form](tmp_path / "bag", bags.drive(40))
    whole, content = bags.messages_of(path), path.read_bytes()
    path.write_bytes(content[: int(len(content) * (1 - lost))])
    left = bags.messages_of(path)
    assert set(left) <= set(whole)
    assert len(set(left)) == len(left) >= len(whole) * (1 - lost - 0.15)
    assert "cut off" in caplog.text


def test_a_damaged_chunk_costs_only_itself(tmp_path, caplog):
    path = small_chunks(tmp_path / "bag.mcap", bags.drive(20))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)
    left = bags.messages_of(path)
    assert set(left) < set(bags.drive(20))
    assert len(set(left)) == len(left) >= 52
    assert "damaged" in caplog.text


def overwrite(path, start, size, fill=0):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes([fill]) * size)


def noise_messages(count, size, time=lambda i: START_NS + i):
    """Messages that share no bytes, so that a search of the file tells which are intact."""
    rng = np.random.default_rng(0)
    return [
        ("/points", cdr.CLOUD_TYPE, time(i), b"\0\1\0\0" + rng.bytes(size // 2).hex().encode())
        for i in range(count)
    ]


def list_chunks(path):
    with path.open("rb") as file:
        return make_reader(file).get_summary().chunk_indexes


@pytest.mark.parametrize("fill", [0, 0xFF])
@pytest.mark.parametrize("before", [0, 3000])
@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize("time", [lambda i: START_NS + i, lambda i: 5], ids=["rising", "equal"])
def test_a_plain_chunk_without_its_header_loses_only_what_was_hit(
    tmp_path, caplog, fill, before, is_cut, time
):
    messages = noise_messages(60, 7000, time)
    options = {"compression": CompressionType.NONE, "enable_crcs": False}
    path = small_chunks(tmp_path / "bag.mcap", messages, **options)
    overwrite(path, list_chunks(path)[2].chunk_start_offset - before, 8192, fill)
    content = path.read_bytes()[: -20_000 if is_cut else None]
    path.write_bytes(content)
    intact = [message for message in messages if message[3] in content]
    assert bags.messages_of(path) == intact
    assert is_cut or f"Lost: {60 - len(intact)} of the 60 messages of /points" in caplog.text


@pytest.mark.parametrize("fill", [0, 0xFF])
@pytest.mark.parametrize("has_crcs", [False, True])
@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize("compression", [CompressionType.ZSTD, CompressionType.LZ4])
def test_a_packed_chunk_without_its_header_costs_only_itself(
    tmp_path, caplog, fill, has_crcs, is_cut, compression
):
    messages = [(*m[:3], m[3] * 2) for m in noise_messages(60, 3500, lambda i: 5)]
    path = small_chunks(
        tmp_path / "bag.mcap", messages, compression=compression, enable_crcs=has_crcs
    )
    overwrite(path, list_chunks(path)[2].chunk_start_offset, 8192, fill)
    path.write_bytes(path.read_bytes()[: -5 if is_cut else None])
    assert bags.messages_of(path) == messages[:12] + messages[18:]
    assert "Lost: 6 of the 60 messages of /points" in caplog.text


@pytest.mark.parametrize("part", ["summary", "message index"])
def test_a_damaged_index_loses_nothing(tmp_path, part):
    messages = bags.drive(20)
    path = small_chunks(tmp_path / "bag.mcap", messages, enable_crcs=False)
    index = list_chunks(path)[2]
    index_end = index.chunk_start_offset + index.chunk_length + index.message_index_length
    overwrite(path, *(path.stat().st_size - 600, 200) if part == "summary" else (index_end - 8, 8))
    with reader.Bag(path) as bag:
        for topic in ("/tf", "/points"):
            assert [m.data for m in bag.read([topic])] == [m[3] for m in messages if m[0] == topic]


def change_one_message(path, messages):
    """Random bytes are stored as they are, also by a compressor."""
    content = path.read_bytes()
    overwrite(path, content.index(messages[9][3][-40:-20]), 1, messages[9][3][-40] ^ 1)


def random_messages():
    rng = np.random.default_rng(0)
    return [
        (topic, cdr.CLOUD_TYPE, START_NS + i, b"\0\1\0\0" + rng.bytes(9000))
        for i, topic in enumerate(["/points", "/points", "/rear"] * 10)
    ]


@pytest.fixture
def checksums(monkeypatch):
    monkeypatch.setattr(
        zstandard, "compress", zstandard.ZstdCompressor(write_checksum=True).compress
    )
    monkeypatch.setattr(lz4.frame, "compress", partial(lz4.frame.compress, content_checksum=True))


@pytest.mark.parametrize("compression", CompressionType)
def test_damage_inside_a_message_is_found_by_its_chunks_checksum(
    tmp_path, caplog, checksums, compression
):
    messages, has_crcs = random_messages(), compression == CompressionType.NONE
    path = small_chunks(
        tmp_path / "bag.mcap", messages, compression=compression, enable_crcs=has_crcs
    )
    assert bags.messages_of(path) == messages
    change_one_message(path, messages)
    for topic in ("/points", "/rear"):
        with reader.Bag(path) as bag:
            left = [m.data for m in bag.read([topic])]
        assert left == [m[3] for m in messages[:5] + messages[10:] if m[0] == topic]
    assert "Lost: 3 of the 20 messages of /points" in caplog.text


def test_a_packed_message_that_fails_its_checksum_is_empty(tmp_path, checksums):
    messages = random_messages()
    packed = [(*m[:3], zstandard.compress(m[3])) for m in messages]
    path = small_chunks(tmp_path / "bag.mcap", packed, use_chunking=False)
    change_one_message(path, messages)
    assert bags.messages_of(path) == [*messages[:9], (*messages[9][:3], b""), *messages[10:]]


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_whole_files_checksum_is_checked(tmp_path, caplog, checksums, is_packed):
    messages = random_messages()
    options = {"use_chunking": False, "enable_data_crcs": not is_packed}
    path = small_chunks(tmp_path / "bag.mcap", messages, **options)
    if is_packed:
        path.write_bytes(zstandard.compress(path.read_bytes()))
    assert bags.messages_of(path) == messages
    assert not caplog.text
    change_one_message(path, messages)
    assert len(bags.messages_of(path)) > 15
    assert "fails its checksum" in caplog.text


def test_a_ros1_bag_is_read_past_damage(tmp_path, caplog):
    messages = bags.drive(20)
    path = bags.write_ros1(tmp_path / "a.bag", messages)
    overwrite(path, path.read_bytes().index(b"compression=", 200_000) - 2000, 4000)
    left = bags.messages_of(path)
    assert set(left) < set(messages)
    assert len(left) >= len(messages) - 4
    assert "damaged" in caplog.text


def list_pages(path, kind):
    content = path.read_bytes()
    return [start for start in range(40960, len(content), 4096) if content[start] == kind]


@pytest.mark.parametrize("size", [200, 9000], ids=["in leaves", "with overflow pages"])
def test_a_db3_without_a_leaf_keeps_its_order_though_the_clock_steps_back(tmp_path, caplog, size):
    messages = noise_messages(400, size, lambda i: START_NS + i - 200 * (i >= 200) * 2)
    path = only_file(bags.write(tmp_path / "bag", messages, "sqlite3"))
    leaf = list_pages(path, 0x0D)[5]
    page = path.read_bytes()[leaf : leaf + 4096]
    overwrite(path, leaf, 4096)
    intact = sorted((m for m in messages if m[3][:50] not in page), key=lambda m: m[2])
    assert bags.messages_of(path.parent) == intact
    assert f"Lost: {400 - len(intact)} of the 400 messages of /points" in caplog.text


@pytest.mark.parametrize("fill", [0, 0xFF])
def test_a_db3_is_read_below_a_lost_branch_of_its_tree(tmp_path, caplog, fill):
    messages = noise_messages(24_000, 100)
    path = only_file(bags.write(tmp_path / "bag", messages, "sqlite3"))
    start = list_pages(path, 0x05)[0] - 350_000
    lost = path.read_bytes()[start - 4096 : start + 704_096]
    overwrite(path, start, 700_000, fill)
    left = bags.messages_of(path)
    assert set(left) < set(messages)
    assert all(m[3] in lost for m in set(messages) - set(left))
    assert f"at least {24_000 - len(left)} messages" in caplog.text


def test_messages_left_in_a_killed_recorders_log_are_read(tmp_path):
    messages = bags.drive()
    db = sqlite3.connect(only_file(bags.write(tmp_path / "live", messages[:-1], "sqlite3")))
    db.execute("PRAGMA journal_mode=WAL")
    query = "INSERT INTO messages (topic_id, timestamp, data) SELECT id, ?, ? FROM topics WHERE name = ?"
    db.execute(query, (*messages[-1][2:], messages[-1][0]))
    db.commit()
    killed = shutil.copytree(tmp_path / "live", tmp_path / "killed")
    db.close()
    before = fingerprint(killed)
    assert bags.messages_of(killed) == messages
    assert fingerprint(killed) == before


def test_an_empty_last_split_is_left_out(cli, probe, tmp_path):
    folder = bags.write_splits(tmp_path / "bag", bags.drive(), 2)
    (folder / "bag_2.mcap").touch()
    run = cli("detect", folder, "--model", probe, "-o", "out.jsonl")
    assert "6 frames, 0 skipped" in run.out
    assert "bag_2.mcap is empty" in run.err


def test_static_tf_counts_from_any_split(detect, refusal, probe, tmp_path):
    folder = bags.write_splits(
        tmp_path / "bag", [bags.mounting(), *bags.drive(frame_id="lidar")], 2
    )
    assert detect(folder, "--start", 0.4) == detect(folder)[4:]
    line = refusal(
        "detect",
        folder / "bag_1.mcap",
        "--model",
        probe,
        "-o",
        "x.jsonl",
        "-p",
        "auto_setup:=false",
    )
    assert "No transform links 'lidar' to 'map'" in line


def test_topics_are_picked_or_listed(detect, refusal, tmp_path):
    messages = bags.drive(2)
    second = [("/rear", *m[1:]) for m in messages if m[0] == "/points"][:1]
    both = bags.write(tmp_path / "both", messages + second)
    assert "--topic: /points, /rear" in refusal("detect", both, "-o", "x.jsonl")
    assert "no topic /side" in refusal("detect", both, "-o", "x.jsonl", "--topic", "/side")
    assert len(detect(both, "--topic", "rear")) == 1
    packets = bags.write(
        tmp_path / "raw", [("/raw", "velodyne_msgs/msg/VelodyneScan", 1, bytes(5))]
    )
    assert "/raw (velodyne_msgs/msg/VelodyneScan). Play it through" in refusal(
        "detect", packets, "-o", "x.jsonl"
    )


def test_the_real_bags_without_clouds(refusal, shared):
    assert "VelodyneScan" in refusal("detect", shared / "bags/packets_only", "-o", "x.jsonl")
    assert "DetectedObjects" in refusal("detect", shared / "bags/autoware_objects", "-o", "x.jsonl")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs", "LFS"),
        (b"SQLite format 3\0" + bytes(99), "database"),
    ],
)
def test_what_is_no_bag_is_refused(refusal, tmp_path, content, words):
    (tmp_path / "bag.db3").write_bytes(content)
    assert words in refusal("detect", "bag.db3", "-o", "x.jsonl")


def test_what_unpacks_beyond_the_limits_is_refused(refusal, probe, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_UNPACKED_BYTES", 1 << 20)
    bomb = zstandard.compress(bytes(1 << 24))
    (tmp_path / "file.db3.zstd").write_bytes(bomb)
    assert "200 times" in refusal("detect", "file.db3.zstd", "-o", "x.jsonl")
    bags.write(tmp_path / "message", [("/points", cdr.CLOUD_TYPE, 1, bomb)])
    assert "unpacks to more" in refusal("detect", "message", "-o", "x.jsonl", "--model", probe)

    path = bags.write_ros1(tmp_path / "chunk.bag", bags.drive(1), "bz2")
    content = path.read_bytes()
    at = content.index(b"size=") + 5
    path.write_bytes(
        content[:at] + struct.pack("<I", storage.MAX_UNPACKED_BYTES + 1) + content[at + 4 :]
    )
    assert "unpacks to more" in refusal("detect", path, "-o", "x.jsonl", "--model", probe)
