"""Sets Fast DDS up for clouds, which are larger than its default buffers."""

import os
from pathlib import Path

FAST_DDS_PROFILE = Path(__file__).with_name("large_clouds.xml")
_OLD_VARIABLE, _NEW_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
_DISTROS_WITH_OLD_VARIABLE = ("humble", "iron", "jazzy")


def use_large_cloud_profile() -> None:
    """Let Fast DDS carry whole clouds, unless the user has set it up. Call it before ROS starts."""
    has_profile = os.environ.get(_OLD_VARIABLE) or os.environ.get(_NEW_VARIABLE)
    if has_profile or os.environ.get("ROS_LOCALHOST_ONLY") == "1":
        return
    if os.environ.get("ROS_DISTRO") in _DISTROS_WITH_OLD_VARIABLE:
        os.environ[_OLD_VARIABLE] = str(FAST_DDS_PROFILE)
    else:
        os.environ[_NEW_VARIABLE] = str(FAST_DDS_PROFILE)
