"""Leaves it to a network that has learnt from ground truth where a car ends and a truck begins."""

from pathlib import Path

import numpy as np

from transfusion_py.config import Config
from transfusion_py.geometry.boxes import Label
from transfusion_py.network.published import REMAPPER_FILE
from transfusion_py.offline.training.export import write_parameters


def write_remapper(folder: Path, config: Config) -> None:
    """Autoware's remapping, less that between the network's own classes. A file that is there stays.

    Autoware's makes a TRUCK of every CAR over 12.1 m², whatever the ground truth calls a large van.
    """
    if (folder / REMAPPER_FILE).exists():
        return
    allowed = np.reshape(config.allow_remapping_by_area_matrix, (len(Label), len(Label)))
    own = [Label[name] for name in config.class_names]
    allowed[np.ix_(own, own)] = 0
    parameters = {
        "allow_remapping_by_area_matrix": allowed.ravel().tolist(),
        "min_area_matrix": list(config.min_area_matrix),
        "max_area_matrix": list(config.max_area_matrix),
    }
    write_parameters(parameters, folder / REMAPPER_FILE)
