"""Lets a model label a recording. Its boxes are kept, and an interrupted run goes on with them."""

import hashlib
import json
import logging
from dataclasses import dataclass
from pathlib import Path

from transfusion_py.detector import Detector
from transfusion_py.errors import OutputError
from transfusion_py.network.models import resolve_model
from transfusion_py.offline.evaluation.labels import parse_label
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.jsonl import format_frame, read_frames
from transfusion_py.offline.recordings.outputs import Output
from transfusion_py.offline.recordings.run_record import (
    FrameCounter,
    RunRecord,
    input_of,
    read_record,
    writing_record,
)
from transfusion_py.offline.replay.job import Progress, ReplayJob, describe_pipeline, load_pipeline
from transfusion_py.offline.replay.selection import FrameNumbers
from transfusion_py.offline.replay.steps import Replay
from transfusion_py.offline.training.recorded.recordings import (
    InputOptions,
    list_clouds,
    stride_for,
)

log = logging.getLogger(__name__)

_KEY = "model_labelled"  # in the run record's settings: a hash of all that decides the boxes
_FRAME_PER_TRIAL = 1.5  # a whole frame takes this much longer than the network's trial run
_LEAST_FRAME_S = 0.03
_LEAST_FRAMES = 5


@dataclass(frozen=True)
class Teacher:
    """A model, and how much of each recording it may label."""

    model: str
    options: InputOptions
    most_frames: int
    most_seconds: float
    replaces: bool  # the labels of another teacher or input

    def label(self, recording: Path, labels: Path, progress: Progress) -> None:
        """Write JSON Lines with a run record, unless an earlier run has."""
        options = self.options
        model, _ = resolve_model(self.model, options.parameters)
        job = ReplayJob(
            (recording,),
            Output(labels),
            self.model,
            options.parameters,
            options.reading,
            options.selection,
            options.perturb,
            options.seed if options.perturb else 0,
        )
        settings = job.settings(model)
        key = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
        if labels.exists() and read_record(labels).get("settings", {}).get(_KEY) == key:
            log.info("%s was model-labelled earlier, in %s.", recording, labels)
            return
        if labels.exists() and not self.replaces:
            raise OutputError(
                f"{labels} holds the labels of another teacher, input or setting. Train into "
                "another folder, or replace them with --force."
            )
        with open_source([recording], options.reading) as source, writing_record(labels) as write:
            pipeline = load_pipeline(source, self.model, options.parameters)
            clouds, chosen = list_clouds(source, options.selection)
            partial, stride = self._partial_file(labels, key, len(chosen), pipeline.detector)
            numbers = chosen[::stride]
            _fill(partial, numbers, Replay(pipeline, source, options.perturbation), progress)

            tally = FrameCounter()
            for frame in read_frames(partial, parse_label):
                tally.add(frame, {})
            origin = input_of([recording], source.topic, options.reading)
            if pipeline.mount:
                origin["frame_id"] = clouds[0].frame_id
            settings.update({_KEY: key, "stride": stride * options.selection.stride})
            record = RunRecord(input=origin, settings=settings)
            write({**record, **describe_pipeline(pipeline), **tally.results()})
            partial.replace(labels)
        log.info(
            "%s model-labelled %d of %d frames in %s.",
            model.name,
            len(numbers),
            len(chosen),
            labels,
        )

    def _partial_file(
        self, labels: Path, key: str, count: int, detector: Detector
    ) -> tuple[Path, int]:
        """Its name holds the stride, which must not change when a run goes on."""
        prefix = f".partial-{key}-"
        for earlier in labels.parent.glob(f"{prefix}*"):
            return earlier, int(earlier.name.removeprefix(prefix))
        frame_s = max(_FRAME_PER_TRIAL * detector.network.trial_s, _LEAST_FRAME_S)
        affordable = max(self.most_seconds / frame_s, _LEAST_FRAMES)
        stride = stride_for(count, min(self.most_frames, affordable))
        return labels.with_name(f"{prefix}{stride}"), stride


def _fill(partial: Path, numbers: list[int], replay: Replay, progress: Progress) -> None:
    """Add a line for each of these clouds that has none yet."""
    with partial.open("a+b") as file:
        file.seek(0)
        whole = [len(line) for line in file if line.endswith(b"\n")]
        del whole[len(numbers) - 1 :]  # one frame always runs, for the mount that the record holds
        file.truncate(sum(whole))
        done = len(whole)
        for step in replay.run(FrameNumbers(numbers[done:])):
            file.write(format_frame(step.frame).encode())
            file.flush()
            done += 1
            progress(done, len(numbers))
