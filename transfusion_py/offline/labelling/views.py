"""Test-time augmentation: detects in mirrored and turned views of a cloud."""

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
    """A way to show a cloud to the network: mirrored left to right or not, then turned and scaled."""

    mirrored: bool
    turn_deg: float
    scale: float

    @property
    def view_from_network(self) -> Transform:
        """The 4 x 4 transform that makes the view."""
        stretch = np.diag([self.scale, -self.scale if self.mirrored else self.scale, self.scale, 1])
        return transforms.from_euler(yaw=self.turn_deg) @ stretch


# The first is the cloud as it is. The odd angles put the points into other pillars, while a street
# stays near an axis, as in the data on which most models were trained.
VIEWS = (
    View(False, 0, 1.0),
    View(True, 187, 1.0),
    View(True, -11, 1.04),
    View(False, 166, 0.96),
    View(False, 19, 1.04),
    View(True, 23, 0.96),
)


class ViewDetector:
    """Runs a detector's network on more views of a frame in which it has already detected."""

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
        """Return one view's boxes in the frame of `points`, or None if the network cannot take it."""
        move = view.view_from_network
        cloud = DensifiedCloud([PosedSweep(DecodedCloud.from_rows(points), 0.0, move)], True)
        pillars = self._build_pillars(cloud, self._config.sampling_offset)
        if find_skip_reason(cloud, pillars, self._config):
            return None
        outputs = unpack_outputs(self._network(dict(pillars.tensors)))
        return self._postprocess.find_candidates(*outputs).transformed(np.linalg.inv(move))

    def _count_views(self, centres: NDArray[np.float64], views: list[View]) -> NDArray[np.int64]:
        """Count for each centre the views in which it lies on the network's grid."""
        least, most = np.reshape(self._config.point_cloud_range, (2, 3))[:, :2]
        places = np.array([centres @ view.view_from_network[:2, :3].T for view in views])
        return np.asarray(((places > least) & (places < most)).all(axis=2).sum(axis=0))
