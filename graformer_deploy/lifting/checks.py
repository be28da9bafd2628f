"""Stopping, with the likely cause, where lifting gives wrong poses or next to none."""

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.schema import GUESS, Schema
from graformer_deploy.pose.frontend import Frontend, Lifts, present_points
from graformer_deploy.pose.people import People

_FEW = 0.1


def check_lifted(people: People, lifts: Lifts, frontend: Frontend, schema: Schema) -> None:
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
        needed = int(np.ceil(frontend.normalisation.min_joint_share * frontend.skeleton.joints))
        too_few = (
            f"the rest have fewer than the {needed} of its {frontend.skeleton.joints} joints that this model needs"
        )
        cause = advice_on_scores(people, frontend, schema, 0.5) or too_few
        raise InputError(f"only {valid:,} of {count:,} people could be lifted: {cause}")


def advice_on_scores(people: People, frontend: Frontend, schema: Schema, wanted_share: float) -> str | None:
    """The highest threshold that would leave this share of the people with enough joints, as a flag to add."""
    assert people.keypoints_px is not None
    rows = np.flatnonzero(present_points(people.keypoints_px, None).any(axis=1))
    rows = rows[:: max(1, len(rows) // 128)]
    sample, points = people[rows], people.keypoints_px[rows]

    def usable_share(threshold: float) -> float:
        batch = frontend.batch(points, sample.layout, sample.scores, sample.camera, sample.side, threshold)
        return float(frontend.prepare(batch).usable.mean())

    current = frontend.thresholds(schema.min_score).seen
    doubt = " if they are no scores, say so with --values, and otherwise" if schema.sources["values"] == GUESS else ""
    for threshold in (0.2, 0.1, 0.05, 0.01, 0.0) if people.scores is not None and len(sample) else ():
        if threshold < current and usable_share(threshold) > wanted_share:
            return f"too many of their scores are below {current:.2g};{doubt} add --min-score {threshold:g}"
    return None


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
