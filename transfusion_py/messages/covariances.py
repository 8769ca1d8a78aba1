"""Builds the 6 x 6 covariances of ROS for tracks: x, y, z, then the rotations about these axes."""

import numpy as np
from numpy.typing import NDArray

from transfusion_py.geometry.boxes import TrackedBoxes

# The variance of the values that the tracker does not filter, such as height and roll. Autoware's
# tracker writes the same number, and it keeps the matrices invertible.
_UNFILTERED_VARIANCE = 0.1**2


def build_pose_covariances(tracks: TrackedBoxes) -> NDArray[np.float64]:
    """Return the N covariances of the poses, along the axes of the tracks' frame."""
    covariances = _expand_to_6x6(tracks.position_covariances)
    covariances[:, 5, 5] = tracks.yaw_variances
    rotations = np.zeros_like(covariances)
    rotations[:, :3, :3] = rotations[:, 3:, 3:] = tracks.boxes.rotations()
    return rotations @ covariances @ rotations.transpose(0, 2, 1)


def build_twist_covariances(tracks: TrackedBoxes) -> NDArray[np.float64]:
    """Return the N covariances of the twists, along each object's own axes."""
    return _expand_to_6x6(tracks.velocity_covariances)


def _expand_to_6x6(in_plane: NDArray[np.float64]) -> NDArray[np.float64]:
    covariances = np.tile(_UNFILTERED_VARIANCE * np.eye(6), (len(in_plane), 1, 1))
    covariances[:, :2, :2] = in_plane
    return covariances
