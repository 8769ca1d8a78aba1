"""One run of `train`, from its starting weights or its checkpoint to a model folder."""

import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.network.hardware import usable_cores
from transfusion_py.network.models import BUILTIN_FOLDER
from transfusion_py.network.published import REMAPPER_FILE, hash_file
from transfusion_py.offline.evaluation.ab_test import Changes, compare_scorers
from transfusion_py.offline.evaluation.scoring import Scorer
from transfusion_py.offline.recordings.guard import OutputGuard
from transfusion_py.offline.training import checkpoint, held_out
from transfusion_py.offline.training.calibration import calibrate, drop_useless_scores
from transfusion_py.offline.training.checkpoint import Checkpoint
from transfusion_py.offline.training.examples import Example, ExampleSource
from transfusion_py.offline.training.export import export
from transfusion_py.offline.training.model.two_stage import TwoStageNetwork
from transfusion_py.offline.training.model_folder import (
    CHECKPOINT_FILE,
    EXAMPLES_FOLDER,
    MODEL_FOLDER,
    weights_file_in,
)
from transfusion_py.offline.training.recipe import FINE_TUNING, MODEL_PARAMETERS, Recipe
from transfusion_py.offline.training.recorded.data import Data
from transfusion_py.offline.training.recorded.recordings import stride_for
from transfusion_py.offline.training.recorded.split import by_recording
from transfusion_py.offline.training.recorded.store import Entry, RecordedExamples
from transfusion_py.offline.training.remapper import write_remapper
from transfusion_py.offline.training.sample_loader import SampleLoader
from transfusion_py.offline.training.simulated import SimulatedStreets
from transfusion_py.offline.training.trainer import Progress, Trainer

# The hashes of the built-in weights of earlier releases. A run that began with them still resumes.
_EARLIER_BUILTINS = ("59a9a1311baf7bae28f5c761e1841c7d85c1032669db174b36884259ae5b4287",)
_STEPS_TO_MATURE = 8000  # about half of the built-in model's
_CALIBRATION_STREETS = 4  # for each held-out one
_SCORED_A_MINUTE, _LEAST_SCORED, _MOST_SCORED = 6, 12, 300  # held-out frames
_SIMULATED_FRAME_S = 0.5  # to make and score one
_EXPORT_S = 8.0
_LAST_SCORINGS = 3  # of the held-out frames: the last check, the working point and the table


@dataclass(frozen=True)
class Request:
    """What the user asks for. None leaves the choice to the recipe, or to the checkpoint."""

    out: Path
    start: Path | None
    data: Data | None
    rounds: int | None
    minutes: float | None
    seed: int | None
    threads: int
    began: float  # by time.monotonic
    config: Config = field(default_factory=lambda: Config(**MODEL_PARAMETERS))  # of the network

    @cached_property
    def start_is_mature(self) -> bool:
        """Such weights are tuned gently, and keep their calibration. Others have much to learn."""
        return checkpoint.count_training_steps(_starting_weights(self)) >= _STEPS_TO_MATURE

    def recipe(self) -> Recipe:
        """That of a new run."""
        recipe = FINE_TUNING if self.data or self.start else Recipe()
        if not self.start_is_mature:
            recipe = replace(recipe, learning_rate=Recipe().learning_rate)
        if self.rounds or self.minutes:
            recipe = replace(recipe, rounds=self.rounds or FINE_TUNING.rounds, minutes=self.minutes)
        return replace(recipe, seed=self.seed or 0)

    def origin(self) -> dict[str, str]:
        """What a checkpoint must share with it."""
        origin = {"data": self.data.survey.key} if self.data else {}
        if self.start:
            origin["starting model"] = hash_file(weights_file_in(self.start))
        return origin


def checkpoint_for(request: Request, guard: OutputGuard, force: bool) -> Checkpoint:
    """The folder's checkpoint if it is of this run. One of another run gives way only to --force."""
    path = request.out / CHECKPOINT_FILE
    if path.exists():
        try:
            return _resumed(Checkpoint.load(path, request.config), request, path)
        except InputError:
            if not force:
                raise
        guard.check(request.out, MODEL_FOLDER)
        (request.out / REMAPPER_FILE).unlink(missing_ok=True)
    return Checkpoint(request.recipe(), _starting_weights(request), request.origin())


def _resumed(stored: Checkpoint, request: Request, path: Path) -> Checkpoint:
    origin, recipe = request.origin(), stored.recipe
    if request.data and request.data.had_key(stored.origin.get("data", "")):
        stored.origin["data"] = origin["data"]
    if request.start == BUILTIN_FOLDER and stored.origin.get("starting model") in _EARLIER_BUILTINS:
        stored.origin["starting model"] = origin["starting model"]
    others = [
        "other data" if name == "data" else f"another {name}"
        for name in {**origin, **stored.origin}
        if origin.get(name) != stored.origin.get(name)
    ]
    if request.rounds not in (None, recipe.rounds):
        others.append(f"rounds {recipe.rounds}")
    if request.seed not in (None, recipe.seed):
        others.append(f"seed {recipe.seed}")
    if others:
        raise InputError(
            f"{path} was trained with {', '.join(others)}. Start again with --force, or train "
            "into another folder."
        )
    if stored.share_done < 1:
        stored.recipe = replace(recipe, minutes=request.minutes or recipe.minutes)
    return stored


def _starting_weights(request: Request) -> checkpoint.Weights:
    if request.start:
        return checkpoint.read_weights(request.start, request.config)
    return checkpoint.initialize_weights(request.config, request.seed or 0)


class Run:
    """Use it in a `with` block: `learn`, and then `finish`."""

    def __init__(self, request: Request, state: Checkpoint) -> None:
        self._request, self._recipe = request, state.recipe
        self.trainer = Trainer(
            request.config, state, request.out / CHECKPOINT_FILE, request.began, request.threads
        )
        self._device = self.trainer.learner.device
        self._supply = SampleLoader(max(usable_cores() - request.threads, 1))
        self._simulated = SimulatedStreets(self._recipe.views_per_street)
        self._most_scored = _MOST_SCORED
        if minutes := self._recipe.minutes:
            self._most_scored = min(
                max(int(_SCORED_A_MINUTE * minutes), _LEAST_SCORED), _MOST_SCORED
            )
        self._before: Scorer | None = None

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self._supply.__exit__()

    def learn(self) -> Iterator[Progress]:
        """Train to the end of the recipe, and leave time for `finish`."""
        source: ExampleSource = self._simulated
        reserve_s = _EXPORT_S
        if data := self._request.data:
            share, per_name = self._recipe.simulated_share, self._recipe.views_per_street
            source = RecordedExamples(data.store, data.split.learnt, per_name, source, share)
            start = time.monotonic()
            first = checkpoint.build_network(
                self._request.config, _starting_weights(self._request)
            ).to(self._device)
            self._before = held_out.detections(first, self._held_out())
            reserve_s += _LAST_SCORINGS * (time.monotonic() - start)
        else:
            reserve_s += self._simulated_frames(1) * _SIMULATED_FRAME_S
        if not self._request.start_is_mature:
            reserve_s += self._simulated_frames(_CALIBRATION_STREETS) * _SIMULATED_FRAME_S
        rounds = self._supply.rounds(
            source, self._request.config, self._recipe, self.trainer.state.rounds_done
        )
        yield from self.trainer.run(rounds, self._score, reserve_s)

    def finish(self) -> Changes | None:
        """Write the best network as a model folder. With data, return what has changed."""
        out, network = self._request.out, self.trainer.best_network().to(self._device)
        if not self._request.start_is_mature:
            calibrate(network, self._streets("calibration", _CALIBRATION_STREETS))
        found = None
        if self._before and self._request.data:
            # A teacher's misses would make right boxes look false, and its classes are remapped.
            if not self._request.data.survey.is_model_labelled:
                now = held_out.detections(network, self._held_out())
                drop_useless_scores(network, now, self._before)
                write_remapper(out, network.config)
            entries = self._scored_entries(self._request.data)
            after = held_out.detections(network, self._held_out())
            lengths = [len(part) for part in by_recording(entries)]
            found = compare_scorers(
                after, self._before, [entry.stamp_ns for entry in entries], lengths
            )
        checkpoint.save_weights(network, out)
        export(network.cpu(), MODEL_PARAMETERS, out)
        shutil.rmtree(out / EXAMPLES_FOLDER, ignore_errors=True)
        return found

    def _score(self, network: TwoStageNetwork) -> held_out.Score:
        return held_out.mean_ap(network, self._held_out())

    def _held_out(self) -> Iterator[Example]:
        if data := self._request.data:
            return data.store.stream(self._scored_entries(data))
        return self._streets("held out", 1)

    def _scored_entries(self, data: Data) -> list[Entry]:
        entries = data.split.held_out
        return entries[:: stride_for(len(entries), self._most_scored)]

    def _street_count(self, times: int) -> int:
        """A short run spends less on its checks."""
        affordable = self._most_scored // self._recipe.views_per_street
        return times * min(self._recipe.held_out_streets, affordable, self._recipe.rounds)

    def _simulated_frames(self, times: int) -> int:
        return self._street_count(times) * self._recipe.views_per_street

    def _streets(self, purpose: str, times: int) -> Iterator[Example]:
        names = (f"{purpose} {i}" for i in range(self._street_count(times)))
        return self._supply.examples(self._simulated, names)
