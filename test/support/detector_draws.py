"""A simulated detector on a simulated drive, without points, to try verdicts many times over."""

import numpy as np

from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.offline.evaluation.ab_test import compare_scorers
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.evaluation.scoring import PooledBoxes, Scorer

PER_100_M = {Label.CAR: 22, Label.TRUCK: 2, Label.BUS: 1, Label.BICYCLE: 4, Label.PEDESTRIAN: 10}


class Drive:
    """Road users and decoys beside a road, seen for 50 m either way from a vehicle at 8 m/s and 10 Hz."""

    def __init__(self, rng, frames, has_ids=True):
        self.rng, self.count = rng, frames
        length = 0.8 * frames + 100
        labels = np.repeat(
            list(PER_100_M), rng.poisson(1.4 * length / 100 * np.array([*PER_100_M.values()]))
        )
        places = rng.uniform((-50, -30), (length - 50, 30), (len(labels), 2))
        is_real = rng.random(len(labels)) < 1 / 1.4
        self.things, self.frames = np.nonzero(abs(places[:, :1] - 0.8 * np.arange(frames)) < 50)
        self.geometry = np.tile([0, 0, 0.8, 4.0, 1.8, 1.6, 0], (len(self.things), 1))
        self.geometry[:, :2] = places[self.things] - np.outer(0.8 * self.frames, (1, 0))
        self.labels, real = labels[self.things], is_real[self.things]
        self.is_real = real
        # How plain each thing is to the detector, which is the same in every draw.
        self.clarity = (
            rng.normal(np.where(is_real, 2.2, -0.3))[self.things] - abs(self.geometry[:, 0]) / 40
        )
        ids = self.things[real] if has_ids else -1
        self.truth = PooledBoxes(
            Boxes.from_arrays(self.geometry[real], self.labels[real], ids=ids), self.frames[real]
        )

    def noise(self, lasting_frames):
        """Noise that stays with a thing for so many frames."""
        phases = self.rng.integers(lasting_frames, size=self.things.max() + 1)[self.things]
        _, spells = np.unique(
            self.things * 10**6 + (self.frames + phases) // lasting_frames, return_inverse=True
        )
        return self.rng.normal(size=spells.max() + 1)[spells]

    def detect(self, lasting_frames=1, lost=False):
        """One random draw of the detector, without the boxes that `lost` marks."""
        logits, geometry = self.clarity + 0.7 * self.noise(lasting_frames), self.geometry.copy()
        geometry[:, :2] += 0.25 * np.column_stack([self.noise(lasting_frames) for _ in "xy"])
        boxes = Boxes.from_arrays(geometry, self.labels, 1 / (1 + np.exp(1 - logits)))
        order = np.argsort(-logits)
        kept = order[((logits > 0) & ~np.asarray(lost))[order]]
        return Scorer(PooledBoxes(boxes, self.frames).part(kept), self.truth, METRICS["autoware"])

    def lose_cars(self, share, whole_objects):
        """Marks a share of the cars' boxes: here and there, or all those of some cars."""
        cars = (self.labels == Label.CAR) & self.is_real
        if not whole_objects:
            return cars & (self.rng.random(len(cars)) < share)
        return np.isin(
            self.things, self.rng.permutation(np.unique(self.things[cars]))[:: round(1 / share)]
        )

    def judge(self, ours, other):
        return compare_scorers(ours, other, np.arange(self.count) * 10**8, [self.count])
