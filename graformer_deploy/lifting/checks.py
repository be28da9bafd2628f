"""Stopping, with the likely cause, where a whole file would give wrong poses or next to none."""

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.reading import Reading
from graformer_deploy.lifter import Lifter
from graformer_deploy.lifting.interpret import clearly_worse, median_misfit, sample_with_points
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.frontend import Frontend, Lifts, present_points

_NEARLY_ALL = 0.9
_SURE_SCORE = 0.8
_GOOD_FIT = 0.05  # whole people from a real detector mostly have a median misfit below this
_TRUNK = [("pelvis", "thorax"), ("thorax", "head")]  # from below to above; the first that somebody has


def check_axes(reading: Reading, frontend: Frontend, min_score: float | None) -> None:
    """Where nothing fixes the axes, people who are nearly all sideways or upside down mean that they are wrong."""
    names = frontend.skeleton.joint_names
    if reading.axes_certain or not {"pelvis", "thorax", "head"} <= set(names):
        return
    sample = sample_with_points(reading)
    joints, found = frontend.joints(sample.points, sample.people.layout, sample.people.scores, min_score=min_score)
    joints = np.where(found[..., None], joints, np.nan)
    trunk, neck = (joints[:, names.index(above)] - joints[:, names.index(below)] for below, above in _TRUNK)
    up = np.where(np.isnan(trunk), neck, trunk)
    right, down = up[np.isfinite(up).all(axis=1)].T
    sideways = np.abs(right) > np.abs(down)
    if not len(right) or np.mean(sideways | (down > 0)) < _NEARLY_ALL:
        return
    confirm = f"--axes {reading.axes} if they really are"
    if sideways.mean() > 0.5:
        swap = "--axes xy if each point is x, y" if reading.axes == "yx" else "--axes yx if each point is y, x"
        raise InputError(f"nearly everyone is sideways; add {swap} (MoveNet's is y, x), or {confirm}")
    raise InputError(f"nearly everyone is upside down; add --axes y-up if y counts from the bottom, or {confirm}")


def check_image_size(reading: Reading, lifter: Lifter, min_score: float | None) -> None:
    """Refuse an image size that is clearly the height and then the width, and points that are percentages of it."""
    sample = sample_with_points(reading)
    camera = sample.people.camera
    if camera is None or camera.centre_px is not None or not len(sample):
        return
    sizes = np.reshape(camera.image_size, (-1, 2))
    if (sizes != sizes[0]).any():
        return
    width, height = size = sizes[0]
    if _suit_turned_size(sample, size, lifter, min_score):
        raise InputError(
            f"its points suit images of {height:.0f}x{width:.0f} far better than {width:.0f}x{height:.0f}; "
            "give --image-size as the width and then the height. A larger --max-misfit keeps this size"
        )
    found = sample.points[present_points(sample.points, sample.people.scores, min_score)]
    if not reading.fractions and size.min() >= 300 and found.size and np.mean(found <= 100) > 0.95:
        raise InputError(
            "its points are all in the image's top left 100x100 pixels; if they are percentages, divide them by 100"
        )


def _suit_turned_size(sample: Reading, size: np.ndarray, lifter: Lifter, min_score: float | None) -> bool:
    """Fractions of the wrong size give stretched people. Pixels give sure points far outside the image."""
    people, turned = sample.people, size[::-1]
    if sample.fractions:
        stretch = (turned / size).astype(np.float32)
        other = sample.with_people(keypoints_px=sample.points * stretch, camera=Camera(turned)).people
        misfit = median_misfit(people, lifter, min_score)
        return misfit > _GOOD_FIT and clearly_worse(misfit, median_misfit(other, lifter, min_score))
    if people.scores is None:  # some detectors guess at points beyond the image
        return False
    sure = present_points(sample.points, people.scores, _SURE_SCORE)[..., None]
    far_outside = (sure & (sample.points > 1.03 * size)).any(axis=(1, 2))
    return far_outside.mean() > 0.5 and not (sure & (sample.points > turned)).any()


def check_lifted(reading: Reading, lifts: Lifts, frontend: Frontend, min_score: float | None) -> None:
    """Most of those who have enough joints must fit their points, and more than a few must have enough."""
    usable, valid = np.count_nonzero(np.isfinite(lifts.misfit)), np.count_nonzero(lifts.valid)
    if 2 * valid < usable:
        misfit = np.nanmedian(lifts.misfit)
        raise InputError(
            f"{usable - valid:,} of {usable:,} poses do not fit their points, missing them by {misfit:.2f} of a "
            f"person's size; {_why_unfit(reading, lifts, frontend)}. A larger --max-misfit keeps them"
        )
    if valid > (1 - _NEARLY_ALL) * len(reading):
        return
    people = np.count_nonzero(present_points(reading.points, None).any(axis=1))
    if not people:
        raise InputError("it holds no people: every point is empty, zero or negative")
    if valid <= (1 - _NEARLY_ALL) * people:
        raise InputError(
            f"only {valid:,} of {people:,} people could be lifted: {_why_few(reading, frontend, min_score)}"
        )


def _why_unfit(reading: Reading, lifts: Lifts, frontend: Frontend) -> str:
    causes = ["too little of each person in view"] if lifts.seen.mean() < 0.6 else []
    causes.append("points in another order than their layout or names say")
    if reading.fractions:
        causes.append("an --image-size of the wrong shape")
    if not reading.axes_certain:
        causes.append("other axes (--axes)")
    if frontend.skeleton.is_hand:
        causes.append("the other --side")
    return "the likely cause is " + ", or ".join(causes)


def _why_few(reading: Reading, frontend: Frontend, min_score: float | None) -> str:
    needed = int(np.ceil(frontend.normalisation.min_joint_share * frontend.skeleton.joints))
    too_few = f"the rest have fewer than the {needed} of its {frontend.skeleton.joints} joints that this model needs"
    return advice_on_scores(reading, frontend, min_score, 0.5) or too_few


def advice_on_scores(reading: Reading, frontend: Frontend, min_score: float | None, wanted_share: float) -> str | None:
    """The highest threshold that would leave this share of the people with enough joints, as a flag to add."""
    sample = sample_with_points(reading)
    people = sample.people

    def usable_share(threshold: float) -> float:
        batch = frontend.batch(sample.points, people.layout, people.scores, people.camera, people.side, threshold)
        return float(frontend.prepare(batch).usable.mean())

    current = frontend.thresholds(min_score).seen
    for threshold in (0.2, 0.1, 0.05, 0.01, 0.0) if people.scores is not None else ():
        if threshold < current and usable_share(threshold) > wanted_share:
            return f"too many of their scores are below {current:.2g}; add --min-score {threshold:g}"
    return None
