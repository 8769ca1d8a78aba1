"""Many bags at once, on local processes or on a Ray cluster. One bag is one task."""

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

from transfusion_py.detector import resolve
from transfusion_py.errors import InputError, SetupError, TransfusionError
from transfusion_py.network.providers import usable_cores
from transfusion_py.offline.recordings.bags.reader import bag_name
from transfusion_py.offline.recordings.run_record import RunRecord, read_record
from transfusion_py.offline.replay.job import Job, run
from transfusion_py.offline.replay.perturb import Chain

RETRIES = 2  # of a bag whose worker died
_DIED = f"Its worker died {RETRIES + 1} times. Is there enough memory for this many jobs?"


class Outcome(NamedTuple):
    """How one bag ended: with a record, or with an error."""

    job: Job
    record: RunRecord | None = None
    error: str | None = None
    warnings: tuple[str, ...] = ()
    was_finished: bool = False


def plan(template: Job, as_bags: bool) -> tuple[list[Job], list[Outcome]]:
    """Split a job over its inputs, into its output as a folder. Return those to do and the rest."""
    Chain(template.perturb)  # what is wrong for every bag is said once, here
    model, _ = resolve(template.model, dict(template.parameters))
    parameters = dict(template.parameters)
    if "onnx_path" in parameters:
        parameters["onnx_path"] = str(model.onnx_path)
    name = "builtin" if model.is_builtin else str(model.onnx_path)
    inputs = list(dict.fromkeys(Path(os.path.abspath(path)) for path in template.inputs))
    todo, settled = [], []
    for path, label in zip(inputs, _distinct_names(inputs), strict=True):
        target = template.output.path.absolute() / (label if as_bags else f"{label}.jsonl")
        output = replace(template.output, path=target)
        job = replace(template, inputs=(path,), output=output, model=name, parameters=parameters)
        record = read_record(target) if target.exists() and not output.force else {}
        try:
            if (
                record
                and record["input"].get("paths") == [str(path)]
                and record.get("settings") == job.settings(model)
            ):
                settled.append(Outcome(job, record, was_finished=True))
                continue
            output.check(inputs)
            todo.append(job)
        except TransfusionError as error:
            settled.append(Outcome(job, error=str(error)))
    return todo, settled


def _distinct_names(inputs: Sequence[Path]) -> list[str]:
    """Each bag's name, with as many of its parents' as it takes to tell equal ones apart."""
    names = [bag_name(path) for path in inputs]
    for depth in range(1, max(len(path.parts) for path in inputs)):
        counts = Counter(names)
        names = [
            "_".join(path.parts[1:][-depth:]) if counts[name] > 1 else name
            for path, name in zip(inputs, names, strict=True)
        ]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Several inputs would be written to {twice[0]}. Rename one.")
    return names


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def attempt(job: Job) -> Outcome:
    """A worker's task. Whatever goes wrong in it concerns this bag alone."""
    logger, collector = logging.getLogger("transfusion_py"), _Collector()
    logger.addHandler(collector)
    try:
        # `plan` has checked the output. One that exists now is from a try that died late.
        outcome = Outcome(job, run(replace(job, output=replace(job.output, force=True))))
    except Exception as error:
        known = isinstance(error, TransfusionError)
        outcome = Outcome(job, error=str(error) if known else f"{type(error).__name__}: {error}")
    finally:
        logger.removeHandler(collector)
    return outcome._replace(warnings=tuple(collector.messages))


def _become_worker() -> None:
    """End with the parent, by an exception, so that no partial output stays."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def on_processes(jobs: Sequence[Job], workers: int) -> Iterator[Outcome]:
    """Outcomes as they come. Each worker is a pool of its own, so its death harms no other bag."""
    threads = max(1, usable_cores() // max(1, min(workers, len(jobs))))
    waiting = deque((replace(job, threads=threads), 0) for job in jobs)
    idle: list[ProcessPoolExecutor] = []
    busy: dict[Future[Outcome], tuple[ProcessPoolExecutor, Job, int]] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                spawn = multiprocessing.get_context("spawn")
                pool = idle.pop() if idle else ProcessPoolExecutor(1, spawn, _become_worker)
                with suppress(BrokenProcessPool):  # it died while it was idle
                    future = pool.submit(attempt, waiting[0][0])
                    busy[future] = pool, *waiting.popleft()
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                pool, job, deaths = busy.pop(future)
                if not isinstance(future.exception(), BrokenProcessPool | KeyboardInterrupt):
                    idle.append(pool)
                    yield future.result()
                elif deaths < RETRIES:
                    waiting.append((job, deaths + 1))
                else:
                    yield Outcome(job, error=_DIED)
    finally:
        if busy:
            for worker in multiprocessing.active_children():
                worker.terminate()
        for pool in idle + [pool for pool, _, _ in busy.values()]:
            pool.shutdown(cancel_futures=True)


def on_ray(jobs: Sequence[Job], address: str) -> Iterator[Outcome]:
    """Outcomes as they come. Every node needs this package, and the same paths."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise SetupError(
            "--ray needs Ray. Install it with: pip install 'transfusion_py[ray]'"
        ) from None
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise SetupError(
            f"No Ray cluster answers at {address} ({cause}). See `ray status`."
        ) from None
    try:
        task = ray.remote(num_cpus=1, max_retries=RETRIES)(attempt)
        running = {task.remote(replace(job, threads=1)): job for job in jobs}
        while running:
            (done,), _ = ray.wait(list(running))
            job = running.pop(done)
            try:
                yield ray.get(done)
            except ray.exceptions.RayError as error:
                yield Outcome(job, error=f"Ray gave it up: {' '.join(str(error).split())[-300:]}")
    finally:
        ray.shutdown()
