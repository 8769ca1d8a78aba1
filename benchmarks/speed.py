"""`make bench`. Usage: tools/isolated python -m benchmarks.speed [PART]...

The parts are stages, live, replay, scoring, scaling and networks.
BENCH_DATA names a folder with bags/street_av2 and bags/street_pandaset. Without it a simulated
drive is used.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks import live, networks, replay, scaling, scoring, stages
from benchmarks.measure import run_python, start_table


def main() -> None:
    chosen = sys.argv[1:] or ["stages", "live", "replay", "scoring", "scaling", "networks"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run_python("-m", "transfusion_py", "simulate", "-o", folder / "simulated", "--frames", "2")
        recordings = stages.recordings(folder / "simulated")
        street = recordings[0]
        long = replay.long_bag(street, folder / "long", 60)
        start_table()
        if "stages" in chosen:
            for recording in recordings:
                stages.preprocessing(recording)
            stages.growth()
            stages.postprocessing()
        if "live" in chosen:
            live.serializing()
            live.round_trip(long, folder)
        if "replay" in chosen:
            replay.against_the_network(long, folder)
            replay.start_up(street, folder)
            replay.growth(folder)
        if "scoring" in chosen:
            scoring.scoring(folder)
        if "scaling" in chosen:
            scaling.planning(folder)
            scaling.shared_stamps(folder)
            scaling.crowded_frame()
        if "networks" in chosen:
            print("", *networks.full_size(street, folder), sep="\n")


if __name__ == "__main__":
    main()
