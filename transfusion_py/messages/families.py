"""The message families that carry boxes: each one's types, encoder and decoder."""

from collections.abc import Callable
from typing import NamedTuple

from transfusion_py.errors import SetupError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp
from transfusion_py.messages import autoware, cdr, vision
from transfusion_py.messages.decoding import LabelOf
from transfusion_py.messages.definitions import AUTOWARE, AUTOWARE_AUTO, VISION


class MessageFamily(NamedTuple):
    """One row of the table."""

    package: str
    messages: tuple[str, ...]  # all are read, and the first is written
    encode: Callable[[int, str, Boxes], bytes]  # stamp, frame id and boxes
    decode: Callable[[cdr.Bytes, str, LabelOf], BoxesAtStamp]

    @property
    def type(self) -> str:
        """The full name of the type that is written."""
        return f"{self.package}/msg/{self.messages[0]}"


_OF_AUTOWARE = (
    ("DetectedObjects", "TrackedObjects"),
    autoware.encode_objects,
    autoware.decode_objects,
)
# In the order in which `message_package: auto` looks for them.
FAMILIES = {
    AUTOWARE_AUTO: MessageFamily(AUTOWARE_AUTO, *_OF_AUTOWARE),
    AUTOWARE: MessageFamily(AUTOWARE, *_OF_AUTOWARE),
    VISION: MessageFamily(
        VISION, ("Detection3DArray",), vision.encode_detections, vision.decode_detections
    ),
}
OBJECT_TYPES = {
    f"{family.package}/msg/{name}": family
    for family in FAMILIES.values()
    for name in family.messages
}


def find_family(
    message_package: str, is_installed: Callable[[MessageFamily], bool] | None = None
) -> MessageFamily:
    """The family that the parameter stands for. A file needs none installed, and gets Autoware's."""
    if message_package != "auto":
        return FAMILIES[message_package]
    if is_installed is None:
        return FAMILIES[AUTOWARE]
    for family in FAMILIES.values():
        if is_installed(family):
            return family
    raise SetupError(
        f"None of {', '.join(FAMILIES)} is installed. Install ros-$ROS_DISTRO-autoware-perception-msgs "
        "or ros-$ROS_DISTRO-vision-msgs, or source an Autoware workspace."
    )


def decode_objects(data: cdr.Bytes, message_type: str, label_of: LabelOf) -> BoxesAtStamp:
    """A message of any of OBJECT_TYPES."""
    return OBJECT_TYPES[message_type].decode(data, message_type, label_of)
