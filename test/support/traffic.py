"""Objects on known paths, seen by a detector with known noise from a sensor on a known path."""

from typing import NamedTuple

import numpy as np

from transfusion_py import Config
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.tracking.tracker import Tracker

SIZES = {Label.CAR: (4.4, 1.9, 1.6), Label.PEDESTRIAN: (0.7, 0.6, 1.7)}


def build_boxes(*rows, label=Label.CAR, score=0.7):
    """Boxes from rows of x, y, vx, vy and, if they stand, a heading."""
    geometry = [
        (x, y, 0.8, *SIZES[label], yaw[0] if yaw else np.arctan2(vy, vx))
        for x, y, vx, vy, *yaw in rows
    ]
    velocities = np.reshape([(*row[2:4], 0) for row in rows], (-1, 3))
    return Boxes.from_arrays(geometry, [label] * len(rows), score, velocities=velocities)


def street(t):
    """Two rows of parked cars, two cars that drive and two people who walk, in the world frame."""
    parked = [(x + y / 7, y, 0, 0, 0) for x in (-21, -14, -8, 3, 9, 17, 30, 36) for y in (-9, 12)]
    cars = build_boxes(*parked, (5 + 10 * t, 3, 10, 0), (40 - 8 * t, 6.5, -8, 0))
    people = (12, -12 - 1.3 * t, 0, -1.3), (20 + 1.5 * t, 15, 1.5, 0)
    return Boxes.concatenate([cars, build_boxes(*people, label=Label.PEDESTRIAN, score=0.4)])


def drive_straight(t):
    return transforms.from_euler(x=9 * t)


def drive_round_a_corner(t):
    """At 6 m/s; after a second it turns in, up to 35 degrees a second."""
    times = np.linspace(0, t, 200)
    yaws = np.cumsum(0.6 * np.clip(times - 1, 0, 1)) * t / 200
    place = 6 * np.exp(1j * yaws).mean() * t
    return transforms.from_euler(place.real, place.imag, yaw=np.degrees(yaws[-1]))


def detect(truth, rng, noise=0.08):
    """The boxes with noise, and without their velocities."""
    geometry = truth.geometry + noise * rng.normal(size=(len(truth), 7)) * (1, 1, 1, 1, 0.5, 1, 0.4)
    return Boxes.from_arrays(geometry, truth.labels, truth.scores)


class Step(NamedTuple):
    truth: Boxes  # in the sensor's frame, with velocities over the ground
    tracked: object

    @property
    def matches(self):
        """The nearest track of each true object."""
        tracks = self.tracked.boxes
        gaps = np.linalg.norm(self.truth.centres[:, None, :2] - tracks.centres[:, :2], axis=2)
        assert gaps.min(axis=1).max() < 1
        return tracks[gaps.argmin(axis=1)]

    @property
    def velocity_errors(self):
        return np.linalg.norm(self.matches.velocities - self.truth.velocities, axis=1)


def follow(world, times, ego=lambda t: np.eye(4), poses=None, seed=0, alter=None, tracker=None):
    """Track a world. `poses` gives what the localisation reports, and `alter` spoils detections."""
    tracker, rng, steps = tracker or Tracker(Config()), np.random.default_rng(seed), []
    for t in times:
        truth = world(t).transformed(np.linalg.inv(ego(t)))
        detections = detect(truth, rng)
        detections = alter(detections, t) if alter else detections
        steps.append(Step(truth, tracker.update(detections, round(t * 1e9), (poses or ego)(t))))
    return steps


def count_ids(steps):
    """How many ids each true object has had."""
    return [len(set(ids)) for ids in np.array([step.matches.ids for step in steps]).T]
