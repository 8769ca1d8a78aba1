"""The table in which road users reserve their trajectories, so that no two of them ever collide."""

import numpy as np
from numpy.typing import NDArray

from transfusion_py.offline.simulation.motion.collisions import collides

Array = NDArray[np.float64]

STEP_S = 0.1
# A round has this many steps. Every road user may plan anew once per round.
ROUND_STEPS = 10
PLAN_STEPS = 240  # long enough to walk across the widest road
PLAN_TIMES = np.arange(PLAN_STEPS) * STEP_S

# Safety margins grow from 0 over 1.5 s, so that a road user who is too close can still move away.
_MARGIN_GROWTH = np.minimum(PLAN_TIMES / 1.5, 1)[:, None]
# Turning and growing margins can shrink a gap by at most this much in one step.
_GAP_CHANGE_M = 0.6


class Schedule:
    """The reserved trajectories of all moving objects from `time_s` on, and the static obstacles.

    A trajectory is accepted only if it meets no other, and it ends at rest. So an object that finds
    no new trajectory can always follow its old one, and then wait at its end.
    """

    def __init__(
        self, time_s: float, poses: Array, sizes: Array, obstacles: Array, obstacle_sizes: Array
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

    def reserve(self, row: int, trajectory: Array, top_speed: float) -> None:
        """Enter an object's trajectory without testing it."""
        self.trajectories[row] = trajectory
        self._top_speed = max(self._top_speed, top_speed)

    def try_reserve(self, row: int, trajectory: Array, top_speed: float, margins: Array) -> bool:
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
