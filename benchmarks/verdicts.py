"""How often `--against` is wrong, on simulated detections. Run `python -m benchmarks.verdicts`.

Each trial is a new drive. In half of the trials the ground truth has ids.
"""

import numpy as np
from support.detector_draws import Drive

from transfusion_py.offline.evaluation.ab_test import BETTER, TRADE, WORSE

TRIALS_BY_FRAMES = {20: 300, 50: 200, 200: 200, 600: 100, 2000: 100}
LOSS_FRAMES, LOSS_TRIALS = 200, 60
LASTING_FRAMES = (1, 10)  # for how long the detector's noise stays with an object


def count_false_verdicts(frames: int, trials: int, lasting: int) -> int:
    """Count the trials in which two draws of one detector are called better, worse or a trade."""
    count = 0
    for seed in range(trials):
        drive = Drive(np.random.default_rng([seed, frames, lasting]), frames, has_ids=seed % 2)
        verdict = drive.judge(drive.detect(lasting), drive.detect(lasting))["verdict"]
        count += verdict in (BETTER, WORSE, TRADE)
    return count


def count_found_losses(whole_objects: bool, lasting: int) -> int:
    """Count the trials in which a draw that also loses a tenth of the cars is called worse."""
    count = 0
    for seed in range(LOSS_TRIALS):
        drive = Drive(np.random.default_rng([seed, 7]), LOSS_FRAMES, has_ids=seed % 2)
        damaged = drive.detect(lasting, drive.lose_cars(0.1, whole_objects))
        count += drive.judge(damaged, drive.detect(lasting))["verdict"] == WORSE
    return count


def main() -> None:
    """Print the table of docs/evaluation.md."""
    print("| Case | Noise is new in each frame | Noise lasts a second |\n|---|---|---|")
    for frames, trials in TRIALS_BY_FRAMES.items():
        cells = [f"{count_false_verdicts(frames, trials, n)} of {trials}" for n in LASTING_FRAMES]
        print(f"| False verdicts on {frames} frames | {' | '.join(cells)} |", flush=True)
    for whole_objects, lost in ((False, "the cars' boxes"), (True, "the cars")):
        cells = [f"{count_found_losses(whole_objects, n)} of {LOSS_TRIALS}" for n in LASTING_FRAMES]
        print(f"| Losing a tenth of {lost} is worse | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
