"""Trying a reading of a file on a few of its people."""

from typing import NamedTuple

import numpy as np

from graformer_deploy.formats.convert import Detections, Lift, detections, each_hand
from graformer_deploy.formats.picture import camera_of
from graformer_deploy.formats.point_order import BOTH_HANDS, known_layouts
from graformer_deploy.formats.readers.rows import Rows
from graformer_deploy.formats.schema import Schema
from graformer_deploy.pose.frontend import Lifts, present_points

FACE = ("nose", "left_eye", "right_eye", "left_ear", "right_ear")
SHOULDERS, HIPS = ("left_shoulder", "right_shoulder"), ("left_hip", "right_hip")


class Trials(NamedTuple):
    sample: Rows
    lift: Lift | None

    def is_home_made(self, schema: Schema) -> bool:
        """Whether it is neither a detector's own format nor an npz that states its layout."""
        return schema.usual_layouts is None and self.sample.layout is None

    def detections(self, schema: Schema) -> Detections:
        """Hands are taken for right ones, unless they are a whole body's."""
        detected = detections(self.sample, schema, camera_of(self.sample, schema))
        return (
            each_hand(detected)
            if detected.layout == BOTH_HANDS
            else detected._replace(side=np.full(len(detected.row), "right"))
        )

    def lifts(self, schema: Schema) -> Lifts:
        assert self.lift is not None
        return self.lift(self.detections(schema).people(camera_of(self.sample, schema)), schema.min_score, np.inf)

    def seen(self, schema: Schema, names: tuple[str, ...]) -> np.ndarray:
        """These points as x + iy, (N, those that the layout has). NaN where one was not seen."""
        detected = self.detections(schema)
        order = known_layouts(schema.skeleton)[str(detected.layout)]
        points = np.where(present_points(detected.xy, detected.scores, schema.min_score), detected.xy @ [1, 1j], np.nan)
        return points[:, [order.index(name) for name in names if name in order]]

    def middle(self, schema: Schema, names: tuple[str, ...]) -> np.ndarray:
        """The mean of those of these points that were seen."""
        points = self.seen(schema, names)
        return np.nansum(points, axis=1) / np.isfinite(points).sum(axis=1)
