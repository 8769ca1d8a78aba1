"""`view -o X.gif`, and the trails that it and Rerun draw."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence
from support import bags, rides

from transfusion_py.geometry.boxes import COLOURS, Boxes, BoxesAtStamp, Label
from transfusion_py.geometry.transforms import from_euler
from transfusion_py.offline.recordings import jsonl
from transfusion_py.offline.reports import picture
from transfusion_py.offline.reports.picture import ANIMATION_SIZE, PICTURE_SIZE
from transfusion_py.offline.reports.scenes import ShownFrame, TrailRecorder

FRAMES = 7
SHOW = "view", "bag", "--detections", "tracks.jsonl", "--reach", 48  # ten pixels a metre


def boxes_in_street(i):
    """A parked car, and a person who runs along the street's y."""
    geometry = [[10, 10, 1, 4, 2, 2, 0], [20, -12 + i, 1, 0.6, 0.6, 2, 0]]
    return Boxes.from_arrays(geometry, [Label.CAR, Label.PEDESTRIAN], 0.9, ids=[3, 41])


def write_ride(tf):
    bags.write(Path("bag"), rides.ride(np.eye(4), tf, FRAMES, "base_link"))
    frames = [
        BoxesAtStamp(
            bags.START_NS + i * bags.PERIOD_NS,
            "base_link",
            boxes_in_street(i).transformed(np.linalg.inv(rides.ride_pose(i))),
        )
        for i in range(FRAMES)
    ]
    Path("tracks.jsonl").write_text("".join(map(jsonl.format_frame, frames)))


def read_animation(path):
    with Image.open(path) as image:
        return [
            (np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(image)
        ]


def has_colour(pixels, place, label):
    """Whether the class's colour, or the dimmer one of an edge, is within 0.2 m of a place."""
    column, row = round(480 + 10 * place[0]), round(300 - 10 * place[1])
    near = pixels[row - 2 : row + 3, column - 2 : column + 3].reshape(-1, 3).astype(float)
    hues = near / np.linalg.norm(near, axis=1, keepdims=True)
    return (hues @ COLOURS[label]).max() > 0.995 * np.linalg.norm(COLOURS[label])


@pytest.mark.parametrize("tf", ["base", "none"])
def test_trails_stay_on_the_ground_if_there_are_poses(tf, cli):
    write_ride(tf)
    cli(*SHOW, "-o", "a.gif")
    frames = read_animation("a.gif")
    assert [duration for _, duration in frames] == [100] * FRAMES
    last = frames[-1][0]
    on_ground, as_seen = (
        boxes_in_street(1).transformed(np.linalg.inv(rides.ride_pose(i))).centres
        for i in (FRAMES - 1, 1)
    )
    assert has_colour(last, on_ground[1], "PEDESTRIAN") == (tf == "base")
    assert has_colour(last, as_seen[1], "PEDESTRIAN") == (tf == "none")
    assert has_colour(last, as_seen[0], "CAR") == (tf == "none")


def test_an_animation_follows_the_window_and_replaces_only_its_own_kind(cli, refusal, monkeypatch):
    write_ride("base")
    cli(*SHOW, "-o", "a.gif", "--start", 0.15, "--stride", 2)
    assert [duration for _, duration in read_animation("a.gif")] == [200] * 3
    monkeypatch.setattr(picture, "MAX_ANIMATION_FRAMES", 1)
    assert "ends after 1 frames" in cli(*SHOW, "-o", "a.gif").err
    assert len(read_animation("a.gif")) == 1
    for name, size in (("own.gif", ANIMATION_SIZE), ("own.png", PICTURE_SIZE)):
        Image.new("P", size).save(name)
        assert "other things" in refusal(*SHOW, "-o", name)


def test_rerun_gets_ids_and_trails(cli):
    pytest.importorskip("rerun")
    write_ride("base")
    for _ in range(2):  # its own file is replaced
        cli(*SHOW, "--save", "a.rrd")
    content = Path("a.rrd").read_bytes()
    assert all(text in content for text in (b"/trails/tracks.jsonl", b"LineStrips3D", b"#41"))


def test_a_trail_is_short_and_ends_where_time_or_the_scene_starts_again():
    recorder, far_away = TrailRecorder(), from_euler(1e5, 1e5, 0, 0, 0, 30)

    def add(i, sequence="a"):
        scene = ShownFrame(
            i * 10**8, np.zeros((0, 3)), {"a": boxes_in_street(i)}, far_away, sequence
        )
        return recorder.add_scene(scene)["a", 41]

    *_, trail = (add(i) for i in range(40))
    assert trail == pytest.approx(np.array([(20, -12 + i, 0) for i in range(19, 40)]), abs=1e-6)
    assert [len(add(5)), len(add(6)), len(add(7, "b"))] == [1, 2, 1]


def test_the_viewer_starts_with_its_analytics_off(private_network, cli, probe, monkeypatch):
    rerun, seen = pytest.importorskip("rerun"), []

    def ask_the_viewer(_):
        command = sys.executable, "-m", "rerun", "analytics", "config"
        seen.append(json.loads(subprocess.check_output(command))["analytics_enabled"])

    monkeypatch.setattr(rerun.RecordingStream, "spawn", ask_the_viewer)
    for name in ("DISPLAY", "CI", "XDG_CONFIG_HOME"):  # so that they are restored afterwards
        monkeypatch.setenv(name, "")
    cli("view", bags.write(Path("bag"), bags.drive(1)), "--model", probe)
    assert seen == [False]
