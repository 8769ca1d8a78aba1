"""Writes the class remapping of a network that has learnt from ground truth."""

from pathlib import Path

import numpy as np

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import Label
from transfusion_py.network.published import REMAPPER_FILE
from transfusion_py.offline.training.export import write_parameters


def write_remapper(folder: Path, config: Config) -> None:
    """Write Autoware's class remapping, without the rules between the network's own classes.

    Autoware makes a TRUCK of every CAR over 12.1 m². A network that has learnt from ground truth
    knows better what its user calls a large van.
    """
    allowed = np.reshape(config.allow_remapping_by_area_matrix, (len(Label), len(Label)))
    own = [Label[name] for name in config.class_names]
    allowed[np.ix_(own, own)] = 0
    parameters = {
        "allow_remapping_by_area_matrix": allowed.ravel().tolist(),
        "min_area_matrix": list(config.min_area_matrix),
        "max_area_matrix": list(config.max_area_matrix),
    }
    write_parameters(parameters, folder / REMAPPER_FILE)
