"""Forwards Python's log to ROS's."""

import logging
from typing import Any

REPEAT_AFTER_S = 5.0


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
