"""`make demo`: feeds a drive to the live node, records its answers and scores them.

Usage: tools/isolated python tools/demo.py OUT [BAG]
"""

import shlex
import subprocess
import sys
import time
from pathlib import Path

from transfusion_py.io.definitions import FAMILIES
from transfusion_py.io.outputs import CLOUD_TOPIC, OBJECTS_TOPIC
from transfusion_py.ros import installed


def transfusion(*arguments: str | Path) -> list[str]:
    """Show a command, and return it ready to run."""
    words = list(map(str, arguments))
    print(f"\n$ transfusion {shlex.join(words)}", flush=True)
    return [sys.executable, "-m", "transfusion_py", *words]


def run(command: list[str]) -> None:
    """Run a command. It has said what is wrong by the time that it fails."""
    if status := subprocess.run(command).returncode:
        sys.exit(status)


def has_poses(bag: Path) -> bool:
    """Whether the input has tf. Without any, each cloud is used alone."""
    from transfusion_py.errors import TransfusionError
    from transfusion_py.io.inputs import open_source

    try:
        with open_source([bag]) as source:
            return any(not sample.static for sample in source.poses.samples_around(0))
    except TransfusionError as error:
        sys.exit(f"Error: {error}")


def detect_live(bag: Path, detections: Path, parameters: list[str]) -> None:
    """Start the node, drive it, and stop it."""
    print("\nStarting the node lidar_transfusion.", flush=True)
    remaps = [
        "-r",
        f"~/input/pointcloud:={CLOUD_TOPIC}",
        "-r",
        f"~/output/objects:={OBJECTS_TOPIC}",
    ]
    arguments = ["--ros-args", *remaps, "-p", "input_reliability:=reliable", *parameters]
    with subprocess.Popen([sys.executable, "-m", "transfusion_py.cli.node", *arguments]) as node:
        command = transfusion("drive", bag, "-o", detections, "--force", "--wait", "600")
        with subprocess.Popen(command) as driver:
            try:
                while driver.poll() is None and node.poll() is None:
                    time.sleep(0.1)
            finally:
                node.terminate()
                driver.terminate()
    if driver.returncode:
        sys.exit(driver.returncode)


def main() -> None:
    out = Path(sys.argv[1])
    bag = Path(sys.argv[2]) if sys.argv[2:] else out / "drive"
    detections, truth = out / "detections.jsonl", Path(f"{bag}.truth.jsonl")
    if not sys.argv[2:]:
        run(transfusion("simulate", "-o", bag, "--force"))
    parameters = [] if has_poses(bag) else ["-p", "densification_num_past_frames:=0"]
    if all(map(installed.optional, ("rclpy", "tf2_msgs"))) and any(
        map(installed.optional, FAMILIES)
    ):
        detect_live(bag, detections, parameters)
    else:
        print("\nROS 2 could not be set up here, so the drive is replayed without the node.")
        run(transfusion("detect", bag, "-o", detections, "--force", *parameters))
    if truth.is_file():
        report = out / "report.html"
        limits = "--max-range", "50", "--min-points", "5"
        run(transfusion("evaluate", detections, truth, *limits, "--report", report))
    else:
        print(f"\nThere is no {truth}, so there are no scores.")
        report = out / "report.png"
        run(transfusion("view", bag, "--detections", detections, "-o", report))
    print(f"\nDetections: {detections}\nReport: {report}")


if __name__ == "__main__":
    main()
