"""The exceptions of this package, and the wording of messages: what is wrong, and what to do."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Literal

MAX_MESSAGE_LENGTH = 1500

Interface = Literal["python", "command", "node"]
_interfaces: list[Interface] = ["python"]


class TransfusionError(Exception):
    """The base of all errors of this package. Whatever a message quotes, it stays short."""

    def __str__(self) -> str:
        return shorten(super().__str__())


class ConfigError(TransfusionError, ValueError):
    """A parameter or a parameter file is wrong."""


class ModelError(TransfusionError):
    """A model cannot be found, fetched or loaded, or does not fit the parameters."""


class InputError(TransfusionError):
    """A bag or a file cannot be read, or does not hold what is needed."""


class OutputError(TransfusionError):
    """A result cannot be written where it was asked for."""


class SetupError(TransfusionError):
    """The machine lacks what the job needs: software, a running node, memory or disk space."""


class FrameError(TransfusionError, ValueError):
    """One frame cannot be processed. The node and the replay skip it, and go on with the next.

    `reason` is the name under which the skipped frame is counted in diagnostics and results.
    """

    reason = "bad_frame"


class CloudError(FrameError):
    """The points cannot be read, or the arguments that come with them contradict each other."""

    reason = "bad_cloud"


class GroundError(CloudError):
    """No reliable ground plane is found in a cloud, so `mount: auto` has no result."""

    reason = "no_ground"


class AmbiguousGroundError(GroundError):
    """The cloud shows a plane that may be either the floor or the ceiling."""


class SharedMountError(CloudError):
    """Clouds come in more than one frame, but a mount describes a single sensor."""

    reason = "several_frames"


class PoseError(FrameError):
    """A transform that the frame needs is missing or unusable."""

    reason = "no_pose"


class UnlinkedError(PoseError):
    """tf does not link two frames at any time, so waiting for a pose is no use."""


class InferenceError(FrameError):
    """The network failed on this frame."""

    reason = "inference_failed"


def summarize_error(error: BaseException, most: int = 300) -> str:
    """Return another library's error as one line, short enough to quote in our own message."""
    return " ".join(str(error).split())[:most] or type(error).__name__


def shorten(message: str) -> str:
    """Cut the middle out of a long message. Its start has the cause, and its end the cure."""
    half = MAX_MESSAGE_LENGTH // 2
    return message if len(message) <= 2 * half else f"{message[: half - 5]} ... {message[-half:]}"


def join_some(names: Iterable[object], most: int = 12) -> str:
    """List names for a message: the first few, and the count of the others."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


class Throttle:
    """Logs each kind of warning once, or again whenever `repeat_after_s` has passed."""

    def __init__(self, repeat_after_s: float = math.inf) -> None:
        self._repeat_after_s = repeat_after_s
        self._last_s: dict[str, float] = {}

    def warn(self, kind: str, text: str, *, with_traceback: bool = False) -> None:
        """Log the text, unless its kind has been logged already."""
        if kind not in self._last_s or monotonic() - self._last_s[kind] >= self._repeat_after_s:
            self._last_s[kind] = monotonic()
            logging.getLogger("transfusion_py").warning("%s", text, exc_info=with_traceback)


@contextmanager
def advising_for(interface: Interface) -> Iterator[None]:
    """Within the block, and in every thread, let `format_option` write for this interface."""
    _interfaces.append(interface)
    try:
        yield
    finally:
        _interfaces.pop()


def format_option(name: str, value: str | float) -> str:
    """Return what the user must write to set a parameter, in the interface that is in use."""
    if _interfaces[-1] == "python":
        return f"{name}={value!r}".replace("'", '"')
    text = str(value).lower() if isinstance(value, bool) else value
    if _interfaces[-1] == "node":
        return f"{name}:={text}"
    return f"--mount {text}" if name == "mount" else f"-p {name}:={text}"
