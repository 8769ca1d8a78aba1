"""Runs many `detect` jobs at once, on local processes or a Ray cluster. Each input is one job."""

import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import replace

from transfusion_py.errors import SetupError, TransfusionError, summarize_error
from transfusion_py.network.hardware import count_usable_cores
from transfusion_py.offline.replay.job import ReplayJob
from transfusion_py.offline.replay.plan import JobOutcome

RETRIES = 2  # how many times a job is run again after its worker has died
_DIED = f"Its worker died {RETRIES + 1} times. Is there enough memory for this many jobs?"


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
