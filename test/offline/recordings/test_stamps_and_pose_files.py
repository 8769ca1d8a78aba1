"""`--stamps` and `--poses`, with files in the forms that KISS-ICP, evo and KITTI write."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.clouds import scatter
from support.data_sets import moved

from transfusion_py import Detector, Stream, detect_recording
from transfusion_py.errors import InputError
from transfusion_py.geometry.transforms import from_euler
from transfusion_py.offline.recordings.stamps import find_dates_in_names, read_stamps

EPOCH_NS = 1_700_000_000_123_456_000
STAMPS = [EPOCH_NS + i * 50_000_000 for i in range(3)]
POSES = [from_euler(100 + 2 * i, -50, 0, 0, 0, 30 + 4 * i) for i in range(3)]


def as_seconds(stamp):
    return f"{stamp // 10**9}.{stamp % 10**9:09}"


def tum_line(seconds, pose, digits=9):
    numbers = [*pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()]
    return f"{seconds} " + " ".join(f"{number:.{digits}f}" for number in numbers) + "\n"


def write_kitti_poses(path, poses):
    np.savetxt(path, np.array(poses)[:, :3].reshape(-1, 12))
    return path


@pytest.fixture
def clouds(tmp_path):
    """The same standing points, seen from each of the poses."""
    (tmp_path / "clouds").mkdir()
    world = moved(scatter(), POSES[0])
    for stamp, pose in zip(STAMPS, POSES, strict=True):
        np.save(tmp_path / f"clouds/{as_seconds(stamp)}.npy", moved(world, np.linalg.inv(pose)))
    return tmp_path / "clouds"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (lambda s: f"{as_seconds(s)}.pcd", STAMPS),
        (lambda s: f"lidar2_{s}.pcd", STAMPS),
        (lambda s: f"{as_seconds(s).replace('.', '_')}.pcd", STAMPS),
        (lambda s: f"n015-2018-07-24-11-22-45+0800__LIDAR_TOP__{s // 1000}.pcd.bin", STAMPS),
        (lambda s: f"{s // 10**6}.bin", [s // 10**6 * 10**6 for s in STAMPS]),
        (lambda s: f"{s - EPOCH_NS + 10**9}.npy", [s - EPOCH_NS + 10**9 for s in STAMPS]),
        (lambda s: f"{(s - EPOCH_NS) / 1e9}.npy", [s - EPOCH_NS for s in STAMPS]),
    ],
)
def test_names_give_exact_stamps_in_any_unit(name, expected):
    files = [Path(name(stamp)) for stamp in STAMPS]
    assert read_stamps(files, "names") == expected
    assert find_dates_in_names(files) == (expected if expected[0] > 10**18 else None)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["000000.bin", "000001.bin"], "like frame numbers"),
        (["a.pcd"], "holds no number"),
        (["1.5.pcd", "1.50.pcd"], "same stamp"),
        (["2023-11-14_22-13-20.100.pcd", "2023-11-14_22-13-20.200.pcd"], "calendar date"),
        (["20231114221320100.pcd", "20231114221320200.pcd"], "not times between"),
    ],
)
def test_names_that_are_no_stamps_are_refused(names, cause):
    with pytest.raises(InputError, match=cause):
        read_stamps(list(map(Path, names)), "names")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.000000e+00\n1.036384e-01\n", [0, 103_638_400]),
        (
            "# ns\n1700000000000000001\n\n1700000000100000001",
            [17 * 10**17 + 1, 17 * 10**17 + 10**8 + 1],
        ),
        (
            "2023-11-14 22:13:20.000000001\n2023-11-14 22:13:21\n",
            [17 * 10**17 + 1, 17 * 10**17 + 10**9],
        ),
    ],
)
def test_a_list_gives_exact_stamps(tmp_path, text, expected):
    (tmp_path / "times.txt").write_text(text)
    assert read_stamps([Path("a"), Path("b")], str(tmp_path / "times.txt")) == expected


def test_files_follow_their_stamps_and_not_their_natural_order(tmp_path, detect):
    for name in ("10.25", "10.5", "10.125"):
        np.save(tmp_path / f"{name}.npy", scatter())
    lines = detect(".", "--stamps", "names")
    assert [line["file"] for line in lines] == ["10.125.npy", "10.25.npy", "10.5.npy"]
    assert [line["stamp_ns"] for line in detect(".", "--stamps", 0.05)] == [0, 5 * 10**7, 10**8]


def test_every_form_of_poses_places_the_past_sweep_as_the_api_does(clouds, tmp_path, detect, probe):
    detector = Detector.load(probe)
    for file, stamp, pose in zip(sorted(clouds.iterdir()), STAMPS, POSES, strict=True):
        expected = detector(np.load(file), stream=Stream("a", stamp, pose)).boxes
    write_kitti_poses(tmp_path / "kitti.txt", POSES)
    Path("numbered.txt").write_text("".join(map(tum_line, (0.0, 1.0, 2.0), POSES)))
    Path("timed.txt").write_text("# evo\n" + "".join(map(tum_line, map(as_seconds, STAMPS), POSES)))
    Path("ends.txt").write_text("".join(map(tum_line, map(as_seconds, STAMPS[::2]), POSES[::2])))
    for options in (
        ["kitti.txt", "--stamps", "names"],
        ["numbered.txt", "--stamps", 0.05],
        ["timed.txt"],
        ["ends.txt", "--stamps", "names"],
    ):
        last = detect(clouds, "--poses", *options)[-1]
        assert last["points"] == 2 * len(scatter())
        assert last["objects"][0]["x"] == pytest.approx(expected[0].x, abs=1e-3)
    assert detect(clouds)[-1]["objects"][0]["x"] != pytest.approx(expected[0].x, abs=1e-3)
    *_, frame = detect_recording(clouds, detector, stamps=0.05, poses=tmp_path / "kitti.txt")
    assert frame.boxes[0].x == pytest.approx(expected[0].x, abs=1e-3)


def test_rounded_times_still_cover_the_first_and_the_last_cloud(clouds, detect):
    seconds = [f"{stamp / 1e9:.4f}" for stamp in STAMPS]
    Path("tum.txt").write_text("".join(map(tum_line, seconds, POSES, [4] * 3)))
    lines = detect(clouds, "--stamps", "names", "--poses", "tum.txt", "--mount", "0,0,1,0,0,0")
    assert [line["status"] for line in lines] == ["ok"] * 3
    assert lines[-1]["points"] == 2 * lines[0]["points"]
    stored = json.loads(Path("out.jsonl.run.json").read_text())["input"]
    assert (stored["stamps"], stored["poses"]) == ("names", str(Path("tum.txt").absolute()))


def test_tracking_says_what_it_lacks(clouds, cli, probe):
    def track(*options):
        run = cli(
            "detect", clouds, "--track", "--model", probe, "-o", "a.jsonl", "--force", *options
        )
        line = json.loads(Path("a.jsonl").read_text().splitlines()[-1])
        return "0.1 s apart" in run.err, line.get("velocity_relative_to", "ground")

    write_kitti_poses("poses.txt", POSES)
    assert track("--poses", "poses.txt") == (False, "ground")
    for i, file in enumerate(sorted(clouds.iterdir())):
        file.rename(clouds / f"{i}.npy")
    assert track() == (True, "sensor")


def test_a_cameras_poses_are_refused_unless_the_mount_explains_them(clouds, refusal, detect, probe):
    write_kitti_poses("camera.txt", [from_euler(z=1.5 * i) for i in range(3)])
    arguments = clouds, "--poses", "camera.txt"
    assert "poses of a camera" in refusal("detect", *arguments, "--model", probe, "-o", "a.jsonl")
    assert len(detect(*arguments, "--mount", "0,0,1,-90,0,-90")) == 3


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (
            "0.5 0 0 0 0 0 0 1\n0.6 0 0 0 0 0 0 1\n",
            ["--stamps", "0.1"],
            "has 2 poses, but there are 3 clouds",
        ),
        ("0.5 0 0 0 0 0 0 1\n0.6 0 0 0 0 0 0 1\n", ["--stamps", "names"], "on one clock"),
        ("0.5 0 0 0 0 0 0 1\n0.4 0 0 0 0 0 0 1\n", [], "line 2"),
        ("0 0 0 0 0 0 0 0\n", [], "quaternion of length 1"),
        ("1 0 0 0 1 0 0 0 1 5 6 7\n", [], "are a rotation"),
        ("0,0,0,0,0,0,0,1\n", [], "with spaces"),
        ("0 nan 0 0 0 0 0 1\n", [], "line 1"),
        ("", [], "holds no poses"),
        ("0 0 0 0 0 0 0 1\n", ["--stamps", "0"], "not a period"),
        ("0 0 0 0 0 0 0 1\n", ["--stamps", "name"], "not the word names"),
    ],
)
def test_wrong_stamps_and_poses_are_refused(clouds, refusal, probe, text, options, cause):
    Path("poses.txt").write_text(text)
    arguments = clouds, "--poses", "poses.txt", *options, "--model", probe
    assert cause in refusal("detect", *arguments, "-o", "a.jsonl")


@pytest.mark.slow
def test_changed_poses_are_not_mistaken_for_finished_work(clouds, cli, probe):
    arguments = "detect", clouds, "--poses", "poses.txt", "--model", probe, "--jobs", 1, "-o", "out"
    write_kitti_poses("poses.txt", POSES)
    cli(*arguments)
    assert "finished earlier" in cli(*arguments).out
    write_kitti_poses("poses.txt", POSES[::-1])
    assert "finished earlier" not in cli(*arguments).out


@pytest.mark.parametrize("form", ["{}.{}.pcd", "scan_{}_{}.pcd"])
@pytest.mark.parametrize(
    ("first_ns", "period_ns", "count"),
    [(3_456_789, 100_000_321, 25), (0, 50_000_000, 40), (950_000_000, 100_000_000, 2)],
)
def test_nanoseconds_without_padding_keep_their_order(form, first_ns, period_ns, count):
    stamps = [17 * 10**17 + first_ns + i * period_ns for i in range(count)]
    files = [Path(form.format(*divmod(stamp, 10**9))) for stamp in stamps]
    assert read_stamps(files, "names") == find_dates_in_names(files) == stamps


@pytest.mark.parametrize(
    "name",
    [
        lambda stamp: f"{stamp // 10**9}.{stamp % 10**9 // 1000}",
        lambda stamp: as_seconds(stamp).rstrip("0"),
        lambda stamp: str(stamp / 10**9),
    ],
    ids=["microseconds without padding", "without trailing zeros", "a float"],
)
@pytest.mark.parametrize("first_ns", [3_456_000, 100_000_000])
def test_other_fractions_are_not_taken_for_nanoseconds(name, first_ns):
    stamps = [17 * 10**17 + first_ns + i * 100_001_000 for i in range(9)]
    found = read_stamps([Path(f"{name(stamp)}.pcd") for stamp in stamps], "names")
    assert np.abs(np.subtract(found, stamps)).max() < 500


@pytest.mark.parametrize(
    "form", ["{:06}", "100000000{}", "202311140{}", "170000000000{}", "1700000000_000{}"]
)
def test_frame_numbers_are_not_taken_for_unix_times(form):
    assert find_dates_in_names([Path(f"{form.format(i)}.bin") for i in range(5)]) is None


def test_unix_times_in_names_are_the_stamps_unless_others_are_given(clouds, detect):
    def stamps(*options):
        return [line["stamp_ns"] for line in detect(clouds, *options)]

    Path("tum.txt").write_text("".join(map(tum_line, (5.0, 5.25, 5.5), POSES)))
    assert stamps() == STAMPS
    assert stamps("--stamps", 0.1) == [0, 10**8, 2 * 10**8]
    assert stamps("--poses", "tum.txt") == [5 * 10**9, 525 * 10**7, 55 * 10**8]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ((1, 2, 3), [0, 10**8, 2 * 10**8]),
        (("41.0", "42.0", "43.0"), [0, 10**8, 2 * 10**8]),
        ((0, 50, 100), [0, 5 * 10**7, 10**8]),
        (STAMPS, STAMPS),
        ((0, 5, 10), "frame numbers with gaps"),
    ],
)
def test_tum_times_that_are_not_seconds(tmp_path, detect, refusal, times, expected):
    for i in range(3):
        np.save(tmp_path / f"{i}.npy", scatter())
    Path("tum.txt").write_text("".join(map(tum_line, times, POSES)))
    if isinstance(expected, str):
        assert expected in refusal("detect", ".", "--poses", "tum.txt", "-o", "a.jsonl")
    else:
        assert [line["stamp_ns"] for line in detect(".", "--poses", "tum.txt")] == expected


@pytest.mark.parametrize("named", ["", "velodyne_points", "velodyne_points/data"])
def test_a_raw_drive_of_kitti_has_its_stamps(tmp_path, detect, named):
    (folder := tmp_path / "drive/velodyne_points/data").mkdir(parents=True)
    for i in (0, 2):
        (scatter() / [1, 1, 1, 255]).astype("<f4").tofile(folder / f"{i:010}.bin")
    for name in ("timestamps", "timestamps_start", "timestamps_end"):
        dates = (f"2023-11-14 22:13:20.{i * 1035:04}00000\n" for i in range(3))
        (folder.parent / f"{name}.txt").write_text("".join(dates))
    lines = detect(tmp_path / "drive" / named)
    assert [line["stamp_ns"] - 17 * 10**17 for line in lines] == [0, 207_000_000]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_stamps_and_poses_as_windows_saves_them(clouds, detect, encoding):
    texts = {
        "poses.txt": "".join(map(tum_line, map(as_seconds, STAMPS), POSES)),
        "stamps.txt": "".join(f"{stamp}\n" for stamp in STAMPS),
    }
    results = []
    for form, newline in (("utf-8", "\n"), (encoding, "\r\n")):
        for name, text in texts.items():
            Path(name).write_text(f"# Straße\n{text}", form, newline=newline)
        results.append(detect(clouds, "--poses", "poses.txt", "--stamps", "stamps.txt"))
    assert results[0] == results[1]


@pytest.mark.parametrize("option", ["--stamps", "--poses"])
@pytest.mark.parametrize(("line", "count"), [("1\n", 600_000), ("1 ", 17_000_000)])
def test_a_huge_file_is_refused_by_its_size(clouds, refusal, option, line, count):
    Path("huge.txt").write_text(line * count)
    assert "beyond the limits" in refusal("detect", clouds, option, "huge.txt", "-o", "a.jsonl")
