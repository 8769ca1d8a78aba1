"""Definitions, in .msg form, of the message types that are not part of ROS 2 itself.

Bags need not carry definitions, and the tests build ROS packages from these.
"""

AUTOWARE, AUTOWARE_AUTO = "autoware_perception_msgs", "autoware_auto_perception_msgs"
VISION = "vision_msgs"
DEBUG_PACKAGES = ("autoware_internal_debug_msgs", "tier4_debug_msgs")

_LABELS = ("UNKNOWN", "CAR", "TRUCK", "BUS", "TRAILER", "MOTORCYCLE", "BICYCLE", "PEDESTRIAN")
_POSE = "geometry_msgs/PoseWithCovariance pose_with_covariance"
_TWIST = "geometry_msgs/TwistWithCovariance twist_with_covariance"
_ACCELERATION = "geometry_msgs/AccelWithCovariance acceleration_with_covariance"
_ORIENTATION = "uint8 orientation_availability"


def _number_constants(*names: str) -> list[str]:
    """Return .msg lines that number these constants from 0."""
    return [f"uint8 {name}={value}" for value, name in enumerate(names)]


def _define_autoware_messages(package: str) -> dict[str, list[str]]:
    """Return the .msg lines of each object message, in one of Autoware's two packages."""
    availability = _number_constants("UNAVAILABLE", "SIGN_UNKNOWN", "AVAILABLE")
    # The order of these fields is the only difference between the two packages' serialized data.
    if package == AUTOWARE:
        tracked = [_TWIST, _ACCELERATION, _ORIENTATION]
    else:
        tracked = [_ORIENTATION, _TWIST, _ACCELERATION]
    messages = {
        "ObjectClassification": [
            *_number_constants(*_LABELS),
            "uint8 label",
            "float32 probability",
        ],
        "Shape": [
            *_number_constants("BOUNDING_BOX", "CYLINDER", "POLYGON"),
            "uint8 type",
            "geometry_msgs/Polygon footprint",
            "geometry_msgs/Vector3 dimensions",
        ],
        "DetectedObjectKinematics": [
            *availability,
            _POSE,
            "bool has_position_covariance",
            _ORIENTATION,
            _TWIST,
            "bool has_twist",
            "bool has_twist_covariance",
        ],
        "TrackedObjectKinematics": [*availability, _POSE, *tracked, "bool is_stationary"],
    }
    for kind in ("Detected", "Tracked"):
        messages[f"{kind}Object"] = [
            *(["unique_identifier_msgs/UUID object_id"] if kind == "Tracked" else []),
            "float32 existence_probability",
            f"{package}/ObjectClassification[] classification",
            f"{package}/{kind}ObjectKinematics kinematics",
            f"{package}/Shape shape",
        ]
        messages[f"{kind}Objects"] = ["std_msgs/Header header", f"{package}/{kind}Object[] objects"]
    return messages


# package -> message -> lines
PACKAGES = {
    **{package: _define_autoware_messages(package) for package in (AUTOWARE, AUTOWARE_AUTO)},
    **{
        package: {"Float64Stamped": ["builtin_interfaces/Time stamp", "float64 data"]}
        for package in DEBUG_PACKAGES
    },
    VISION: {
        "ObjectHypothesis": ["string class_id", "float64 score"],
        "ObjectHypothesisWithPose": [
            f"{VISION}/ObjectHypothesis hypothesis",
            "geometry_msgs/PoseWithCovariance pose",
        ],
        "BoundingBox3D": ["geometry_msgs/Pose center", "geometry_msgs/Vector3 size"],
        "Detection3D": [
            "std_msgs/Header header",
            f"{VISION}/ObjectHypothesisWithPose[] results",
            f"{VISION}/BoundingBox3D bbox",
            "string id",
        ],
        "Detection3DArray": ["std_msgs/Header header", f"{VISION}/Detection3D[] detections"],
    },
    "autoware_internal_msgs": {
        "PublishedTime": ["std_msgs/Header header", "builtin_interfaces/Time published_stamp"]
    },
    "tf2_msgs": {"TFMessage": ["geometry_msgs/TransformStamped[] transforms"]},
}
