"""One run of `train`: trains from a checkpoint, scores the result and writes the model folder."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from transfusion_py.network.hardware import count_usable_cores
from transfusion_py.network.published import ML_PACKAGE_FILE
from transfusion_py.offline.evaluation.ab_test import ChangeFigures, compare_scorers
from transfusion_py.offline.evaluation.learnt_frames import read_learnt_frames, write_learnt_frames
from transfusion_py.offline.evaluation.scoring import Scorer
from transfusion_py.offline.training import checkpoint, held_out
from transfusion_py.offline.training.averaging import average_unless_worse
from transfusion_py.offline.training.calibration import calibrate, drop_useless_scores
from transfusion_py.offline.training.card import ModelCard
from transfusion_py.offline.training.checkpoint import Checkpoint
from transfusion_py.offline.training.examples import Example, ExampleSource
from transfusion_py.offline.training.export import write_parameters
from transfusion_py.offline.training.model_folder import ModelFolder
from transfusion_py.offline.training.network import TrainableNetwork
from transfusion_py.offline.training.recipe import get_model_parameters
from transfusion_py.offline.training.recorded.data import TrainingData
from transfusion_py.offline.training.recorded.recordings import choose_stride
from transfusion_py.offline.training.recorded.store import (
    RecordedExamples,
    StoredFrame,
    group_by_recording,
)
from transfusion_py.offline.training.recorded.teacher import is_self_labelled
from transfusion_py.offline.training.remapper import write_remapper
from transfusion_py.offline.training.request import TrainingRequest
from transfusion_py.offline.training.sample_loader import SampleLoader
from transfusion_py.offline.training.simulated import SimulatedStreets
from transfusion_py.offline.training.trainer import RoundResult, Trainer

# How many held-out frames are scored. A short run spends less time on them.
_SCORED_PER_MINUTE, _MIN_SCORED, _MAX_SCORED = 6, 12, 300
_CALIBRATION_FACTOR = 4  # calibration takes this many times the streets of a validation

# These estimates decide how much time is reserved for the end of a run.
_SIMULATED_FRAME_S = 0.5  # to simulate and score one frame
_EXPORT_S = 8.0
_LAST_SCORINGS = 5  # the last validation, two for averaging, the scores' tuning and the table


class TrainingRun:
    """One training run. Use it in a `with` block: iterate over `train`, and then call `finish`.

    `began` is the `time.monotonic` value from which the recipe's minutes count.
    """

    def __init__(
        self,
        request: TrainingRequest,
        state: Checkpoint,
        data: TrainingData | None,
        folder: ModelFolder,
        began: float,
    ) -> None:
        self._request, self._recipe, self._data, self._folder = request, state.recipe, data, folder
        self.trainer = Trainer(
            request.config, state, folder.checkpoint_path, began, request.threads
        )
        self._device = self.trainer.learner.device
        self._loader = SampleLoader(max(count_usable_cores() - request.threads, 1))
        self._simulated = SimulatedStreets(self._recipe.views_per_street)
        self._max_scored = _MAX_SCORED
        if minutes := self._recipe.minutes:
            self._max_scored = min(max(int(_SCORED_PER_MINUTE * minutes), _MIN_SCORED), _MAX_SCORED)
        # The starting model's boxes.
        self._before_on_validation: Scorer | None = None
        self._before_on_test: Scorer | None = None

    def __enter__(self) -> "TrainingRun":
        return self

    def __exit__(self, *_: object) -> None:
        self._loader.__exit__()

    def train(self) -> Iterator[RoundResult]:
        """Train to the end of the recipe, yielding after each round. Leaves time for `finish`."""
        request, recipe, reserve_s = self._request, self._recipe, _EXPORT_S
        source: ExampleSource = self._simulated
        simulated_s = (
            self._count_validation_streets() * recipe.views_per_street * _SIMULATED_FRAME_S
        )
        if data := self._data:
            source = RecordedExamples(
                data.store,
                data.split.training,
                recipe.views_per_street,
                source,
                recipe.simulated_share,
            )
            reserve_s += _LAST_SCORINGS * self._score_starting_model(data)
        else:
            reserve_s += simulated_s
        if not request.start_is_mature:
            reserve_s += _CALIBRATION_FACTOR * simulated_s
        rounds = self._loader.rounds(source, recipe, self.trainer.state.rounds_done)
        yield from self.trainer.run(rounds, self._validate, reserve_s)

    def finish(self, start_name: str) -> ModelCard:
        """Tune the best network's scores, score it on the test frames, and write the model."""
        network, data = self.trainer.build_best_network().to(self._device), self._data
        changes = None
        if not self._request.start_is_mature:
            calibrate(network, self._simulate_streets("calibration", _CALIBRATION_FACTOR))
        elif data:
            network = average_unless_worse(network, self._request.starting_weights, self._validate)
        if data and self._before_on_test:
            self._tune_scores(network, data)
            changes = self._compare_with_starting_model(network, data)
        state = self.trainer.state
        card = ModelCard(
            start_name, state.recipe, state.rounds_done, state.seconds_used, data, changes
        )
        with self._folder.replacing_model() as folder:
            self._write_model(network.cpu(), folder)
            card.write(folder)
        return card

    def _write_model(self, network: TrainableNetwork, folder: Path) -> None:
        checkpoint.save_weights(network, folder)
        network.export(folder)
        write_parameters(get_model_parameters(network.config), folder / ML_PACKAGE_FILE)
        # A teacher's classes were remapped by Autoware's rules, so its student keeps those.
        if self._data and not self._data.survey.is_model_labelled:
            write_remapper(folder, network.config)
        start, inputs = self._request.start, self._request.inputs
        learnt = read_learnt_frames(start) if start else []
        if inputs and self._data:
            learnt += inputs.list_learnt_frames(self._data.split)
        if learnt:
            write_learnt_frames(folder, learnt)

    def _score_starting_model(self, data: TrainingData) -> float:
        """Detect in the held-out frames. Return the seconds that the test frames took."""
        request, split = self._request, data.split
        network = checkpoint.build_network(request.config, request.starting_weights).to(
            self._device
        )
        start = time.monotonic()
        if self._is_test_self_labelled(data):
            self._detect(network, data, split.test)  # for its time alone
            return time.monotonic() - start
        self._before_on_test = self._before_on_validation = self._detect(network, data, split.test)
        seconds = time.monotonic() - start
        if split.has_own_validation:
            self._before_on_validation = self._detect(network, data, split.validation)
        return seconds

    def _is_test_self_labelled(self, data: TrainingData) -> bool:
        """Tell whether the starting model made the test labels, which would bias the comparison."""
        request = self._request
        recordings = request.inputs.recordings if request.inputs else []
        labels = {recordings[f.recording].truth for f in data.split.test if f.is_model_labelled}
        return bool(request.start and is_self_labelled(labels, request.start))

    def _tune_scores(self, network: TrainableNetwork, data: TrainingData) -> None:
        # Skip model labels: objects that the teacher missed would make correct boxes look false.
        if self._before_on_validation and data.split.validates_on_ground_truth:
            now = self._detect(network, data, data.split.validation)
            drop_useless_scores(network, now, self._before_on_validation)

    def _compare_with_starting_model(
        self, network: TrainableNetwork, data: TrainingData
    ) -> ChangeFigures:
        assert self._before_on_test, "`train` comes first"
        frames = self._thin_out(data.split.test)
        stamps = [frame.stamp_ns for frame in frames]
        lengths = [len(part) for part in group_by_recording(frames)]
        after = self._detect(network, data, data.split.test)
        return compare_scorers(after, self._before_on_test, stamps, lengths)

    def _validate(self, network: TrainableNetwork) -> held_out.Score:
        if data := self._data:
            examples = data.store.stream(self._thin_out(data.split.validation))
        else:
            examples = self._simulate_streets("held out")
        return held_out.compute_mean_ap(network, examples)

    def _detect(
        self, network: TrainableNetwork, data: TrainingData, frames: Sequence[StoredFrame]
    ) -> Scorer:
        return held_out.detections(network, data.store.stream(self._thin_out(frames)))

    def _thin_out(self, frames: Sequence[StoredFrame]) -> Sequence[StoredFrame]:
        return frames[:: choose_stride(len(frames), self._max_scored)]

    def _count_validation_streets(self) -> int:
        affordable = self._max_scored // self._recipe.views_per_street
        return min(self._recipe.held_out_streets, affordable, self._recipe.rounds)

    def _simulate_streets(self, purpose: str, factor: int = 1) -> Iterator[Example]:
        names = (f"{purpose} {i}" for i in range(factor * self._count_validation_streets()))
        return self._loader.examples(self._simulated, names)
