"""The table that folds every side's names into the classes that are scored."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from transfusion_py.errors import ConfigError
from transfusion_py.geometry.boxes import Label

LEFT_OUT = "none"

# As Autoware's model was trained: a motorcycle is a BICYCLE, and a trailer a TRUCK. The other names
# are those of nuScenes, T4 and KITTI. A dotted name counts as its last part that is listed.
_NAMES = {
    Label.CAR: "car van police police_car ambulance kart",
    Label.TRUCK: "truck trailer semi_trailer tractor_unit fire_truck construction construction_vehicle",
    Label.BUS: "bus",
    Label.BICYCLE: "bicycle motorcycle motorbike cyclist",
    Label.PEDESTRIAN: "pedestrian person_sitting construction_worker police_officer",
    None: "personal_mobility stroller wheelchair static_object movable_object",
}
_DEFAULT = {name: label for label, names in _NAMES.items() for name in names.split()}


class LabelTable:
    """Gives each name its class or None, and remembers the names that it was asked."""

    def __init__(self, overrides: Iterable[str] = ()) -> None:
        self._overrides = {
            name.lower(): _class(name, to) for text in overrides for name, to in _pairs(text)
        }
        self._known: dict[str, Label | None] = {}
        self._seen: Counter[str] = Counter()

    def __call__(self, name: str) -> Label | None:
        self._seen[name] += 1
        if name not in self._known:
            key = name.strip().lower()
            parts = [part for part in reversed(key.split(".")) if part in _DEFAULT]
            self._known[name] = self._overrides.get(key, _DEFAULT[parts[0]] if parts else None)
        return self._known[name]

    def used(self) -> dict[str, dict[str, Any]]:
        """Each name that came up, with its class (None: left out) and how often."""
        classes = {
            name: None if label is None else label.name for name, label in self._known.items()
        }
        return {
            name: {"class": classes[name], "objects": n} for name, n in self._seen.most_common()
        }


def unfolded(name: str) -> Label:
    """Autoware's own labels stay as they are, so that no difference between them is hidden."""
    return (
        Label.__members__.get(name.strip().upper()) or _DEFAULT.get(name.lower()) or Label.UNKNOWN
    )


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
    except (OSError, yaml.YAMLError, AttributeError, ValueError, RecursionError):
        raise ConfigError(
            f"--labels {text} is neither name=CLASS nor a YAML file of such pairs. "
            "Write, for example, --labels MOTORCYCLE=MOTORCYCLE,van=TRUCK."
        ) from None


def _class(name: str, to: str) -> Label | None:
    if to.strip().lower() == LEFT_OUT:
        return None
    if (label := Label.__members__.get(to.strip().upper())) is None:
        choices = ", ".join([*Label.__members__, LEFT_OUT])
        raise ConfigError(f"--labels gives {name} the class '{to}'. Choose from {choices}.")
    return label
