"""The table that folds every side's names into the classes that are scored."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

import yaml

from transfusion_py.errors import ConfigError
from transfusion_py.geometry.boxes import Label

LEFT_OUT = "none"

# As Autoware's model was trained: a motorcycle is a BICYCLE, and a trailer a TRUCK. The other names
# are those of nuScenes, KITTI and T4, as AWML and autoware_perception_evaluation read them.
_NAMES = {
    Label.CAR: "car van police police_car ambulance emergency kart forklift other_vehicle",
    Label.TRUCK: "truck trailer semi_trailer tractor tractor_unit fire fire_truck construction "
    "construction_vehicle",
    Label.BUS: "bus",
    Label.BICYCLE: "bicycle motorcycle motorbike cyclist",
    Label.PEDESTRIAN: "pedestrian person_sitting construction_worker police_officer "
    "other_pedestrian personal_mobility stroller wheelchair",
    None: "static_object movable_object",
}
_DEFAULT = {name: label for label, names in _NAMES.items() for name in names.split()}
_LEFT_OUT_BY_NUSCENES = {
    f"human.pedestrian.{name}" for name in ("personal_mobility", "stroller", "wheelchair")
}


LabelUse = TypedDict("LabelUse", {"class": str | None, "objects": int})


def _usual_class(name: str) -> Label | None:
    """A dotted name counts as its last part that is listed. A remark in brackets is ignored."""
    key = name.partition("(")[0].strip().lower()
    if key in _LEFT_OUT_BY_NUSCENES:
        return None
    return next((_DEFAULT[part] for part in reversed(key.split(".")) if part in _DEFAULT), None)


class LabelTable:
    """Gives each name its class or None, and remembers the names that it was asked."""

    def __init__(self, overrides: Iterable[str] = ()) -> None:
        self._overrides = {
            name.lower(): _class(name, to) for text in overrides for name, to in _pairs(text)
        }
        self._known: dict[str, Label | None] = {}
        self._seen: dict[str, int] = defaultdict(int)  # counts in half a Counter's time

    def __call__(self, name: str) -> Label | None:
        self._seen[name] += 1
        if name not in self._known:
            self._known[name] = self._overrides.get(name.strip().lower(), _usual_class(name))
        return self._known[name]

    def used(self) -> dict[str, LabelUse]:
        """Each name that came up, with its class (None: left out) and how often."""
        classes = {
            name: None if label is None else label.name for name, label in self._known.items()
        }
        counts = Counter(self._seen).most_common()
        return {name: {"class": classes[name], "objects": n} for name, n in counts}


def parse_label(name: str) -> Label:
    """Autoware's own labels stay as they are, so that no difference between them is hidden."""
    return Label.__members__.get(name.strip().upper()) or _usual_class(name) or Label.UNKNOWN


def list_label_files(overrides: Iterable[str]) -> list[Path]:
    """The values of `--labels` that name a file."""
    return [Path(text) for text in overrides if "=" not in text]


def _pairs(text: str) -> list[tuple[str, str]]:
    """From `name=CLASS,name=CLASS`, or from a YAML or JSON file of `name: CLASS`."""
    if "=" in text:
        return [
            (name.strip(), to) for name, _, to in (item.partition("=") for item in text.split(","))
        ]
    try:
        return [
            (str(name), str(to)) for name, to in yaml.safe_load(Path(text).read_bytes()).items()
        ]
    except (OSError, yaml.YAMLError, AttributeError, ValueError, RecursionError) as error:
        raise ConfigError(
            f"--labels {text} is neither name=CLASS nor a YAML file of such pairs. "
            "Write, for example, --labels MOTORCYCLE=MOTORCYCLE,van=TRUCK."
        ) from error


def _class(name: str, to: str) -> Label | None:
    if to.strip().lower() == LEFT_OUT:
        return None
    if (label := Label.__members__.get(to.strip().upper())) is None:
        choices = ", ".join([*Label.__members__, LEFT_OUT])
        raise ConfigError(f"--labels gives {name} the class '{to}'. Choose from {choices}.")
    return label
