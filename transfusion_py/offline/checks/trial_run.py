"""Runs an input's first clouds as `detect` would, but without the network, and lists the warnings."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from transfusion_py.config import Config
from transfusion_py.errors import InputError
from transfusion_py.offline.recordings.inputs import open_source
from transfusion_py.offline.recordings.source import ReadOptions
from transfusion_py.offline.replay.frames import Replay, adapt_config
from transfusion_py.offline.replay.options import TimeWindow
from transfusion_py.sensor.sensor import Sensor

CLOUDS_TO_CHECK = 30


class TrialRun(NamedTuple):
    """The warnings and errors that `detect` would give for the first clouds."""

    warnings: list[str]
    refusals: list[str | None]  # for each cloud, why it would be skipped


def run_trial(path: Path, reading: ReadOptions, config: Config, start_s: float) -> TrialRun:
    """Pre-process and monitor the first clouds from `start_s` on. Nothing is logged."""
    with collect_warnings() as warnings, open_source([path], reading) as source:
        replay, refusals = Replay(Sensor(adapt_config(source, config)), source), []
        replay.warns = False
        with suppress(InputError), closing(replay.run(TimeWindow(start_s))) as steps:
            for step in islice(steps, CLOUDS_TO_CHECK):
                refusals.append(step.refusal)
    return TrialRun(list(dict.fromkeys(warnings)), refusals)


class _WarningList(logging.Handler):
    """A log handler that keeps the text of each warning."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.texts.append(record.getMessage())


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Within the block, add the package's warnings to a list in place of showing them."""
    logger, handler = logging.getLogger("transfusion_py"), _WarningList()
    handlers, propagates = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [handler], False
    try:
        yield handler.texts
    finally:
        logger.handlers, logger.propagate = handlers, propagates
