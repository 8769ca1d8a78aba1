"""A model's boxes on real and simulated drives, kept so that many trackers can be given the same."""

from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from transfusion_py.detector import Detector
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import NS_PER_S, Transform
from transfusion_py.messages.cdr import TF_TOPIC
from transfusion_py.offline.recordings.bags.reader import Bag
from transfusion_py.offline.recordings.detection_sets import read_detection_set
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.labels import LabelTable
from transfusion_py.offline.recordings.source import ReadOptions
from transfusion_py.offline.replay.job import load_pipeline
from transfusion_py.offline.replay.loop import Replay
from transfusion_py.offline.replay.options import TimeWindow
from transfusion_py.offline.simulation import lidar, training_scenes
from transfusion_py.offline.simulation.recorder import get_truth_path
from transfusion_py.offline.simulation.scan import scan
from transfusion_py.offline.simulation.street import build_random_street
from transfusion_py.pipeline import Pipeline, PipelineResult

# On these sites everything keeps its speed and walks through walls in time, so their drives are short.
_SITES = {
    "street": training_scenes.build_street_site,
    "shopping street": training_scenes.build_shopping_site,
    "open space": training_scenes.build_open_site,
}
KINDS = ("traffic", "street", "pole", "shopping street", "traffic", "open space")
_LONG_FRAMES, _SHORT_FRAMES = 60, 30


class Frame(NamedTuple):
    """What the model found in one cloud, and what is truly there."""

    stamp_ns: int
    pose: Transform | None  # also if the tracker does not get it
    detections: Boxes
    candidates: Boxes  # the detections and the weak boxes
    truth: Boxes


class Drive(NamedTuple):
    """The frames of one drive. Without poses, the model has seen single sweeps."""

    name: str
    frames: Sequence[Frame]
    with_poses: bool

    @property
    def tracker_inputs(self) -> list[tuple[Boxes, int, Transform | None]]:
        """The arguments of `Tracker.update` for each frame."""
        return [
            (f.candidates, f.stamp_ns, f.pose if self.with_poses else None) for f in self.frames
        ]


def _keep(result: PipelineResult, pose: Transform | None, truth: Boxes) -> Frame:
    return Frame(result.stamp_ns, pose, result.boxes, result.candidates or Boxes.empty(), truth)


def has_poses(bag: Path) -> bool:
    """Tell whether a bag has tf."""
    with Bag(bag) as opened:
        return TF_TOPIC in opened.topics


def detect_in_bag(bag: Path, model: str, *, with_poses: bool) -> Drive:
    """Run the model over a bag that has its ground truth beside it."""
    stored = read_detection_set(str(get_truth_path(bag)), LabelTable()).frames
    truth = {frame.stamp_ns: frame.boxes for frame in stored}
    parameters = {"tracking": True} | ({} if with_poses else {"densification_num_past_frames": 0})
    with open_source([bag], ReadOptions()) as source:
        steps = Replay(load_pipeline(source, model, parameters), source).run(TimeWindow())
        results = (step.result for step in steps if step.result and not step.result.skipped)
        frames = [_keep(one, one.world_from_cloud, truth[one.stamp_ns]) for one in results]
    return Drive(bag.name, frames, with_poses)


def detect_in_simulation(detector: Detector, seed: int) -> Drive:
    """Run a detector over a drive whose kind, rig and rate follow from the seed."""
    kind, choice = KINDS[seed % len(KINDS)], Random(f"tracking {seed}")
    if kind in _SITES:
        ((street, rig),) = training_scenes.build_views(_SITES[kind](choice), 1)
    else:
        is_pole = kind == "pole"
        street = build_random_street(choice, moving=True, ego_speed=0 if is_pole else None)
        rig = (lidar.build_random_fixed_rig if is_pole else lidar.build_random_rig)(choice)
    with_poses, period_s = choice.random() < 0.6, choice.choices([0.1, 0.2, 0.05], [8, 1, 1])[0]
    pipeline, rng, frames = Pipeline(detector, tracking=True), np.random.default_rng(seed), []
    for i in range(_SHORT_FRAMES if kind in _SITES else _LONG_FRAMES):
        seen = scan(street, rig, i * period_s, rng)
        pose = seen.world_from_base
        result = pipeline(seen.points, round(i * period_s * NS_PER_S), pose if with_poses else None)
        if not result.skipped:
            frames.append(_keep(result, pose, seen.truth[seen.truth.points > 0]))
    return Drive(f"{kind} {seed}", frames, with_poses)
