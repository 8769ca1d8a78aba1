"""Test-time augmentation: detects in views, which are mirrored and rotated copies of a cloud."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transfusion_py.detector import Detector
from transfusion_py.geometry import transforms
from transfusion_py.geometry.boxes import Boxes
from transfusion_py.geometry.transforms import Transform
from transfusion_py.network.spec import unpack_outputs
from transfusion_py.offline.labelling.fusion import fuse_views
from transfusion_py.postprocess.postprocessor import Postprocessor
from transfusion_py.preprocess.decode import DecodedCloud, Rows
from transfusion_py.preprocess.densify import DensifiedCloud, PosedSweep
from transfusion_py.preprocess.frame_stats import find_skip_reason
from transfusion_py.preprocess.pillar_builder import PillarBuilder


class View(NamedTuple):
    """One augmentation: an optional left-right mirroring, a rotation about z, and a scaling."""

    mirrored: bool
    turn_deg: float
    scale: float

    @property
    def view_from_network(self) -> Transform:
        """The 4 x 4 transform that makes the view."""
        stretch = np.diag([self.scale, -self.scale if self.mirrored else self.scale, self.scale, 1])
        return transforms.from_euler(yaw=self.turn_deg) @ stretch


# The first view is the unchanged cloud. The uneven angles put the points into other pillars, but
# keep a street nearly parallel to an axis, as in most models' training data.
VIEWS = (
    View(False, 0, 1.0),
    View(True, 187, 1.0),
    View(True, -11, 1.04),
    View(False, 166, 0.96),
    View(False, 19, 1.04),
    View(True, 23, 0.96),
)


class ViewDetector:
    """Runs a detector's network on the other views of a cloud, and fuses the boxes of all views."""

    def __init__(self, detector: Detector, views: Sequence[View] = VIEWS) -> None:
        self._config, self._network, self._views = detector.config, detector.network, views
        self._build_pillars = PillarBuilder(self._config, reuse_buffers=True)
        self._postprocess = Postprocessor(self._config)

    def detect(self, points: Rows, first_view: Boxes) -> Boxes:
        """Return the fused boxes of all views, the weak ones included, in the network's frame.

        `points` are the frame's densified rows, so every view has the past sweeps too.
        `first_view` are the boxes that were found in the cloud as it is.
        """
        found = {self._views[0]: first_view}
        for view in self._views[1:]:
            if (boxes := self._detect_in_view(points, view)) is not None:
                found[view] = boxes
        return fuse_views(
            list(found.values()), lambda centres: self._count_views(centres, [*found])
        )

    def _detect_in_view(self, points: Rows, view: View) -> Boxes | None:
        """Return one view's boxes in the frame of `points`, or None if it must be skipped."""
        move = view.view_from_network
        cloud = DensifiedCloud([PosedSweep(DecodedCloud.from_rows(points), 0.0, move)], True)
        pillars = self._build_pillars(cloud, self._config.sampling_offset)
        if find_skip_reason(cloud, pillars, self._config):
            return None
        outputs = unpack_outputs(self._network(dict(pillars.tensors)))
        return self._postprocess.find_candidates(*outputs).transformed(np.linalg.inv(move))

    def _count_views(self, centres: NDArray[np.float64], views: list[View]) -> NDArray[np.int64]:
        """Count for each centre the views in which it lies on the network's grid."""
        min_xy, max_xy = np.reshape(self._config.point_cloud_range, (2, 3))[:, :2]
        positions = np.array([centres @ view.view_from_network[:2, :3].T for view in views])
        return np.asarray(((positions > min_xy) & (positions < max_xy)).all(axis=2).sum(axis=0))
