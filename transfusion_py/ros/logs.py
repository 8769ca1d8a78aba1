"""Forwards Python's log to ROS's, and throttles repeated warnings."""

import logging
import math
from time import monotonic
from typing import Any

from transfusion_py.errors import shorten

REPEAT_AFTER_S = 5.0

log = logging.getLogger(__name__)


class RosLogHandler(logging.Handler):
    """Hands Python's log records to an rclpy logger."""

    def __init__(self, logger: Any) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy allows only one severity per line of source code, so each has its own call.
        if record.levelno >= logging.ERROR:
            self._logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(self.format(record))


class Throttle:
    """Warns of each kind of trouble at most every five seconds."""

    def __init__(self) -> None:
        self._last: dict[str, float] = {}

    def warn(self, kind: str, text: str, *, with_traceback: bool = False) -> None:
        """Log the text, unless its kind was logged just now."""
        if monotonic() - self._last.get(kind, -math.inf) >= REPEAT_AFTER_S:
            self._last[kind] = monotonic()
            log.warning("%s", shorten(text), exc_info=with_traceback)
