"""A file's columns are read as they are meant, or refused with the option that cures it."""

import shlex
import subprocess
import sys

import numpy as np
import pytest
from support.clouds import scatter

from transfusion_py.config.parameters import MAX_POINTS

POINTS = np.random.default_rng(0).permutation(scatter(count=6000))
REFLECTANCE = POINTS / np.float32([1, 1, 1, 255])
RINGS = np.float32(np.arange(len(POINTS)) % 32)


def cure_in(line, option):
    words = shlex.split(line.rstrip(".").replace("'", ""))
    return option, words[len(words) - words[::-1].index(option)]


@pytest.mark.parametrize(
    ("name", "table", "option", "width"),
    [
        ("six.bin", np.column_stack([REFLECTANCE, RINGS, RINGS * 1e-3]), "--columns", 4),
        ("five.bin", np.column_stack([REFLECTANCE, RINGS]), "--columns", 4),
        ("three.bin", POINTS[:, :3], "--columns", 3),
        ("four.pcd.bin", POINTS, "--columns", 4),
        ("bytes.bin", POINTS, "-p", 4),
        ("ring.npy", np.column_stack([POINTS, RINGS]), "--columns", 4),
        ("six.npy", np.column_stack([POINTS, RINGS, RINGS]), "--columns", 4),
    ],
)
def test_an_implausible_reading_is_refused_and_the_cure_works(
    cli, detect, refusal, probe, tmp_path, name, table, option, width
):
    np.save(tmp_path / "right.npy", POINTS[:, :width])
    if name.endswith(".npy"):
        np.save(tmp_path / name, table)
    else:
        np.ascontiguousarray(table, "<f4").tofile(tmp_path / name)
    cure = cure_in(
        refusal("detect", name, "--model", probe, "-o", "x.jsonl", "-p", "auto_setup:=false"),
        option,
    )
    (cured,), (right,) = detect(name, *cure), detect("right.npy")
    assert cured["points"] == len(POINTS)
    assert cured["objects"] == [pytest.approx(right["objects"][0], abs=0.02)]
    if option == "-p":  # auto_setup finds that scale itself
        assert detect(name) == [cured]
    else:  # these points have no ground, so doctor warns and gives no whole command
        assert f"{shlex.join(cure)}." in cli("doctor", name, "--model", probe).out


def test_columns_may_come_in_any_order(detect, refusal, tmp_path):
    np.save(tmp_path / "right.npy", POINTS)
    np.save(tmp_path / "odd.npy", np.column_stack([RINGS, POINTS[:, ::-1]]))
    (odd,) = detect("odd.npy", "--columns", "_,intensity,z,y,x")
    assert odd["objects"] == detect("right.npy")[0]["objects"]
    assert "Name each column once" in refusal(
        "detect", "odd.npy", "--columns", "x,y", "-o", "x.jsonl"
    )
    assert "has 5 columns" in refusal("detect", "odd.npy", "--columns", "x,y,z", "-o", "x.jsonl")


def test_a_cloud_in_a_map_frame_is_named(cli, refusal, probe, tmp_path):
    np.save(tmp_path / "far.npy", POINTS + np.float32([81_000, 49_700, 0, 0]))
    assert "95 km from the origin" in refusal(
        "detect", "far.npy", "--model", probe, "-o", "x.jsonl"
    )
    examined = cli("doctor", "far.npy", "--model", probe, check=False)
    assert (examined.status, "95 km from the origin" in examined.out) == (1, True)


@pytest.mark.slow
def test_merging_folders_is_said(cli, probe, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "0.npy", POINTS)
    assert "--jobs 1" in cli("detect", "a", "b", "--model", probe, "-o", "x.jsonl").err
    cli("detect", "a", "b", "--model", probe, "-o", "each", "--jobs", 1)
    assert sorted(file.name for file in tmp_path.glob("each/*.jsonl")) == ["a.jsonl", "b.jsonl"]


READ_UNDER_A_CAP = """
import resource, sys
from pathlib import Path
from transfusion_py.errors import CloudError
from transfusion_py.offline.recordings.cloud_files import read_cloud_file
resource.setrlimit(resource.RLIMIT_DATA, (500 << 20, 500 << 20))
for name in sys.argv[1:]:
    try:
        read_cloud_file(Path(name))
    except CloudError as error:
        print(error)
"""


def test_too_many_points_are_refused_before_they_are_read(tmp_path):
    """The files are sparse, and take no room."""
    files = []
    for count in (MAX_POINTS + 1, 330_000_000):
        files += [tmp_path / f"{count}{suffix}" for suffix in (".npy", ".bin", ".pcd")]
        np.lib.format.open_memmap(files[-3], "w+", np.float32, (count, 3))
        header = f"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nWIDTH {count}\nHEIGHT 1\nDATA binary\n"
        for file, start, width in ((files[-2], "", 16), (files[-1], header, 12)):
            with file.open("w") as opened:
                opened.write(start)
                opened.truncate(len(start) + width * count)
    command = [sys.executable, "-c", READ_UNDER_A_CAP, *files]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert ["and the limit is" in line for line in lines] == [True] * 6, lines
