"""Leaves it to a network that has learnt from ground truth where a car ends and a truck begins."""

from pathlib import Path

import numpy as np

from transfusion_py.geometry.boxes import Label
from transfusion_py.network.published import REMAPPER_FILE
from transfusion_py.offline.training.export import write_parameters
from transfusion_py.offline.training.recipe import MODEL_CONFIG


def write_remapper(folder: Path) -> None:
    """Autoware's remapping, less that between the network's own classes. A file that is there stays.

    Autoware's makes a TRUCK of every CAR over 12.1 m², whatever the ground truth calls a large van.
    """
    if (folder / REMAPPER_FILE).exists():
        return
    allowed = np.reshape(MODEL_CONFIG.allow_remapping_by_area_matrix, (len(Label), len(Label)))
    own = [Label[name] for name in MODEL_CONFIG.class_names]
    allowed[np.ix_(own, own)] = 0
    parameters = {
        "allow_remapping_by_area_matrix": allowed.ravel().tolist(),
        "min_area_matrix": list(MODEL_CONFIG.min_area_matrix),
        "max_area_matrix": list(MODEL_CONFIG.max_area_matrix),
    }
    write_parameters(parameters, folder / REMAPPER_FILE)
