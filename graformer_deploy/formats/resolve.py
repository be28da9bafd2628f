"""Settling what a file leaves open, from its own clues and the user's flags: the camera, units, axes and sides.

`in_pixels` comes first, then `point_order.in_layout`, then `with_sides`. `lifting` does the same with a model's help.
"""

from dataclasses import replace

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.point_order import in_layout, only_layout
from graformer_deploy.formats.readers.points import sample_of
from graformer_deploy.formats.reading import Axes, Reading
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.frontend import MIN_PIXEL, present_points
from graformer_deploy.pose.layouts import LAYOUTS
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import HAND21, Skeleton

_MAX_OFF_CENTRE = 0.15  # of the image's width or height
_MAX_SHARE_OUTSIDE = 0.25  # of the people; a detector sees nobody who is wholly outside its image


def resolve(reading: Reading, skeleton: Skeleton, hints: Hints) -> People:
    """The people in pixels and in a named layout, where that can be told without a model."""
    reading = in_pixels(reading, hints)
    reading = in_layout(reading, only_layout(reading, skeleton, hints.layout), skeleton, hints.min_score)
    return with_sides(reading, skeleton, hints.side).people


def in_pixels(reading: Reading, hints: Hints, check_size: bool = True) -> Reading:
    """With its camera, and its points as pixels with x to the right and y down.

    `check_size` refuses an image size that many of the people are outside.
    """
    camera = _camera(reading.people.camera, hints)
    fractions = reading.fractions or _are_fractions(reading.points)
    axes = hints.axes or reading.axes
    points = reading.points
    if fractions and camera is None:
        raise InputError("its points are fractions of the image's width and height; add --image-size WxH")
    if fractions or axes != "xy":
        points = _converted(points, camera, axes, fractions)
    frames = reading.people.frames
    if frames is not None and hints.fps is not None:
        frames = replace(frames, fps=hints.fps, time_s=None)
    reading = reading.with_people(keypoints_px=points, camera=camera, frames=frames)
    if check_size:
        _refuse_people_outside(reading.people)

    like_mediapipe = not reading.axes_certain and (fractions or reading.depth is not None)
    if like_mediapipe and reading.depth is not None and points.shape[1] == HAND21.joints:
        reading = _without_unfilled_scores(reading)
    if reading.depth is not None and not (np.abs(np.diff(sample_of(reading.depth), axis=1)) > 0).any():
        reading = replace(reading, depth=None)  # a z that only fills its column
    mediapipe_body = like_mediapipe and reading.depth is not None and points.shape[1] == len(LAYOUTS["mediapipe33"])
    axes_certain = reading.axes_certain or mediapipe_body or hints.axes is not None
    return replace(reading, fractions=fractions, axes=axes, axes_certain=axes_certain, sides_certain=not like_mediapipe)


def _camera(own: Camera | None, hints: Hints) -> Camera | None:
    if hints.camera is not None:
        if hints.focal_px is not None:
            raise InputError("--camera takes the place of --focal-px; give one or the other")
        if own is not None and hints.image_size is None:
            _check_calibrated_size(hints.camera, np.reshape(own.image_size, (-1, 2))[0])
        own = hints.camera
    if own is None:
        if hints.focal_px is not None and hints.image_size is None:
            raise InputError("a focal length needs the image size too; add --image-size WxH")
        return Camera.of(hints.image_size, hints.focal_px)
    if hints.focal_px is not None:
        return Camera(hints.image_size or own.image_size, hints.focal_px, world_to_camera=own.world_to_camera)
    if hints.image_size is None:
        return own
    _check_calibrated_size(own, np.array(hints.image_size))
    return replace(own, image_size=np.array(hints.image_size))


def _check_calibrated_size(camera: Camera, size: np.ndarray) -> None:
    """A calibration holds only for images of its own size. Where it states none, its centre must be near theirs."""
    if camera.centre_px is None or (camera.image_size == size).all():
        return
    states_no_size = np.allclose(camera.image_size, 2 * camera.centre_px)
    if not states_no_size or np.abs(camera.centre_px / size - 0.5).max() > _MAX_OFF_CENTRE:
        width, height = np.reshape(camera.image_size, (-1, 2))[0]
        raise InputError(
            f"the calibration is for images of {width:.0f}x{height:.0f}, not {size[0]:.0f}x{size[1]:.0f}; "
            "scale its matrix and its size to the images that the detector saw"
        )


def _are_fractions(points: np.ndarray) -> bool:
    sample = sample_of(points)
    values = sample[present_points(sample, None)]
    if not values.size or np.mean(np.abs(values) < MIN_PIXEL) <= 0.9:
        return False
    if np.mean(values < 0) > 0.2:
        raise InputError("its points lie around zero, like metres or a network's input; expected pixels or 0 to 1")
    return True


def _converted(points: np.ndarray, camera: Camera | None, axes: Axes, fractions: bool) -> np.ndarray:
    """A sentinel becomes NaN first, since it would be none afterwards."""
    points = np.where(present_points(points, None)[..., None], points[..., ::-1] if axes == "yx" else points, np.nan)
    size = None if camera is None else np.reshape(camera.image_size, (-1, 1, 2)).astype(np.float32)
    if fractions and size is not None:
        points *= size
    if axes == "y-up":
        height = size[..., 1] if size is not None else np.nan_to_num(points[..., 1]).max() + 1
        points[..., 1] = height - points[..., 1]
    return points


def _without_unfilled_scores(reading: Reading) -> Reading:
    """MediaPipe's hands have a `visibility`, which it leaves at 0."""
    scores = reading.people.scores
    return reading.with_people(scores=None) if scores is not None and not (scores > 0).any() else reading


def _refuse_people_outside(people: People) -> None:
    sample = people[sample_of(np.arange(len(people)))]
    if sample.camera is None or sample.keypoints_px is None:
        return
    points, size = sample.keypoints_px, np.reshape(sample.camera.image_size, (-1, 1, 2))
    present = present_points(points, sample.scores)
    inside = present & ((points >= 0) & (points <= size)).all(axis=2)
    outside = (10 * inside.sum(axis=1) < present.sum(axis=1))[present.any(axis=1)]
    if outside.size and outside.mean() > _MAX_SHARE_OUTSIDE:
        (width, height), (right, bottom) = size[0, 0], points[present].max(axis=0)
        raise InputError(
            f"no camera gives these points: {outside.mean():.0%} of the people are outside an image of "
            f"{width:.0f}x{height:.0f}, and points reach ({right:.0f}, {bottom:.0f}); "
            "give the size of the images that the detector saw with --image-size"
        )


def with_sides(reading: Reading, skeleton: Skeleton, asked: str | None) -> Reading:
    """A row for each hand. Where the file tells the sides, `asked` picks one; otherwise it supplies it."""
    if not skeleton.is_hand:
        return reading.with_people(side=None)
    if asked not in (None, "left", "right"):
        raise InputError(f"the side is {asked!r}; expected left or right")
    if reading.people.layout != "hand21" and reading.people.positions_m is None:
        reading = reading[np.arange(len(reading)).repeat(2)].with_people(side=np.tile(["left", "right"], len(reading)))
    side = np.full(len(reading), "") if reading.people.side is None else reading.people.side
    if asked is None and present_points(reading.points[side == ""], None).any():
        raise InputError("it does not say which hands are left and which right; add --side left or --side right")
    side = np.where(side == "", asked or "right", side)
    reading = reading.with_people(side=side)
    if reading.people.layout != "hand21":
        reading = _hands_of_bodies(reading, side == "left")
    return reading if asked is None else reading[side == asked]


def other_side(side: np.ndarray) -> np.ndarray:
    return np.where(side == "", "", np.where(side == "left", "right", "left"))


def _hands_of_bodies(reading: Reading, left: np.ndarray) -> Reading:
    """One hand from each row of a whole-body layout."""
    names, scores = LAYOUTS[str(reading.people.layout)], reading.people.scores
    lefts, rights = ([names.index(f"{side}_hand_{name}") for name in HAND21.joint_names] for side in ("left", "right"))
    at = np.arange(len(left))[:, None], np.where(left[:, None], lefts, rights)
    hands = reading.with_people(keypoints_px=reading.points[at], scores=None if scores is None else scores[at])
    return replace(hands.with_people(layout="hand21"), depth=None)
