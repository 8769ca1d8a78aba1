"""What was found in the recordings. It is stored as JSON beside the prepared examples."""

from collections import Counter
from dataclasses import dataclass, field

from transfusion_py.offline.training.recorded.labelled_area import LabelledArea
from transfusion_py.offline.training.recorded.store import StoredFrame


@dataclass
class RecordingSurvey:
    """The counts of one recording."""

    name: str
    truth_name: str
    clouds: int = 0  # that the options select
    frames: int = 0  # that became examples
    model_labelled_frames: int = 0  # among those
    left_out: Counter[str] = field(default_factory=Counter)  # clouds, by reason
    objects: Counter[str] = field(default_factory=Counter)  # boxes to learn, by class
    ignored: Counter[str] = field(default_factory=Counter)  # other boxes, by reason
    area: LabelledArea = field(default_factory=LabelledArea)


@dataclass
class Survey:
    """The counts of all recordings, and the list of their stored frames."""

    key: str  # of the inputs that the examples were made from
    class_names: tuple[str, ...]
    recordings: list[RecordingSurvey]
    frames: list[StoredFrame]
    pillar_sampling: str  # keep it last: a folder of examples is recognised by it

    @property
    def is_model_labelled(self) -> bool:
        """Whether any frame has boxes of a model that no person has checked."""
        return any(recording.model_labelled_frames for recording in self.recordings)
