import os
import sys

import pytest
from PIL import Image
from support import bags, installs, scenes
from support.clouds import cloud_bytes, flat_street

from transfusion_py.offline.reports.picture import OBSTACLE_COLOUR

DEMO = installs.ROOT / "tools/demo.py"


@pytest.mark.parametrize("hidden", [(), ("rclpy",)], ids=["live", "without ROS"])
def test_a_users_bag_gives_the_boxes_of_detect_and_a_report(bench, cli, detect, tmp_path, hidden):
    cli("simulate", "-o", "my bag", "--frames", 3, "--beams", 32)
    demo = bench.run(sys.executable, DEMO, "out", "my bag", hide=hidden)
    assert demo.popen.wait(300) == 0
    assert ("without the node" in demo.log) == bool(hidden)
    assert "mAP 0." in demo.log
    assert demo.log.endswith(f"out{os.sep}tracks.gif\n")
    assert "<dt>Model</dt><dd>builtin" in (tmp_path / "out/report.html").read_text()
    with Image.open(tmp_path / "out/tracks.gif") as picture:
        counts = {colour: n for n, colour in picture.convert("RGB").getcolors()}
        assert counts[OBSTACLE_COLOUR] > 1000
    recorded = scenes.read(tmp_path / "out/detections.jsonl")
    assert [line["objects"] for line in recorded] == [
        line["objects"] for line in detect("my bag", model="builtin")
    ]


def test_a_bare_lidars_bag_without_truth(bench, cli, tmp_path):
    points = flat_street(1.8)
    messages = [(*m[:3], cloud_bytes(m[2], points, "lidar")) for m in bags.drive(2, poses=False)]
    demo = bench.run(sys.executable, DEMO, "out", bags.write(tmp_path / "bag", messages))
    assert demo.popen.wait(300) == 0
    assert [line["status"] for line in scenes.read(tmp_path / "out/detections.jsonl")] == ["ok"] * 2
    assert "mount 0,0,1.8,0,0,0" in demo.log
    assert (tmp_path / "out/tracks.gif").exists()
