"""What the writers write: the people of a file, lifted."""

from dataclasses import dataclass

import numpy as np

from graformer_deploy.formats.detections import Detections
from graformer_deploy.pose.skeleton import Skeleton


@dataclass(frozen=True)
class Lifted:
    detections: Detections
    track: np.ndarray
    skeleton: Skeleton
    positions_m: np.ndarray  # (N, J, 3), NaN where a person had too few joints
    root_m: np.ndarray | None  # (N, 3), where the focal length is known

    @property
    def valid(self) -> np.ndarray:
        return ~np.isnan(self.positions_m[:, 0, 0])
