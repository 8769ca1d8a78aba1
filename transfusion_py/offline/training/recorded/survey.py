"""What was found in the recordings, as it is stored beside the examples and told to the user."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from transfusion_py.offline.reports.tables import Table
from transfusion_py.offline.training.recorded.labels import LabelledArea
from transfusion_py.offline.training.recorded.store import Split, StoredFrame, group_by_recording

# If there are more recordings, the text gives their totals, and only the table names each.
_MAX_DESCRIBED_SINGLY = 5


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
    pillar_sampling: str
    # These two are not in the key, as they may come from the starting model or the checkpoint.
    past_sweeps: int = 1
    auto_setup: bool = False

    @property
    def is_model_labelled(self) -> bool:
        """Whether any frame has boxes of a model that no person has checked."""
        return any(recording.model_labelled_frames for recording in self.recordings)


def tabulate_objects(survey: Survey) -> Table:
    """Return each recording's number of frames, and of objects by class."""
    rows = [
        [found.name, str(found.frames), *(str(found.objects[name]) for name in survey.class_names)]
        for found in survey.recordings
    ]
    return Table("Found", ["Recording", "Frames", *survey.class_names], rows)


def describe_recordings(survey: Survey) -> list[str]:
    """Return lines on what is used and what is ignored. Indented lines belong to the one above."""
    if len(survey.recordings) > _MAX_DESCRIBED_SINGLY:
        return _describe_many(survey.recordings)
    return [line for recording in survey.recordings for line in _describe_one(recording)]


def describe_split(survey: Survey, split: Split) -> str:
    """Return a sentence on which frames are learnt from, and which are held out."""
    parts = group_by_recording(split.test)
    names = ", ".join(_name_recording(survey, frames[0]) for frames in parts)
    extent = "all of" if split.is_by_recording else "the last stretch of"
    if survey.is_model_labelled and not any(frame.is_model_labelled for frame in split.test):
        extent += " the ground truth of"
    validation = (
        f" {len(split.validation)} to choose the model by," if split.has_own_validation else ""
    )
    return (
        f"Split: {len(split.training)} frames to learn from,{validation} and {len(split.test)} held "
        f"out, which are {extent} {names:.300}."
    )


def _name_recording(survey: Survey, frame: StoredFrame) -> str:
    name = survey.recordings[frame.recording].name
    scenes = {other.scene for other in survey.frames if other.recording == frame.recording}
    return f"{name} (scene {frame.scene})" if len(scenes) > 1 else name


def _describe_one(found: RecordingSurvey) -> list[str]:
    checked = found.frames - found.model_labelled_frames
    source = f"the {'model-labelled boxes' if found.model_labelled_frames else 'ground truth'}"
    lines = [
        f"{found.name}: {found.frames} of {found.clouds} clouds, with {source} of {found.truth_name}."
    ]
    if found.model_labelled_frames and checked:
        lines.append(f"  A person has checked {checked} of the frames, which are ground truth.")
    return [
        *lines,
        *_describe_unused([found]),
        f"  Labelled: {found.area.describe()}. What lies outside is ignored.",
    ]


def _describe_many(recordings: Sequence[RecordingSurvey]) -> list[str]:
    frames = sum(found.frames for found in recordings)
    clouds = sum(found.clouds for found in recordings)
    model_labelled = sum(found.model_labelled_frames > 0 for found in recordings)
    areas = Counter(found.area.describe() for found in recordings)
    return [
        f"{len(recordings)} recordings, {model_labelled} of them model-labelled: "
        f"{frames} of {clouds} clouds.",
        *_describe_unused(recordings),
        *(
            f"  Labelled in {count} of them: {area}. What lies outside is ignored."
            for area, count in areas.items()
        ),
    ]


def _describe_unused(recordings: Sequence[RecordingSurvey]) -> list[str]:
    def format_sum(counts: Iterable[Counter[str]]) -> str:
        total = sum(counts, Counter[str]())  # a sum drops the reasons that count 0
        return ", ".join(f"{count} {reason}" for reason, count in total.items()) or "none"

    return [
        f"  Clouds left out: {format_sum(found.left_out for found in recordings)}.",
        f"  Boxes ignored: {format_sum(found.ignored for found in recordings)}.",
    ]
