"""Stopping, with the likely cause, where lifting gives wrong poses or next to none."""

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.schema import GUESS, Schema
from graformer_deploy.lifter import Lifter
from graformer_deploy.pose.frontend import Frontend, Lifts, present_points
from graformer_deploy.pose.geometry import MAX_MISFIT
from graformer_deploy.pose.people import People

_FEW = 0.1


def check_lifted(people: People, lifts: Lifts, lifter: Lifter, schema: Schema) -> None:
    """Most of those who have enough joints must fit their points, and more than a few must have enough."""
    usable, valid = np.count_nonzero(np.isfinite(lifts.misfit)), np.count_nonzero(lifts.valid)
    if 2 * valid < usable:
        misfit = np.nanmedian(lifts.misfit)
        raise InputError(
            f"{usable - valid:,} of {usable:,} poses do not fit their points, missing them by {misfit:.2f} of a "
            f"person's size; {_why_unfit(lifts, schema)}. A larger --max-misfit keeps them"
        )
    if valid > _FEW * len(people):
        return
    assert people.keypoints_px is not None
    count = np.count_nonzero(present_points(people.keypoints_px, None).any(axis=1))
    if valid <= _FEW * count:
        cause = advice_on_scores(people, lifter, schema, 0.5) or _joints_needed(lifter.frontend)
        raise InputError(f"only {valid:,} of {count:,} people could be lifted: {cause}")


def advice_on_scores(people: People, lifter: Lifter, schema: Schema, wanted_share: float) -> str | None:
    """The highest threshold with which this share of the people would be valid, as a flag to add."""
    assert people.keypoints_px is not None
    rows = np.flatnonzero(present_points(people.keypoints_px, None).any(axis=1))
    sample = people[rows[:: max(1, len(rows) // 128)]]
    current = lifter.frontend.thresholds(schema.min_score).seen
    doubt = " if they are no scores, say so with --values, and otherwise" if schema.sources["values"] == GUESS else ""
    for threshold in (0.2, 0.1, 0.05, 0.01, 0.0) if people.scores is not None and len(sample) else ():
        if threshold < current and lifter.lift_people(sample, threshold, MAX_MISFIT).valid.mean() > wanted_share:
            return f"too many of their scores are below {current:.2g};{doubt} add --min-score {threshold:g}"
    return None


def _joints_needed(frontend: Frontend) -> str:
    if frontend.prior is not None:
        return "the rest have too many hidden joints for a model that was trained on whole people; try --model body"
    needed = int(np.ceil(frontend.normalisation.min_joint_share * frontend.skeleton.joints))
    return f"the rest have fewer than the {needed} of its {frontend.skeleton.joints} joints that this model needs"


def _why_unfit(lifts: Lifts, schema: Schema) -> str:
    causes = ["too little of each person in view"] if lifts.seen.mean() < 0.6 else []
    causes.append("points in another order than their layout or names say")
    if schema.coordinates != "pixels":
        causes.append("an --image-size of the wrong shape")
    if schema.skeleton.is_hand:
        causes.append("the other --side")
    if guesses := schema.flags(GUESS):
        causes.append(f"a wrong guess among {' '.join(guesses.values())}")
    return "the likely cause is " + ", or ".join(causes)
