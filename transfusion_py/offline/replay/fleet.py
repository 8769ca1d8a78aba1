"""Plans a job for each of many inputs, and runs the unfinished ones on processes or on Ray."""

import logging
import multiprocessing
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from transfusion_py.errors import (
    InputError,
    SetupError,
    TransfusionError,
    advising_for,
    summarize_error,
)
from transfusion_py.network.hardware import count_usable_cores
from transfusion_py.network.models import resolve_model
from transfusion_py.offline.outputs import OutputGuard
from transfusion_py.offline.recordings.bags.reader import Bag, get_bag_name
from transfusion_py.offline.recordings.results import OBJECTS_TOPIC, Output
from transfusion_py.offline.recordings.run_record import (
    RunRecord,
    get_recorded_input,
    is_unchanged,
    read_record,
)
from transfusion_py.offline.replay.job import ReplayJob

RETRIES = 2  # how many times a job is run again after its worker has died
_DIED = f"Its worker died {RETRIES + 1} times. Is there enough memory for this many jobs?"


class JobOutcome(NamedTuple):
    """The result of one job: its run record, or an error."""

    job: ReplayJob
    record: RunRecord | None = None
    error: str | None = None
    messages: tuple[tuple[int, str], ...] = ()  # what its worker logged, and at which level
    was_finished: bool = False  # True if an earlier run had already finished the job


def plan_jobs(
    template: ReplayJob, as_bags: bool, guard: OutputGuard, force: bool
) -> tuple[list[ReplayJob], list[JobOutcome]]:
    """Give each of the template's inputs a job that writes into the template's output, a folder.

    Return the jobs to run, and the outcomes of those that are finished already or are refused.
    """
    model, _ = resolve_model(template.model, template.options.parameters)
    parameters = dict(template.options.parameters)
    if "onnx_path" in parameters:
        parameters["onnx_path"] = str(model.onnx_path)
    name = "builtin" if model.is_builtin else str(model.onnx_path)
    options = replace(template.options, parameters=parameters)
    inputs = list(dict.fromkeys(Path(os.path.abspath(path)) for path in template.inputs))
    todo, settled = [], []
    guard.lock_folder(template.output.path)
    for path, label in zip(inputs, choose_distinct_names(inputs), strict=True):
        target = template.output.path.absolute() / (label if as_bags else f"{label}.jsonl")
        output = replace(template.output, path=target)
        job = replace(template, inputs=(path,), output=output, model=name, options=options)
        record = read_record(target) if target.exists() and not force else {}
        try:
            is_own = get_recorded_input(record)[0] == [path] and job.has_settings_of(record, model)
            if is_own and job.has_input_of(record) and _is_whole(output, record):
                settled.append(JobOutcome(job, record, was_finished=True))
            else:
                todo.append(replace(job, output=guard.check_results(output, redo=is_own)))
        except TransfusionError as error:
            settled.append(JobOutcome(job, error=str(error)))
    return todo, settled


def _is_whole(output: Output, record: RunRecord) -> bool:
    """Check an output by its hash. 0.1 stored none for a bag, so its messages are counted."""
    if output.is_jsonl or "output_sha256" in record:
        return is_unchanged(output.path)
    with suppress(InputError, KeyError), Bag(output.path) as bag:
        return bag.topics[OBJECTS_TOPIC].messages == record["frames"] - len(
            record["skipped_frames"]
        )
    return False


def choose_distinct_names(inputs: Sequence[Path]) -> list[str]:
    """Return each input's name. Equal names are prefixed with parent folders until they differ."""
    names = [get_bag_name(path) for path in inputs]
    for depth in range(1, max(len(path.parts) for path in inputs)):
        counts = Counter(names)
        names = [
            "_".join(path.parts[1:][-depth:]) if counts[name] > 1 else name
            for path, name in zip(inputs, names, strict=True)
        ]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Several inputs would be written to {twice[0]}. Rename one.")
    return names


class _LogCollector(logging.Handler):
    """Keeps a worker's log messages, for the parent process to print."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.messages: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append((record.levelno, record.getMessage()))


def asks_for_gpu(job: ReplayJob) -> bool:
    """Tell whether the user has named the GPU. Otherwise workers that run at once leave it alone."""
    names = {
        job.options.parameters.get(name) for name in ("execution_provider", "preprocess_device")
    }
    return not names.isdisjoint(("cuda", "tensorrt"))


def run_in_worker(job: ReplayJob, is_one_of_many: bool = False) -> JobOutcome:
    """Run one job. Any error is returned in the outcome, so that the other jobs go on."""
    if is_one_of_many and not asks_for_gpu(job):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    logger, collector = logging.getLogger("transfusion_py"), _LogCollector()
    logger.setLevel(logging.INFO)
    logger.addHandler(collector)
    try:
        with advising_for("command"):
            outcome = JobOutcome(job, job.run())
    except Exception as error:
        known = isinstance(error, TransfusionError)
        outcome = JobOutcome(job, error=str(error) if known else f"{type(error).__name__}: {error}")
    finally:
        logger.removeHandler(collector)
    return outcome._replace(messages=tuple(collector.messages))


def _initialize_worker() -> None:
    """Make this process end with its parent, by an exception, which removes partial outputs."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def run_on_processes(jobs: Sequence[ReplayJob], workers: int) -> Iterator[JobOutcome]:
    """Run the jobs on `workers` processes, and yield their outcomes as they end.

    Each worker is a pool of its own, so that its death harms no other job.
    """
    threads = max(1, count_usable_cores() // max(1, min(workers, len(jobs))))
    waiting = deque((replace(job, threads=threads), 0) for job in jobs)
    idle: list[ProcessPoolExecutor] = []
    busy: dict[Future[JobOutcome], tuple[ProcessPoolExecutor, ReplayJob, int]] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                spawn = multiprocessing.get_context("spawn")
                pool = idle.pop() if idle else ProcessPoolExecutor(1, spawn, _initialize_worker)
                with suppress(BrokenProcessPool):  # it died while it was idle
                    future = pool.submit(run_in_worker, waiting[0][0], workers > 1)
                    busy[future] = pool, *waiting.popleft()
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                pool, job, deaths = busy.pop(future)
                if not isinstance(future.exception(), BrokenProcessPool | KeyboardInterrupt):
                    idle.append(pool)
                    yield future.result()
                elif deaths < RETRIES:
                    waiting.append((job, deaths + 1))
                else:
                    yield JobOutcome(job, error=_DIED)
    finally:
        if busy:
            for worker in multiprocessing.active_children():
                worker.terminate()
        for pool in idle + [pool for pool, _, _ in busy.values()]:
            pool.shutdown(cancel_futures=True)


def run_on_ray(jobs: Sequence[ReplayJob], address: str) -> Iterator[JobOutcome]:
    """Run the jobs on a Ray cluster, and yield their outcomes as they end.

    Every node needs this package, and must see the files under the same paths.
    """
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise SetupError(
            "--ray needs Ray. Install it with: pip install 'transfusion_py[ray]'"
        ) from error
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise SetupError(
            f"No Ray cluster answers at {address} ({summarize_error(error, 200)}). See `ray status`."
        ) from error
    try:
        task = ray.remote(num_cpus=1, num_gpus=int(asks_for_gpu(jobs[0])), max_retries=RETRIES)(
            run_in_worker
        )
        running = {task.remote(replace(job, threads=1), True): job for job in jobs}
        while running:
            (done,), _ = ray.wait(list(running))
            job = running.pop(done)
            try:
                yield ray.get(done)
            except ray.exceptions.RayError as error:
                yield JobOutcome(
                    job, error=f"Ray gave it up: {' '.join(str(error).split())[-300:]}"
                )
    finally:
        ray.shutdown()
