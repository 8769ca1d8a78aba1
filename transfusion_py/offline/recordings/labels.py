"""Maps the class names of detectors, data sets and labelling tools to the scored classes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
import yaml

from transfusion_py.config.files import open_text
from transfusion_py.errors import ConfigError, join_some
from transfusion_py.geometry import Indices
from transfusion_py.geometry.boxes import Label
from transfusion_py.messages.decoding import LabelParser

LEFT_OUT = "none"

# As Autoware's model was trained, a motorcycle is a BICYCLE and a trailer is a TRUCK. The names are
# those of nuScenes, KITTI, T4, Waymo, Argoverse, OpenPCDet and SUSTechPOINTS, with the
# misspellings of the last.
_NAMES = {
    Label.CAR: "car van vehicle regular_vehicle suv minivan taxi pickup pickup_truck tour_car police "
    "police_car ambulance emergency emergency_vehicle kart forklift other_vehicle",
    Label.TRUCK: "truck lorry box_truck truck_cab large_vehicle long_vehicle trailer semi_trailer "
    "vehicular_trailer tractor tractor_unit fire fire_truck construction construction_vehicle "
    "concrete_truck excavator bulldozer crane road_roller",
    Label.BUS: "bus school_bus articulated_bus",
    Label.BICYCLE: "bicycle bike motorcycle motorbike motor moped scooter cyclist bicyclist "
    "motorcyclist rider bicycle_rider scooter_rider motorcycle_rider motorcyle_rider tricycle "
    "trimotorcycle freight_tricycle",
    Label.PEDESTRIAN: "pedestrian person people adult child person_sitting construction_worker "
    "road_worker police_officer other_pedestrian personal_mobility stroller baby_cart wheelchair",
    # Known, and no road user that the detector looks for.
    None: "unknown misc dont_care static_object movable_object animal dog tram train sign stop_sign "
    "cone traffic_cone construction_cone barrier traffic_barrier bollard road_barrel debris "
    "construction_barrel pushable_pullable bicycle_rack bicycle_group fire_hydrant safty_triangle "
    "platform_cart construction_cart trash_can ego on_road_obstacle",
}
_LEFT_OUT_BY_NUSCENES = {
    f"human.pedestrian.{name}" for name in ("personal_mobility", "stroller", "wheelchair")
}
_SEPARATORS = re.compile(r"[-_\s]")
_CLASS_BY_NAME = {
    _SEPARATORS.sub("", name): label for label, names in _NAMES.items() for name in names.split()
}


# The class that a name was mapped to, and the number of objects with that name.
LabelUse = TypedDict("LabelUse", {"class": str | None, "objects": int})


class LabelTable:
    """Maps a name such as "van" to its `Label`, or to None to leave it out. Counts each name."""

    def __init__(self, overrides: Iterable[str] = ()) -> None:
        """Take the values of `--labels`. Raises ConfigError for one that cannot be read."""
        self._overrides = {
            name.lower(): _parse_class(name, target)
            for text in overrides
            for name, target in _parse_overrides(text)
        }
        self._classes: dict[str, Label | None] = {}
        self._counts = Counter[str]()

    def __call__(self, name: str, count: int = 1) -> Label | None:
        self._counts[name] += count
        if name not in self._classes:
            usual = _CLASS_BY_NAME.get(_find_listed_name(name))
            self._classes[name] = self._overrides.get(name.strip().lower(), usual)
        return self._classes[name]

    def count_unknown_names(self) -> dict[str, int]:
        """Return how often each name came up that neither the table nor `--labels` knows."""
        return {
            name: count
            for name, count in self._counts.most_common()
            if not _find_listed_name(name) and name.strip().lower() not in self._overrides
        }

    def measure_unknown_share(self) -> float:
        """Return the share of the objects so far that have an unknown name."""
        return sum(self.count_unknown_names().values()) / max(sum(self._counts.values()), 1)

    def describe_unknown_names(self, where: str) -> str | None:
        """Return a warning about the unknown names in the file `where`, if there were any."""
        if not (unknown := self.count_unknown_names()):
            return None
        names = [f"{name:.40}" for name in unknown]
        return (
            f"{sum(unknown.values())} of the {sum(self._counts.values())} objects in {where} are left "
            f"out, because their class names are unknown: {join_some(names, 8)}. Give each name a "
            f"class, or none, as in --labels '{names[0]}=CAR'."
        )


def summarize_tables(*tables: LabelTable) -> dict[str, LabelUse]:
    """Return the class and count of each name that was looked up, the most frequent first."""
    counts = sum((table._counts for table in tables), Counter[str]())
    classes = {
        name: None if label is None else label.name
        for table in tables
        for name, label in table._classes.items()
    }
    return {name: {"class": classes[name], "objects": n} for name, n in counts.most_common()}


def parse_label(name: str) -> Label:
    """Return a name's class. Autoware's own labels are not merged: TRAILER stays TRAILER."""
    own = Label.__members__.get(name.strip().upper())
    return own or _CLASS_BY_NAME.get(_find_listed_name(name)) or Label.UNKNOWN


def parse_labels(names: Sequence[str], which: Indices, parser: LabelParser) -> Indices:
    """Return the class of each of `names[which]`, or -1 to leave it out."""
    classes = []
    for name, count in zip(names, np.bincount(which).tolist(), strict=True):
        label = parser(name, count) if isinstance(parser, LabelTable) else parser(name)
        classes.append(-1 if label is None else label)
    return np.array(classes, np.int64)[which]


def list_label_files(overrides: Iterable[str]) -> list[Path]:
    """Return those values of `--labels` that name a file."""
    return [Path(text) for text in overrides if "=" not in text]


def _find_listed_name(name: str) -> str:
    """Return the name as the table lists it, or "" if it is unknown.

    Case, separators and a remark in brackets are ignored. A dotted name, such as vehicle.bus.rigid,
    counts as its last part that is listed.
    """
    key = name.partition("(")[0].strip().lower()
    if key in _LEFT_OUT_BY_NUSCENES:
        return "misc"
    # An unknown kind of vehicle need not be a car.
    parts = _SEPARATORS.sub("", key.removeprefix("vehicle.").removeprefix("type_")).split(".")
    return next((part for part in reversed(parts) if part in _CLASS_BY_NAME), "")


def _parse_overrides(text: str) -> list[tuple[str, str]]:
    """Read `name=CLASS,name=CLASS`, or a YAML or JSON file of `name: CLASS`."""
    if "=" in text:
        items = (item.partition("=") for item in text.split(","))
        return [(name.strip(), target) for name, _, target in items]
    try:
        with open_text(Path(text)) as file:
            table = yaml.safe_load(file)
        return [(str(name), str(target)) for name, target in table.items()]
    except (OSError, yaml.YAMLError, AttributeError, ValueError, RecursionError) as error:
        raise ConfigError(
            f"--labels {text} is neither name=CLASS nor a YAML file of such pairs. "
            "Write, for example, --labels MOTORCYCLE=MOTORCYCLE,van=TRUCK."
        ) from error


def _parse_class(name: str, target: str) -> Label | None:
    if target.strip().lower() == LEFT_OUT:
        return None
    if (label := Label.__members__.get(target.strip().upper())) is None:
        choices = ", ".join([*Label.__members__, LEFT_OUT])
        raise ConfigError(f"--labels gives {name} the class '{target}'. Choose from {choices}.")
    return label
