"""Runs the small model's two stages on one frame, with any runtime for the two graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transfusion_py.config import Config
from transfusion_py.geometry import Floats
from transfusion_py.geometry.boxes import GEOMETRY, LENGTH, YAW, Z
from transfusion_py.geometry.ground_map import estimate_ground
from transfusion_py.network import spec
from transfusion_py.network.small.cells import BackboneInputs, Pillars, build_cells, build_pillars
from transfusion_py.network.small.outlines import LONG_M, fit_ends
from transfusion_py.network.small.proposals import (
    BackboneOutputs,
    Proposals,
    build_anchor_boxes,
    decode_boxes,
    find_duplicate_vehicles,
    select_proposals,
)
from transfusion_py.network.small.sampling import RefinerInputs, describe_proposals
from transfusion_py.network.spec import Outputs, Tensors

REFINER_OUTPUTS = ("scores", "corrections")

Graph = Callable[[Any], Sequence[NDArray[Any]]]  # takes the named tuple of a graph's inputs


def group_points(rows: Floats, config: Config) -> Pillars:
    """Estimate the ground, and group the points into pillars over it."""
    _, _, min_z, reach_m, _, max_z = config.point_cloud_range
    return build_pillars(rows, estimate_ground(rows, reach_m), (min_z, max_z))


def run_stages(pillars: Pillars, config: Config, backbone: Graph, refiner: Graph) -> Outputs:
    """Propose boxes in the cells where something stands, and refine each by its own points."""
    no_scores = np.zeros((0, len(config.class_names)), np.float32)
    nothing = Outputs(_pack(np.zeros((0, len(GEOMETRY)), np.float32), no_scores, config))
    cells = build_cells(pillars)
    if not len(cells.anchors):
        return nothing
    found = BackboneOutputs(*backbone(cells.inputs))
    proposals = select_proposals(cells, found, config.class_names)
    if not len(proposals.boxes):
        return nothing
    inputs = describe_proposals(pillars, proposals, found.context)
    scores, corrections = refiner(inputs)
    has_points = inputs.shares[:, :1] > 0
    boxes, scores = decode_boxes(corrections, proposals.boxes), scores * has_points
    scores[find_duplicate_vehicles(boxes, scores, config.class_names)] = 0
    for i in np.flatnonzero((boxes[:, LENGTH] > LONG_M) & scores.any(axis=1)):
        fit_ends(boxes[i], pillars)
    return Outputs(_pack(boxes, scores, config), proposals.dropped)


def _pack(boxes: Floats, scores: Floats, config: Config) -> Tensors:
    """Return boxes in the form of TransFusion's outputs, so that one post-processing serves both."""
    values = np.zeros((spec.BOX_VALUES, len(boxes)), np.float32)
    for axis in range(Z):
        unit_m = spec.OUTPUT_STRIDE * config.voxel_size[axis]
        values[axis] = (boxes[:, axis] - config.point_cloud_range[axis]) / unit_m
    values[Z], values[LENGTH:YAW] = boxes[:, Z], np.log(boxes[:, LENGTH:YAW]).T
    directions = np.array([np.sin(boxes[:, YAW]), np.cos(boxes[:, YAW])])
    return dict(zip(spec.OUTPUTS, (scores.T[None], values[None], directions[None]), strict=True))


def make_trial_inputs(
    context_channels: int, config: Config
) -> tuple[BackboneInputs, RefinerInputs]:
    """Return inputs for both graphs, from a row of posts."""
    posts = [(x, 0, z, 0, 0) for x in np.arange(1, 9, 0.6) for z in (0, 1)]
    points = np.array(posts, np.float32)
    pillars = build_pillars(points, estimate_ground(points, 16), (-1, 2))
    cells = build_cells(pillars)
    places, count = cells.anchors[:3], 3
    heat = np.zeros((count, len(config.class_names)), np.float32)
    proposals = Proposals(build_anchor_boxes(places), np.arange(count), heat, places[:, Z])
    context = np.zeros((count, context_channels), np.float32)
    return cells.inputs, describe_proposals(pillars, proposals, context)
