"""The state of all objects at one time, and the schedule that keeps road users from colliding.

The world repeats every `PERIOD`, also in the tests for overlap.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import boolean, float64, int64
from numpy.typing import NDArray

from transfusion_py.geometry import Values
from transfusion_py.kernels.jit import helper, kernel, reads, writes
from transfusion_py.offline.simulation.terrain import PERIOD

EGO = 0  # the row of the object that carries the sensors

STEP_S = 0.1
# A round has this many steps. Every road user may plan anew once per round.
ROUND_STEPS = 10
PLAN_STEPS = 240  # long enough to walk across the widest road
PLAN_TIMES = np.arange(PLAN_STEPS) * STEP_S

# Safety margins grow from 0 over 1.5 s, so that a road user who is too close can still move away.
_MARGIN_GROWTH = np.minimum(PLAN_TIMES / 1.5, 1)[:, None]
# Turning and growing margins can shrink a gap by at most this much in one step.
_GAP_CHANGE_M = 0.6


class MotionState(NamedTuple):
    """Where all objects are and how they move, in the world frame. Each has one row."""

    poses: NDArray[np.float64]  # x, y and yaw
    # The time derivatives of x, y and yaw, in m/s and rad/s.
    rates: NDArray[np.float64]


class Motion(Protocol):
    """The movement of all objects of a street."""

    def get_state(self, time_s: float) -> MotionState:
        """Return the state at any time. The same time always gives the same state."""


@dataclass(frozen=True)
class SteadyMotion:
    """Motion at constant speeds and yaw rates.

    Nobody gives way, so it suits a few sweeps around time 0, as in a training example.
    """

    poses: NDArray[np.float64]  # at time 0
    speeds: NDArray[np.float64]
    yaw_rates: NDArray[np.float64]

    def get_state(self, time_s: float) -> MotionState:
        """Return the state after each object has followed its arc for this long."""
        turns = self.yaw_rates * time_s
        chords = self.speeds * time_s * np.sinc(turns / (2 * np.pi))
        halfway, yaws = self.poses[:, 2] + turns / 2, self.poses[:, 2] + turns
        steps = np.column_stack([chords * np.cos(halfway), chords * np.sin(halfway), turns])
        rates = [self.speeds * np.cos(yaws), self.speeds * np.sin(yaws), self.yaw_rates]
        return MotionState(self.poses + steps, np.column_stack(rates))


@helper
def _wrap(difference: float) -> Any:
    return difference - PERIOD * np.rint(difference / PERIOD)


@helper
def _measure_gap(
    pose: Values, half_length: Any, half_width: Any, other: Values, size: Values
) -> Any:
    """Return a lower bound on the distance between two rectangles, negative if they overlap."""
    dx, dy = _wrap(other[0] - pose[0]), _wrap(other[1] - pose[1])
    other_length, other_width = size[0] / 2, size[1] / 2
    rough = max(abs(dx), abs(dy)) - half_length - half_width - other_length - other_width
    if rough > 0:
        return rough
    # Two rectangles are apart exactly if one of their four axes separates them.
    cos, sin = abs(np.cos(other[2] - pose[2])), abs(np.sin(other[2] - pose[2]))
    ax, ay, bx, by = np.cos(pose[2]), np.sin(pose[2]), np.cos(other[2]), np.sin(other[2])
    return max(
        abs(dx * ax + dy * ay) - half_length - other_length * cos - other_width * sin,
        abs(dy * ax - dx * ay) - half_width - other_length * sin - other_width * cos,
        abs(dx * bx + dy * by) - other_length - half_length * cos - half_width * sin,
        abs(dy * bx - dx * by) - other_width - half_length * sin - half_width * cos,
    )


@kernel(reads(float64, 2), reads(float64, 2), reads(float64, 3), reads(float64, 2), int64, float64)
def collides(
    trajectory: Values,
    sizes: Values,
    others: Values,
    other_sizes: Values,
    skip: int,
    closing_m: float,
) -> bool:
    """Return whether an object meets any other one, except number `skip`.

    `trajectory` and `sizes` hold the object's pose and its length and width at each step. `others`
    holds a trajectory for each other object, or one pose if they all stand still. No gap shrinks by
    more than `closing_m` in a step, so the steps in which it cannot close are not tested.
    """
    last = others.shape[1] - 1
    for other in range(len(others)):
        step = len(trajectory) if other == skip else 0
        while step < len(trajectory):
            half_length, half_width = sizes[step, 0] / 2, sizes[step, 1] / 2
            pose = others[other, min(step, last)]
            gap = _measure_gap(trajectory[step], half_length, half_width, pose, other_sizes[other])
            if gap < 0:
                return True
            step += 1 + int(gap / closing_m)
    return False


@kernel(reads(float64, 2), reads(float64, 2), writes(boolean))
def drop_overlapping(poses: Values, sizes: Values, kept: NDArray[np.bool_]) -> None:
    """Clear `kept` for each rectangle that overlaps an earlier one that is kept."""
    for i in range(len(poses)):
        for j in range(i):
            length, width = sizes[i, 0], sizes[i, 1]
            if kept[j] and _measure_gap(poses[i], length / 2, width / 2, poses[j], sizes[j]) < 0:
                kept[i] = False
                break


class Schedule:
    """The reserved trajectories of all moving objects from `time_s` on, and the static obstacles.

    A trajectory is accepted only if it meets no other, and it ends at rest. So an object that finds
    no new trajectory can always follow its old one, and then wait at its end.
    """

    def __init__(
        self, time_s: float, poses: Values, sizes: Values, obstacles: Values, obstacle_sizes: Values
    ) -> None:
        self.time_s = time_s
        self.trajectories = np.repeat(poses[:, None], PLAN_STEPS, axis=1)
        self._sizes = sizes
        self._obstacles, self._obstacle_sizes = obstacles[:, None].copy(), obstacle_sizes
        self._top_speed = 0.0

    def advance(self) -> None:
        """Move on by one round."""
        self.time_s += ROUND_STEPS * STEP_S
        later = np.minimum(np.arange(PLAN_STEPS) + ROUND_STEPS, PLAN_STEPS - 1)
        self.trajectories = self.trajectories.take(later, axis=1)

    def reserve(self, row: int, trajectory: Values, top_speed: float) -> None:
        """Enter an object's trajectory without testing it."""
        self.trajectories[row] = trajectory
        self._top_speed = max(self._top_speed, top_speed)

    def try_reserve(self, row: int, trajectory: Values, top_speed: float, margins: Values) -> bool:
        """Enter a trajectory if it is free, and return whether it was.

        `margins` are the metres to keep free of other road users: ahead, and on each side. There
        is none behind, where a close follower would otherwise hold its leader back for ever.
        """
        size, own_step = self._sizes[row], top_speed * STEP_S + _GAP_CHANGE_M
        ahead, beside = (margins * _MARGIN_GROWTH).T
        padded, centres = size + np.column_stack([ahead, 2 * beside]), trajectory.copy()
        centres[:, 0] += ahead / 2 * np.cos(trajectory[:, 2])
        centres[:, 1] += ahead / 2 * np.sin(trajectory[:, 2])
        closing = own_step + self._top_speed * STEP_S
        if collides(centres, padded, self.trajectories, self._sizes, row, closing):
            return False
        bare = np.tile(size, (PLAN_STEPS, 1))
        if collides(trajectory, bare, self._obstacles, self._obstacle_sizes, -1, own_step):
            return False
        self.reserve(row, trajectory, top_speed)
        return True
