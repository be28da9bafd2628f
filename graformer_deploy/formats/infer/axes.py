"""Which way x and y run. People are mostly upright, and a detector's z shows whether they are mirrored."""

from dataclasses import replace

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.convert import depth_agreement
from graformer_deploy.formats.infer.trials import FACE, HIPS, SHOULDERS, Trials
from graformer_deploy.formats.point_order import known_layouts
from graformer_deploy.formats.recurrence import known_median
from graformer_deploy.formats.schema import DEFAULT, FILE, GUESS, Schema
from graformer_deploy.pose.layouts import layout_matrix

_NEARLY_ALL = 0.9
_FEW_POSES, _MANY_POSES = 5, 64  # whose z must show a mirror strongly, or only steadily


def settle_axes(trials: Trials, schema: Schema) -> Schema:
    if trials.sample.layout is not None:
        schema = schema.settled(FILE, axes="xy")
    if not schema.skeleton.has_body:
        return schema.settled(DEFAULT, axes="xy")
    seems_mirrored = schema.mirrored is None and _z_shows_a_mirror(trials, schema)
    is_mediapipe = schema.layout == "mediapipe33" or len(trials.sample.point_names or ()) == 33
    is_mediapipe = is_mediapipe and trials.detections(schema).depth is not None
    if schema.axes is None:
        _refuse_fallen(trials, schema, may_lie=is_mediapipe and not seems_mirrored, seems_mirrored=seems_mirrored)
    if not seems_mirrored:
        return schema.settled(GUESS, axes="xy")
    if is_mediapipe and schema.coordinates == "fractions" and schema.axes is None:  # so its z grows with distance
        return schema.settled(GUESS, axes="xy", mirrored=True)
    raise InputError(
        "its z suits people who are the mirror image of its points; add --mirrored if x was flipped after detection, "
        "or --no-mirrored if z grows towards the camera. If that value is no z, say what it is with --values"
    )


def _z_shows_a_mirror(trials: Trials, schema: Schema) -> bool:
    """Mirrored points lift to a person who is turned inside out, so that our depths run against the detector's."""
    detected = trials.detections(schema)
    if trials.lift is None or detected.depth is None or len(detected.row) < _FEW_POSES:
        return False
    matrix = layout_matrix(known_layouts(schema.skeleton)[str(detected.layout)], schema.skeleton)
    if matrix is None:
        return False
    depth = np.nan_to_num(detected.depth) @ matrix.T
    as_given, flipped = (depth_agreement(trials.lifts(replace(schema, mirrored=flip)), depth) for flip in (False, True))
    gain = known_median(flipped - as_given)  # in correlation
    is_strong, is_steady = known_median(as_given) < 0 and gain > 0.8, len(depth) > _MANY_POSES and gain > 0.3
    return gain < np.inf and (is_strong or is_steady)


def _refuse_fallen(trials: Trials, schema: Schema, may_lie: bool, seems_mirrored: bool) -> None:
    """People who are nearly all sideways or upside down. 2D points do not tell a flip from a turn."""
    hips, shoulders, head = (trials.middle(schema, names) for names in (HIPS, SHOULDERS, (*FACE, "head")))
    up = np.where(np.isnan(hips), head - shoulders, shoulders - hips)
    up = up[np.isfinite(up)]
    sideways = np.abs(up.real) > np.abs(up.imag)
    if not len(up) or np.mean(sideways | (up.imag > 0)) < _NEARLY_ALL or (may_lie and sideways.mean() > 0.5):
        return
    heads_left = np.mean(up.real < 0) > 0.5
    degrees = ((schema.rotate or 0) + (180 if sideways.mean() <= 0.5 else 90 if heads_left else 270)) % 360
    advice = f"--axes xy if they really are, or --rotate {degrees} if the camera was"
    if sideways.mean() <= 0.5:
        flip = "" if schema.rotate else "--axes y-up if y counts from the bottom, "
        raise InputError(f"nearly everyone is upside down; add {flip}{advice}")
    like_movenet = schema.coordinates == "fractions" and trials.sample.values.shape[1:] == (17, 3)
    if heads_left and (like_movenet or seems_mirrored):
        advice = f"--axes yx if each point is y, x (MoveNet's is), {advice}"
    elif heads_left:  # with x and y exchanged, heads are never to the right
        advice += ". Only if each point is stored as y, x, add --axes yx: it would mirror anybody else"
    raise InputError(f"nearly everyone is sideways; add {advice}")
