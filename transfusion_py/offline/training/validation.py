"""Scores a network on held-out examples, with the boxes that the detector would give."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import Boxes, Label
from transfusion_py.network.spec import unpack_outputs
from transfusion_py.offline.evaluation.ab_test import ChangeFigures, compare_scorers
from transfusion_py.offline.evaluation.metrics import METRICS
from transfusion_py.offline.evaluation.scoring import Scorer, lies_on_doubtful_box
from transfusion_py.offline.recordings.labels import LabelTable
from transfusion_py.offline.training.examples import Example, ExampleLoader
from transfusion_py.offline.training.network import TrainableNetwork
from transfusion_py.offline.training.recipe import Recipe
from transfusion_py.offline.training.recorded.data import TrainingData
from transfusion_py.offline.training.recorded.recordings import choose_stride
from transfusion_py.offline.training.recorded.store import StoredFrame, group_by_recording
from transfusion_py.offline.training.simulated import SimulatedStreets
from transfusion_py.postprocess.postprocessor import Postprocessor

RANGE_M = 50.0

# How many held-out frames are scored. A short run spends less time on them.
_SCORED_PER_MINUTE, _MIN_SCORED, _MAX_SCORED = 6, 12, 300
_CALIBRATION_FACTOR = 4  # Calibration takes this many times the scenes of a validation.
_SIMULATED_FRAME_S = 0.5  # at most, to simulate and score one frame
_LAST_SCORINGS = 5  # the last validation, two for averaging, the scores' tuning and the table

# The class as which `evaluate` scores each label: a TRAILER is a TRUCK, for example.
_SCORED_CLASSES = np.array([LabelTable()(label.name) or label for label in Label], np.uint8)


class Score(NamedTuple):
    """An average precision (AP), and the number of true objects that it was measured on."""

    ap: float
    objects: int

    @property
    def standard_error(self) -> float:
        """A rough standard error of the AP, computed as for a binomial proportion."""
        return math.sqrt(max(self.ap * (1 - self.ap), 0.0) / max(self.objects, 1))


class Baseline(NamedTuple):
    """The starting model's boxes, and the seconds that those of the test frames took."""

    on_validation: Scorer
    on_test: Scorer
    seconds: float


class HeldOutExamples:
    """The examples that a run does not learn from: recorded ones, or else simulated ones."""

    def __init__(self, recipe: Recipe, data: TrainingData | None, loader: ExampleLoader) -> None:
        self._recipe, self._data, self._loader = recipe, data, loader
        affordable = _SCORED_PER_MINUTE * (recipe.minutes or math.inf)
        self._max_frames = int(min(max(affordable, _MIN_SCORED), _MAX_SCORED))
        scenes = self._max_frames // recipe.examples_per_scene
        self._scenes = min(recipe.validation_scenes, scenes, recipe.rounds)

    def validate(self, network: TrainableNetwork) -> Score:
        """Return the mean AP, weighted by each class's objects, so that no rare class dominates."""
        scorer = self.detect_in_validation(network)
        labels, counts = np.unique(scorer.truth.boxes.labels, return_counts=True)
        by_class = [scorer.ap(label) or 0.0 for label in labels]
        objects = int(counts.sum())
        return Score(float(np.dot(by_class, counts) / max(objects, 1)), objects)

    def detect_in_validation(self, network: TrainableNetwork) -> Scorer:
        """Detect in the examples by which a model is chosen and tuned."""
        if self._data:
            frames = self._thin_out(self._data.split.validation)
            return detect(network, self._data.store.stream(frames), network.config)
        return detect(network, self._simulate("held out", self._scenes), network.config)

    def measure_baseline(self, start: TrainableNetwork) -> Baseline:
        """Detect with the starting model in the recorded frames."""
        began = time.monotonic()
        on_test = self._detect_for_table(start)
        seconds = time.monotonic() - began
        return Baseline(self.detect_in_validation(start), on_test, seconds)

    def compare(self, network: TrainableNetwork, baseline: Baseline) -> ChangeFigures:
        """Compare a network with the starting model, on the test frames."""
        assert self._data
        frames = self._thin_out(self._data.split.test)
        stamps = [frame.stamp_ns for frame in frames]
        lengths = [len(part) for part in group_by_recording(frames)]
        return compare_scorers(self._detect_for_table(network), baseline.on_test, stamps, lengths)

    def simulate_for_calibration(self) -> Iterator[Example]:
        """Yield simulated examples that are neither learnt from nor validated on."""
        return self._simulate("calibration", _CALIBRATION_FACTOR * self._scenes)

    def estimate_last_seconds(self, baseline: Baseline | None, *, calibrates: bool) -> float:
        """Estimate how long the scoring after the last round will take."""
        simulated_s = self._scenes * self._recipe.examples_per_scene * _SIMULATED_FRAME_S
        scoring_s = _LAST_SCORINGS * baseline.seconds if baseline else simulated_s
        return scoring_s + calibrates * _CALIBRATION_FACTOR * simulated_s

    def _detect_for_table(self, network: TrainableNetwork) -> Scorer:
        """Score the test frames as `evaluate --min-points 5` does: only doubt excuses a detection.

        Validation also excuses those on objects with few points, lest it tune real ones away.
        """
        assert self._data
        examples = self._data.store.stream(self._thin_out(self._data.split.test))
        strict = (replace(e, ignored=e.ignored[e.ignored.doubtful]) for e in examples)
        return detect(network, strict, network.config)

    def _thin_out(self, frames: Sequence[StoredFrame]) -> Sequence[StoredFrame]:
        return frames[:: choose_stride(len(frames), self._max_frames)]

    def _simulate(self, purpose: str, scenes: int) -> Iterator[Example]:
        source = SimulatedStreets(self._recipe.examples_per_scene)
        return self._loader.load_examples(source, (f"{purpose} {i}" for i in range(scenes)))


def detect(
    network: TrainableNetwork,
    examples: Iterable[Example],
    config: Config,
    classes: NDArray[np.uint8] = _SCORED_CLASSES,
) -> Scorer:
    """Return the boxes that a detector with `config` finds, beside the truth, ready to be scored.

    Boxes outside the labelled area, beyond `RANGE_M` or on a doubtful label are left out. `classes`
    has the class as which each label is scored.
    """
    postprocess, found, truth = Postprocessor(config), [], []
    for example in examples:
        outputs = network.detect(example)
        boxes = postprocess(*unpack_outputs(outputs)) if outputs else Boxes.empty()
        boxes, true = (replace(b, labels=classes[b.labels]) for b in (boxes, example.truth))
        boxes = boxes[~lies_on_doubtful_box(boxes, example.truth, example.ignored)]
        found.append(_select_scored(boxes, example))
        truth.append(_select_scored(true, example))
    return Scorer.from_frames(found, truth, METRICS["nuscenes"])


def _select_scored(boxes: Boxes, example: Example) -> Boxes:
    return boxes[(boxes.ranges < RANGE_M) & example.labelled(boxes.centres[:, :2])]
