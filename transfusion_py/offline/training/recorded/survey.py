"""What was found in the recordings. It is stored as JSON beside the prepared examples."""

from collections import Counter
from dataclasses import dataclass, field

from transfusion_py.offline.training.recorded.labelled_area import LabelledArea
from transfusion_py.offline.training.recorded.store import StoredFrame


@dataclass
class RecordingSurvey:
    """The counts of one recording.

    Attributes:
        name: The name of the recording.
        truth_name: The name of its labels' file or folder.
        clouds: The number of clouds that the options select.
        frames: The number of clouds that became examples.
        model_labelled_frames: How many of those examples a model has labelled.
        left_out: The number of unused clouds, by reason.
        objects: The number of boxes to learn, by class.
        ignored: The number of other boxes, by reason.
        area: The area that the labels cover.
    """

    name: str
    truth_name: str
    clouds: int = 0
    frames: int = 0
    model_labelled_frames: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    objects: Counter[str] = field(default_factory=Counter)
    ignored: Counter[str] = field(default_factory=Counter)
    area: LabelledArea = field(default_factory=LabelledArea)


@dataclass
class Survey:
    """The counts of all recordings, and the list of their stored frames."""

    key: str  # The hash of the inputs that the examples were made from.
    class_names: tuple[str, ...]
    recordings: list[RecordingSurvey]
    frames: list[StoredFrame]
    # Keep this field last: a folder of examples is recognised by the end of the JSON file.
    pillar_sampling: str

    @property
    def is_model_labelled(self) -> bool:
        """Whether any frame has boxes of a model that no person has checked."""
        return any(recording.model_labelled_frames for recording in self.recordings)
