"""Encodes and decodes vision_msgs/Detection3DArray. That message has ids, but no velocities."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import (
    NO_ID,
    Boxes,
    BoxesAtStamp,
    Label,
    TrackedBoxes,
    id_from_token,
)
from transfusion_py.messages import cdr
from transfusion_py.messages.autoware import build_pose_covariances
from transfusion_py.messages.cdr import build_message
from transfusion_py.messages.decoding import (
    DecodedObject,
    LabelParser,
    build_frame,
    quaternion_to_euler,
)

_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,18}")


def encode_detections(stamp_ns: int, frame_id: str, boxes: Boxes) -> bytes:
    """Encode boxes as a Detection3DArray in CDR, with their ids if they have any."""
    return _encode_array(stamp_ns, frame_id, boxes, np.zeros((len(boxes), 6, 6)))


def encode_tracks(stamp_ns: int, tracks: TrackedBoxes) -> bytes:
    """Encode tracks as a Detection3DArray in CDR, with their ids and their poses' covariances."""
    return _encode_array(stamp_ns, tracks.frame_id, tracks.boxes, build_pose_covariances(tracks))


def _encode_array(
    stamp_ns: int, frame_id: str, boxes: Boxes, covariances: NDArray[np.float64]
) -> bytes:
    # RViz needs a header and a result in every detection.
    header, detections = cdr.build_header(stamp_ns, frame_id), []
    for box, quaternion, covariance in zip(
        boxes, boxes.quaternions.tolist(), covariances, strict=True
    ):
        pose = cdr.build_pose((box.x, box.y, box.z), quaternion)
        result = build_message(
            "vision_msgs/ObjectHypothesisWithPose",
            build_message("vision_msgs/ObjectHypothesis", box.label, box.score),
            build_message("geometry_msgs/PoseWithCovariance", pose, covariance.ravel()),
        )
        size = build_message("geometry_msgs/Vector3", box.length, box.width, box.height)
        bbox = build_message("vision_msgs/BoundingBox3D", pose, size)
        name = "" if box.id is None else str(box.id)
        detections.append(build_message("vision_msgs/Detection3D", header, [result], bbox, name))
    return cdr.serialize(build_message("vision_msgs/Detection3DArray", header, detections))


def decode_detections(
    data: cdr.Bytes, message_type: str, label_parser: LabelParser
) -> BoxesAtStamp:
    """Decode a Detection3DArray. Each detection gets the class and score of its best result."""
    message = cdr.deserialize(data, message_type)
    header = message.header
    if message.detections and not header.frame_id:  # some publishers fill only the inner headers
        header = message.detections[0].header
    return build_frame(header, map(_decode_detection, message.detections), label_parser)


def _decode_detection(detection: Any) -> DecodedObject:
    hypotheses = [
        (result.hypothesis.score, result.hypothesis.class_id) for result in detection.results
    ]
    score, name = max(hypotheses, default=(1.0, Label.UNKNOWN.name))
    pose, size = detection.bbox.center, detection.bbox.size
    centre = pose.position.x, pose.position.y, pose.position.z
    angles = quaternion_to_euler(pose.orientation)
    return DecodedObject(
        name, score, centre, (size.x, size.y, size.z), angles, _decode_id(detection.id)
    )


def _decode_id(text: str) -> int:
    """Return a whole number as it is. Any other text, such as a UUID, is hashed."""
    if _WHOLE_NUMBER.fullmatch(text) and int(text) < 2**63:
        return int(text)
    return id_from_token(text.encode()) if text else NO_ID
