"""Runs the speed and memory benchmarks of `make bench`.

Usage: tools/isolated python -m benchmarks.speed [PART]...

BENCH_DATA names a folder with bags/street_av2 and bags/street_pandaset. Without it a simulated
drive is used.
"""

import sys
import tempfile
from pathlib import Path
from time import perf_counter

from benchmarks import doors, live, networks, obstacles, release, replay, scaling, scoring, stages
from benchmarks.measure import run_transfusion, start_table

PARTS = [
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


def run_part(part: str, recordings: list[Path], long_bag: Path, folder: Path) -> list[str]:
    """Print a part's rows, and return the findings that do not fit in a row."""
    street = recordings[0]
    match part:
        case "stages":
            for recording in recordings:
                stages.time_preprocessing(recording)
            stages.time_large_clouds()
            stages.time_postprocessing()
        case "builtin":
            release.time_against_release(street)
        case "live":
            live.time_serialization()
            live.time_round_trip(long_bag, folder)
        case "replay":
            replay.time_against_detector(long_bag, folder)
            replay.time_start(street, folder)
            replay.measure_growth(folder)
        case "scoring":
            scoring.time_scoring(folder)
        case "scaling":
            scaling.time_planning(folder)
            scaling.time_shared_stamps(folder)
            scaling.measure_crowded_frame()
        case "obstacles":
            return obstacles.measure_obstacles(street)
        case "networks":
            return networks.measure_full_size(street, folder)
        case "doors":
            doors.time_calls(street)
            doors.time_commands(folder)
    return []


def main() -> None:
    chosen, findings, durations = sys.argv[1:] or PARTS, [], []
    if not set(chosen) <= set(PARTS):
        sys.exit(f"The parts are {', '.join(PARTS)}.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run_transfusion("simulate", "-o", folder / "simulated", "--frames", 2)
        recordings = stages.list_recordings(folder / "simulated")
        long_bag = replay.write_long_bag(recordings[0], folder / "long", 60)
        start_table()
        for part in sorted(chosen, key=PARTS.index):
            start = perf_counter()
            findings += run_part(part, recordings, long_bag, folder)
            durations.append(f"{part} {perf_counter() - start:.0f} s")
    print("", *findings, f"The parts took: {', '.join(durations)}.", sep="\n")


if __name__ == "__main__":
    main()
