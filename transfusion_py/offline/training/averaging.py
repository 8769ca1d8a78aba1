"""Averages a fine-tuned network's weights with the starting model's, so that it forgets less.

The method is WiSE-FT (Wortsman et al., 2022). The average keeps most of the gain on the new data,
and most of what the starting model knew about other lidars and rare classes.
"""

from collections.abc import Callable

from transfusion_py.offline.training.checkpoint import Weights, build_network, copy_weights
from transfusion_py.offline.training.held_out import Score
from transfusion_py.offline.training.network import TrainableNetwork


def average_unless_worse(
    tuned: TrainableNetwork, start: Weights, score: Callable[[TrainableNetwork], Score]
) -> TrainableNetwork:
    """Return the average of `tuned` and `start`, or `tuned` if that validates clearly better."""
    weights = copy_weights(tuned)
    # A run that began with an earlier release's built-in model has another network than today's.
    if weights.keys() != start.keys():
        return tuned
    halfway = {
        name: (value + start[name]) / 2 if value.is_floating_point() else value
        for name, value in weights.items()
    }
    average = build_network(tuned.config, halfway).to(tuned.calibration.device)
    of_tuned = score(tuned)
    return average if score(average).ap >= of_tuned.ap - of_tuned.standard_error else tuned
