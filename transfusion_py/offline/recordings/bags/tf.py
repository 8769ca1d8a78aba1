"""Finds a bag's tf topics, in whichever namespace they are, and reads their transforms."""

import logging
from collections.abc import Sequence

from transfusion_py.errors import InputError
from transfusion_py.messages import cdr
from transfusion_py.offline.recordings.bags.reader import Bag
from transfusion_py.sensor.tf import TransformBuffer, read_transform_message

log = logging.getLogger(__name__)


def find_tf_topics(bag: Bag, beside: str, named: Sequence[str] = ()) -> list[list[str]]:
    """Find the tf topics for the cloud topic `beside`. If the user has `named` some, return those.

    The result has one list for each namespace, the most trusted first. Robots in one bag often use
    the same frame names. So the topic's own namespace comes first, and another namespace is used
    only if it is the only other one.
    """
    if named:
        return [[bag.pick([cdr.TF_TYPE], name, "transforms", "--tf-topic") for name in named]]
    groups: dict[str, list[str]] = {}
    for name, topic in bag.topics.items():
        namespace, _, last = f"/{name.lstrip('/')}".rpartition("/")
        if topic.type == cdr.TF_TYPE and last in ("tf", "tf_static"):
            groups.setdefault(namespace, []).append(name)
    own = [space for space in groups if f"/{beside.lstrip('/')}".startswith(f"{space}/")]
    foreign = [space for space in groups if space not in own]
    chosen = sorted(own, key=len, reverse=True)
    if len(foreign) == 1 and not any(own):
        chosen += foreign
    elif foreign and not own:
        topics = ", ".join(name for names in groups.values() for name in names)
        log.warning(
            "%s has the tf of several robots. Name yours with --tf-topic: %s.", bag.path, topics
        )
    return [groups[space] for space in chosen]


def read_poses(bag: Bag, groups: Sequence[Sequence[str]]) -> TransformBuffer:
    """Read these groups of tf topics. Each child frame comes from the first group that has it."""
    buffer, damaged = TransformBuffer(), 0
    owners: dict[str, int] = {}
    for number, topics in enumerate(groups):
        for record in bag.read(topics):
            try:
                message = cdr.deserialize(record.data, cdr.TF_TYPE)
            except InputError:
                damaged += 1
                continue
            for transform in message.transforms:
                sample = read_transform_message(transform, cdr.is_static_tf(record.topic))
                if owners.setdefault(sample.child.lstrip("/"), number) == number:
                    buffer.add(sample, record.recorded_ns)
    if damaged:
        log.warning("%d tf messages of %s are damaged and left out.", damaged, bag.path)
    return buffer
