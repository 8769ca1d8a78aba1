"""`make demo`: feeds a drive to the live node, scores its answers, and draws tracks and obstacles.

Usage: tools/isolated python tools/demo.py OUT [BAG]
"""

import shlex
import subprocess
import sys
import time
from pathlib import Path

from transfusion_py.messages.families import FAMILIES
from transfusion_py.offline.recordings.results import CLOUD_TOPIC, OBJECTS_TOPIC
from transfusion_py.ros import installed


def show_command(*arguments: str | Path) -> list[str]:
    """Print a `transfusion` command, and return its arguments for subprocess."""
    words = list(map(str, arguments))
    print(f"\n$ transfusion {shlex.join(words)}", flush=True)
    return [sys.executable, "-m", "transfusion_py", *words]


def run(command: list[str]) -> None:
    """Run a command, and exit if it fails. It prints its own error."""
    if status := subprocess.run(command).returncode:
        sys.exit(status)


def detect_live(bag: Path, detections: Path) -> None:
    """Start the node, feed it the bag with `drive`, and stop it."""
    print("\nStarting the node lidar_transfusion.", flush=True)
    remaps = [
        "-r",
        f"~/input/pointcloud:={CLOUD_TOPIC}",
        "-r",
        f"~/output/objects:={OBJECTS_TOPIC}",
    ]
    arguments = ["--ros-args", *remaps, "-p", "input_reliability:=reliable"]
    with subprocess.Popen([sys.executable, "-m", "transfusion_py.cli.node", *arguments]) as node:
        command = show_command("drive", bag, "-o", detections, "--force", "--wait", "600")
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
        run(show_command("simulate", "-o", bag, "--force"))
    if all(map(installed.import_optional, ("rclpy", "tf2_msgs"))) and any(
        map(installed.import_optional, FAMILIES)
    ):
        detect_live(bag, detections)
    else:
        print("\nROS 2 could not be set up here, so the drive is replayed without the node.")
        run(show_command("detect", bag, "-o", detections, "--force"))
    picture, report = out / "tracks.gif", out / "report.html"
    run(show_command("view", bag, "--track", "--duration", "5", "-o", picture))
    if truth.is_file():
        limits = "--max-range", "50", "--min-points", "5"
        run(show_command("evaluate", detections, truth, *limits, "--report", report))
        print(f"\nDetections: {detections}\nReport: {report}")
    else:
        print(f"\nThere is no {truth}, so there are no scores.\nDetections: {detections}")
    print(f"Open this to see the tracks and the obstacles: {picture}")


if __name__ == "__main__":
    main()
