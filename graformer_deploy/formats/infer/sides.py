"""Whether hands appear as their labels say. A mirror shows the other hand, and MediaPipe's older API assumes one."""

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.convert import evidence_of_left
from graformer_deploy.formats.infer.trials import Trials
from graformer_deploy.formats.picture import camera_of
from graformer_deploy.formats.readers.labels import as_sides
from graformer_deploy.formats.schema import GUESS, Schema


def settle_sides(trials: Trials, schema: Schema) -> Schema:
    is_listed = schema.side not in (None, "left", "right")
    if trials.lift is None or schema.layout != "hand21" or schema.side_labels is not None or is_listed:
        return schema
    sample, detected = trials.sample, trials.detections(schema)
    has_z = detected.depth is not None and bool((np.abs(np.diff(detected.depth, axis=1)) > 0).any())
    labels = as_sides(sample.labels["side"]) if "side" in sample.labels else None
    is_labelled = labels is not None and (labels != "").any()
    if not is_labelled and schema.side is None:
        return schema.settled(GUESS, side_labels="z" if has_z else None)
    is_like_mediapipe = has_z or (is_labelled and schema.coordinates == "fractions")
    if not (is_like_mediapipe and trials.is_home_made(schema)):
        return schema
    if labels is None or not is_labelled:
        labels = np.full(len(sample), schema.side)
    if has_z:
        left = evidence_of_left(detected, camera_of(sample, schema), trials.lift, schema.min_score)
        is_swapped = np.nansum(left[labels == "right"]) > np.nansum(left[labels == "left"])
        return schema.settled(GUESS, side_labels="swapped" if is_swapped else "true")
    if schema.side is not None and schema.side not in labels:
        return schema.settled(GUESS, side_labels="swapped")  # the user sees the other hand
    raise InputError(
        "it has no z to tell whether its hands appear as their labels say; add --side-labels swapped if they are "
        "from MediaPipe's `solutions.hands`, or else --side-labels true"
    )
