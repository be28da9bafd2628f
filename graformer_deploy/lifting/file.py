"""Lifting all the people in a file."""

from dataclasses import replace

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.detections import Detections
from graformer_deploy.formats.lifted import Lifted
from graformer_deploy.lifter import Lifter
from graformer_deploy.motion.smoothing import Smoother
from graformer_deploy.motion.tracks import complete_tracks, frame_slices, outlines
from graformer_deploy.pose.frontend import present_points

_ROWS_AT_ONCE = 16_384  # keeps the geometry's temporaries small


def lift_all(lifter: Lifter, found: Detections, min_score: float | None = None) -> Lifted:
    poses, roots, shapes = [], [], []
    for start in range(0, len(found), _ROWS_AT_ONCE):
        part = found[start : start + _ROWS_AT_ONCE]
        camera = part.layout, part.image_size, part.scores, part.focal_px, part.side, min_score
        poses.append(lifter.lift(part.points, *camera))
        if part.focal_px is not None:
            roots.append(lifter.locate(poses[-1], part.points, *camera))
        shapes.append(outlines(part.points.astype(float), present_points(part.points, part.scores, min_score)))
    track = complete_tracks(found.frame, found.track, found.side, np.concatenate(shapes))
    return Lifted(
        found, track, lifter.frontend.skeleton, np.concatenate(poses), np.concatenate(roots) if roots else None
    )


def smoothed(lifted: Lifted, fps: float) -> Lifted:
    if not 0 < fps < np.inf:
        raise InputError(f"the frame rate is {fps}; expected a positive number")
    found, smoother, joints = lifted.detections, Smoother(), lifted.skeleton.joints
    parts = [lifted.positions_m] if lifted.root_m is None else [lifted.positions_m, lifted.root_m[:, None]]
    poses = np.concatenate(parts, axis=1)
    keys = (2 * lifted.track + (0 if found.side is None else found.side == "left")).tolist()  # one person has two hands
    for rows in frame_slices(found.frame):
        poses[rows] = smoother.update(poses[rows], keys[rows], int(found.frame[rows.start] - found.frame[0]) / fps)
    return replace(lifted, positions_m=poses[:, :joints], root_m=None if lifted.root_m is None else poses[:, joints])
