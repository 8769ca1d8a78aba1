"""What was found in the recordings: kept beside the examples, and told before training."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from transfusion_py.offline.reports.tables import Table
from transfusion_py.offline.training.examples import LEAST_POINTS
from transfusion_py.offline.training.recipe import MODEL_CONFIG
from transfusion_py.offline.training.recorded.split import Split, by_recording
from transfusion_py.offline.training.recorded.store import Entry
from transfusion_py.offline.training.recorded.view import View

SURE_SCORE = 0.35  # a detector's box that scores less is neither an object nor background

OTHER_CLASS = "of an unknown class"
FEW_POINTS = f"with fewer than {LEAST_POINTS} points"
LOW_SCORE = f"with a score below {SURE_SCORE}"

_MOST_TOLD_SINGLY = 5  # recordings; more are summed, and only the table names each


@dataclass
class Findings:
    """Of one recording."""

    name: str
    truth: str
    is_model_labelled: bool = False
    clouds: int = 0
    frames: int = 0
    left_out: Counter[str] = field(default_factory=Counter)  # clouds, by reason
    objects: Counter[str] = field(default_factory=Counter)  # by class
    ignored: Counter[str] = field(default_factory=Counter)  # boxes, by reason
    view: View = field(default_factory=View)


@dataclass
class Survey:
    """Of all recordings. `key` stands for their files, their ground truth and the options."""

    key: str
    recordings: list[Findings]
    entries: list[Entry]
    pillar_sampling: str

    @property
    def is_model_labelled(self) -> bool:
        """Whether a detector made any of the boxes."""
        return any(found.is_model_labelled for found in self.recordings)

    def table(self) -> Table:
        """Frames and objects by class."""
        classes = MODEL_CONFIG.class_names
        rows = [
            [found.name, str(found.frames), *(str(found.objects[name]) for name in classes)]
            for found in self.recordings
        ]
        return Table("Found", ["Recording", "Frames", *classes], rows)

    def lines(self, split: Split) -> list[str]:
        """What is ignored, and the split."""
        if len(self.recordings) > _MOST_TOLD_SINGLY:
            said = _summed_lines(self.recordings)
        else:
            said = [line for found in self.recordings for line in _lines(found)]
        names = [self._name_of(entries[0]) for entries in by_recording(split.held_out)]
        part = "all of" if split.is_by_recording else "the last stretch of"
        said.append(
            f"Split: {len(split.learnt)} frames to learn from, and {len(split.held_out)} held out, "
            f"which are {part} {', '.join(names):.300}."
        )
        return said

    def _name_of(self, entry: Entry) -> str:
        name = self.recordings[entry.recording].name
        scenes = {other.scene for other in self.entries if other.recording == entry.recording}
        return f"{name} (scene {entry.scene})" if len(scenes) > 1 else name


def _lines(found: Findings) -> list[str]:
    source = "model-labelled boxes" if found.is_model_labelled else "ground truth"
    return [
        f"{found.name}: {found.frames} of {found.clouds} clouds, with the {source} of {found.truth}.",
        *_unused_lines([found]),
        f"  Labelled: {found.view.in_words()}. What lies outside is ignored.",
    ]


def _summed_lines(recordings: list[Findings]) -> list[str]:
    frames = sum(found.frames for found in recordings)
    clouds = sum(found.clouds for found in recordings)
    model_labelled = sum(found.is_model_labelled for found in recordings)
    views = Counter(found.view.in_words() for found in recordings)
    return [
        f"{len(recordings)} recordings, {model_labelled} of them model-labelled: "
        f"{frames} of {clouds} clouds.",
        *_unused_lines(recordings),
        *(
            f"  Labelled in {count} of them: {view}. What lies outside is ignored."
            for view, count in views.items()
        ),
    ]


def _unused_lines(recordings: list[Findings]) -> list[str]:
    def listed(counts: Iterable[Counter[str]]) -> str:
        total = sum(counts, Counter[str]())  # a sum drops the reasons that count 0
        return ", ".join(f"{count} {reason}" for reason, count in total.items()) or "none"

    return [
        f"  Clouds left out: {listed(found.left_out for found in recordings)}.",
        f"  Boxes ignored: {listed(found.ignored for found in recordings)}.",
    ]
