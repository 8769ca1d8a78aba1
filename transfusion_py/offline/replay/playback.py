"""Plays a recording to running nodes and records their answers. Each cloud waits for the last."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from time import monotonic

from transfusion_py.errors import ConfigError, SetupError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.geometry.transforms import NS_PER_S
from transfusion_py.messages.families import decode_objects
from transfusion_py.offline.outputs import OutputGuard
from transfusion_py.offline.recordings.bag_source import BagSource
from transfusion_py.offline.recordings.bags.writer import writing_bag
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.labels import parse_label
from transfusion_py.offline.recordings.results import Output, open_output
from transfusion_py.offline.recordings.run_record import (
    FrameCounter,
    RunRecord,
    describe_input,
    writing_record,
)
from transfusion_py.offline.recordings.source import CloudSource, RecordedCloud
from transfusion_py.offline.replay.driver import Answer, Driver, open_driver
from transfusion_py.offline.replay.job import Progress
from transfusion_py.offline.replay.options import InputOptions

_MAX_PAUSE_S = 2.0

_Recorder = Callable[[BoxesAtStamp, RecordedCloud, Answer | None], None]


@dataclass(frozen=True)
class DriveOptions:
    """The options of `transfusion drive`: the recording, the nodes' topics, and where to record.

    Attributes:
        outputs: Empty, or one for each output topic, or one bag for all of them.
        timeout_s: How long to wait for each answer.
        wait_s: How long to wait for the nodes to appear.
        resends: How many times to resend an unanswered cloud.
        rate: The maximum playback speed, where 1 is that of the recording. None sets no limit.
    """

    inputs: Sequence[Path]
    options: InputOptions
    input_topics: Sequence[str]
    output_topics: Sequence[str]
    outputs: Sequence[Output]
    timeout_s: float
    wait_s: float
    resends: int
    rate: float | None


def drive(plan: DriveOptions, guard: OutputGuard, progress: Progress) -> dict[str, RunRecord]:
    """Play the recording to the nodes. Return the counts and timings for each output topic."""
    counters = {f"/{topic.lstrip('/')}": FrameCounter() for topic in plan.output_topics}
    outputs = [guard.check_results(output) for output in plan.outputs]
    targets = _assign_outputs(outputs, list(counters))
    with (
        open_source(plan.inputs, plan.options.reading) as source,
        open_driver(plan.input_topics, source.topics[1:]) as driver,
        ExitStack() as files,
    ):
        buffers = [source.poses]
        if source.is_pose_topic_given and source.topic_poses:  # the node takes poses from tf alone
            buffers.append(source.topic_poses)
        driver.connect(
            list(counters), plan.wait_s, lambda t, name, ms: counters[t].add_timings({name: ms})
        )
        parameters = {topic: driver.fetch_parameters(topic) for topic in counters}
        if isinstance(source, BagSource):  # a frame is what the nodes take for one
            source.splits_and_joins = all(
                own.get("auto_setup") and own.get("sampling_mode") == "clean"
                for own in parameters.values()
            )
        sent: list[RecordedCloud] = []
        records = {out: files.enter_context(writing_record(out.path)) for out in outputs}
        recorders = _open_recorders(targets, driver, source, files)
        last: tuple[float, int] | None = None
        chosen = (cloud for cloud, keep in plan.options.selection.select(source.clouds()) if keep)
        for done, cloud in enumerate(chosen, 1):
            if plan.rate and last:
                period = min((cloud.stamp_ns - last[1]) / NS_PER_S, _MAX_PAUSE_S) / plan.rate
                driver.idle(last[0] + period - monotonic())
            last = monotonic(), cloud.stamp_ns
            moment = cloud.stamp_ns, cloud.recorded_ns
            driver.send_poses([pose for tf in buffers for pose in tf.list_poses_around(*moment)])
            clouds = sorted(
                cloud.merged.clouds if cloud.merged else [cloud], key=attrgetter("recorded_ns")
            )
            new, sent = [one for one in clouds if not any(one is old for old in sent)], clouds
            answers = driver.ask(new, plan.timeout_s, plan.resends)
            for topic, counter in counters.items():
                frame = BoxesAtStamp(
                    cloud.stamp_ns, cloud.frame_id, Boxes.empty(), "no_answer", file=cloud.file
                )
                if answer := answers.get(topic):
                    frame = replace(
                        decode_objects(answer.data, driver.types[topic], parse_label),
                        file=cloud.file,
                    )
                counter.add(frame, {"round_trip_ms": answer.round_trip_ms} if answer else {})
                if topic in recorders:
                    recorders[topic](frame, cloud, answer)
            progress(done, plan.options.count_frames(source))
        driver.idle(0.2)  # the last debug times follow the last objects
        results = {topic: counter.results() for topic, counter in counters.items()}
        if all(sum(result["skipped"].values()) == result["frames"] for result in results.values()):
            raise SetupError("No cloud was answered. Read the node's log, or raise --timeout.")
        for output, write_record in records.items():
            own = {
                topic: RunRecord(**results[topic], parameters=parameters[topic])
                for topic in results
                if targets[topic] == output
            }
            content = next(iter(own.values())) if len(own) == 1 else RunRecord(by_topic=own)
            origin = describe_input(plan.inputs, source.topic, plan.options.reading)
            write_record({"input": origin, "output_topics": list(own), **content})
    return results


def _assign_outputs(outputs: list[Output], topics: list[str]) -> dict[str, Output]:
    if len(outputs) == 1 and not outputs[0].is_jsonl:
        return dict.fromkeys(topics, outputs[0])
    if outputs and not len(topics) == len(outputs) == len({output.path for output in outputs}):
        raise ConfigError(
            f"There are {len(topics)} output topics. Give each an -o of its own, or one bag for all."
        )
    return dict(zip(topics, outputs, strict=False))


def _open_recorders(
    targets: dict[str, Output], driver: Driver, source: CloudSource, files: ExitStack
) -> dict[str, _Recorder]:
    """Open a recorder for each output topic. A bag gets each node's bytes under that node's topic."""
    bags = {
        output: files.enter_context(writing_bag(output.path, output.storage))
        for output in set(targets.values())
        if not output.is_jsonl
    }

    def open_recorder(topic: str, output: Output) -> _Recorder:
        if output.is_jsonl:
            write = files.enter_context(open_output(output, source))
            return lambda frame, cloud, _: write(frame, cloud)
        bags[output].declare(topic, driver.types[topic])

        def write_to_bag(frame: BoxesAtStamp, cloud: RecordedCloud, answer: Answer | None) -> None:
            if answer:
                bags[output].write(topic, driver.types[topic], cloud.stamp_ns, answer.data)

        return write_to_bag

    return {topic: open_recorder(topic, output) for topic, output in targets.items()}
