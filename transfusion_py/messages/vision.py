"""Boxes to and from vision_msgs/Detection3DArray."""

from typing import Any

import numpy as np

from transfusion_py.geometry.boxes import Boxes, BoxesAtStamp, Label
from transfusion_py.messages import cdr
from transfusion_py.messages.cdr import make
from transfusion_py.messages.decoding import DecodedObject, LabelOf, angles_of, frame_of

_NO_COVARIANCE = np.zeros(36)


def encode_detections(stamp_ns: int, frame_id: str, boxes: Boxes) -> bytes:
    """A Detection3DArray as CDR. RViz needs a header and a result in every detection."""
    header, detections = cdr.header(stamp_ns, frame_id), []
    for box, quaternion in zip(boxes, boxes.quaternions.tolist(), strict=True):
        pose = cdr.pose((box.x, box.y, box.z), quaternion)
        result = make(
            "vision_msgs/ObjectHypothesisWithPose",
            make("vision_msgs/ObjectHypothesis", box.label, box.score),
            make("geometry_msgs/PoseWithCovariance", pose, _NO_COVARIANCE),
        )
        size = make("geometry_msgs/Vector3", box.length, box.width, box.height)
        bbox = make("vision_msgs/BoundingBox3D", pose, size)
        detections.append(make("vision_msgs/Detection3D", header, [result], bbox, ""))
    return cdr.serialize(make("vision_msgs/Detection3DArray", header, detections))


def decode_detections(data: cdr.Bytes, message_type: str, label_of: LabelOf) -> BoxesAtStamp:
    """Each detection counts as its likeliest result."""
    message = cdr.deserialize(data, message_type)
    header = message.header
    if message.detections and not header.frame_id:  # some publishers fill only the inner ones
        header = message.detections[0].header
    return frame_of(header, map(_object, message.detections), label_of)


def _object(detection: Any) -> DecodedObject:
    hypotheses = [
        (result.hypothesis.score, result.hypothesis.class_id) for result in detection.results
    ]
    score, name = max(hypotheses, default=(1.0, Label.UNKNOWN.name))
    pose, size = detection.bbox.center, detection.bbox.size
    centre = pose.position.x, pose.position.y, pose.position.z
    return DecodedObject(name, score, centre, (size.x, size.y, size.z), angles_of(pose.orientation))
