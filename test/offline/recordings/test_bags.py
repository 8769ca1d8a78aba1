import hashlib
import shutil
import sqlite3
import struct

import pytest
import zstandard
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


def small_chunks(path, messages):
    with path.open("wb") as file:
        writer, channels = McapWriter(file, chunk_size=40_000), {}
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
    line = refusal("detect", folder / "bag_1.mcap", "--model", probe, "-o", "x.jsonl")
    assert "No transform links 'lidar' to 'map'" in line


def test_topics_are_picked_or_listed(detect, refusal, tmp_path):
    messages = bags.drive(2)
    second = [("/rear", *m[1:]) for m in messages if m[0] == "/points"][:1]
    both = bags.write(tmp_path / "both", messages + second)
    assert "--topic: /points, /rear" in refusal("detect", both, "-o", "x.jsonl")
    assert "no topic /side" in refusal("detect", both, "-o", "x.jsonl", "--topic", "/side")
    assert len(detect(both, "--topic", "rear")) == 1
    livox = bags.write(
        tmp_path / "livox", [("/livox", "livox_ros_driver2/msg/CustomMsg", 1, b"\0\1\0\0\0")]
    )
    assert "/livox (livox_ros_driver2/msg/CustomMsg). Play it through" in refusal(
        "detect", livox, "-o", "x.jsonl"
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
