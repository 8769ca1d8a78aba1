"""Runs the speed and memory benchmarks of `make bench`.

Usage: tools/isolated python -m benchmarks.speed [PART]...

The parts are stages, builtin, live, replay, scoring, scaling, obstacles, networks and doors.
BENCH_DATA names a folder with bags/street_av2 and bags/street_pandaset. Without it a simulated
drive is used.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks import doors, live, networks, obstacles, release, replay, scaling, scoring, stages
from benchmarks.measure import run_python, start_table


def main() -> None:
    chosen = sys.argv[1:] or [
        "stages",
        "builtin",
        "live",
        "replay",
        "scoring",
        "scaling",
        "obstacles",
        "networks",
        "doors",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run_python("-m", "transfusion_py", "simulate", "-o", folder / "simulated", "--frames", "2")
        recordings = stages.list_recordings(folder / "simulated")
        street = recordings[0]
        long = replay.write_long_bag(street, folder / "long", 60)
        start_table()
        if "stages" in chosen:
            for recording in recordings:
                stages.time_preprocessing(recording)
            stages.time_large_clouds()
            stages.time_postprocessing()
        if "builtin" in chosen:
            release.time_against_release(street)
        if "live" in chosen:
            live.time_serialization()
            live.time_round_trip(long, folder)
        if "replay" in chosen:
            replay.time_against_detector(long, folder)
            replay.time_start(street, folder)
            replay.measure_growth(folder)
        if "scoring" in chosen:
            scoring.time_scoring(folder)
        if "scaling" in chosen:
            scaling.time_planning(folder)
            scaling.time_shared_stamps(folder)
            scaling.measure_crowded_frame()
        findings = obstacles.measure_obstacles(street) if "obstacles" in chosen else []
        if "networks" in chosen:
            findings += networks.measure_full_size(street, folder)
        print("", *findings, sep="\n")
        if "doors" in chosen:
            doors.time_calls(street)
            doors.time_commands(folder)


if __name__ == "__main__":
    main()
