"""The ROS message packages that can carry boxes, each with its types, encoders and decoder.

One such package with its functions is called a message family.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from transfusion_py.errors import SetupError
from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp, TrackedBoxes
from transfusion_py.messages import autoware, cdr, vision
from transfusion_py.messages.decoding import LabelParser
from transfusion_py.messages.definitions import AUTOWARE, AUTOWARE_AUTO, VISION


class MessageFamily(NamedTuple):
    """A ROS package of object messages, with the functions that write and read them."""

    package: str
    objects_message: str  # the name of the message for detections
    tracks_message: str
    encode: Callable[[int, str, Boxes], bytes]  # takes the stamp (ns), the frame id and detections
    encode_tracks: Callable[[int, TrackedBoxes], bytes]  # takes the stamp (ns) and tracks
    decode: Callable[[cdr.Bytes, str, LabelParser], BoxesAtStamp]  # reads either message

    @property
    def type(self) -> str:
        """The full name of the type for detections."""
        return f"{self.package}/msg/{self.objects_message}"

    @property
    def tracks_type(self) -> str:
        """The full name of the type for tracks."""
        return f"{self.package}/msg/{self.tracks_message}"


def _build_autoware_family(package: str) -> MessageFamily:
    return MessageFamily(
        package,
        "DetectedObjects",
        "TrackedObjects",
        autoware.encode_objects,
        partial(autoware.encode_tracks, package),
        autoware.decode_objects,
    )


# `message_package: auto` looks for the packages in this order.
FAMILIES = {
    AUTOWARE_AUTO: _build_autoware_family(AUTOWARE_AUTO),
    AUTOWARE: _build_autoware_family(AUTOWARE),
    VISION: MessageFamily(
        VISION,
        "Detection3DArray",
        "Detection3DArray",
        vision.encode_detections,
        vision.encode_tracks,
        vision.decode_detections,
    ),
}
OBJECT_TYPES = {
    name: family for family in FAMILIES.values() for name in (family.type, family.tracks_type)
}


def find_family(
    message_package: str, is_installed: Callable[[MessageFamily], bool] | None = None
) -> MessageFamily:
    """Return the family that the parameter `message_package` stands for.

    `auto` is the first family that `is_installed`; SetupError is raised if none is. Writing a bag
    needs no installed package, so without `is_installed` it is autoware_perception_msgs.
    """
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


def decode_objects(data: cdr.Bytes, message_type: str, label_parser: LabelParser) -> BoxesAtStamp:
    """Decode a message of any of OBJECT_TYPES. Raises InputError if it is damaged."""
    return OBJECT_TYPES[message_type].decode(data, message_type, label_parser)
