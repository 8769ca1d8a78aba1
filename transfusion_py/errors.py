"""Everything that this package raises on purpose. Each message names the cause and the cure."""


class TransfusionError(Exception):
    """The base of all errors of this package."""


class ConfigError(TransfusionError, ValueError):
    """A parameter or a parameter file is wrong."""


class ModelError(TransfusionError):
    """A model cannot be found, fetched or loaded, or does not fit the parameters."""


class InputError(TransfusionError):
    """A bag or a file cannot be read, or does not hold what is needed."""


class OutputError(TransfusionError):
    """A result cannot be written where it was asked for."""


class SetupError(TransfusionError):
    """Software that the job needs is not installed or not running."""


class FrameError(TransfusionError, ValueError):
    """One frame is refused. The next may be fine, so the node and the replay count a skip."""

    reason = "bad_frame"


class CloudError(FrameError):
    """The points cannot be read, or come in a combination that has no meaning."""

    reason = "bad_cloud"


class PoseError(FrameError):
    """A transform that the frame needs is missing or unusable."""

    reason = "no_pose"


class InferenceError(FrameError):
    """The network failed on this frame."""

    reason = "inference_failed"
