"""The state of all objects at one time, and the simplest motion that gives it."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

EGO = 0  # the row of the object that carries the sensors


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
