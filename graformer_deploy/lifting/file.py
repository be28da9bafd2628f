"""Lifting all the people in a file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.lifted import Lifted
from graformer_deploy.formats.point_order import in_layout
from graformer_deploy.formats.readers import read_raw, reading
from graformer_deploy.formats.reading import Reading
from graformer_deploy.formats.resolve import in_pixels
from graformer_deploy.lifter import Lifter
from graformer_deploy.lifting.checks import advice_on_scores, check_axes, check_image_size, check_lifted
from graformer_deploy.lifting.interpret import choose_layout, with_seen_sides
from graformer_deploy.motion.options import MotionOptions
from graformer_deploy.motion.tracks import link_people
from graformer_deploy.pose.frontend import present_points
from graformer_deploy.pose.geometry import MAX_MISFIT


class LiftedFile(NamedTuple):
    lifted: Lifted
    reading: Reading
    layout: str  # the file's own
    too_few_joints: int
    unfit: int


def lift_file(
    path: Path, lifter: Lifter, hints: Hints, options: MotionOptions | None = None, max_misfit: float = MAX_MISFIT
) -> LiftedFile:
    """Read, track, lift and refine. Raises InputError, with the likely cause, where most of the poses would be wrong.

    Args:
        path: A detector's file or folder.
        lifter: The model.
        hints: What the user says about the file.
        options: What to make of the poses; by default, nothing more.
        max_misfit: As in `Lifter.lift`.
    """
    options, skeleton = options or MotionOptions(), lifter.frontend.skeleton
    with reading(path):
        settled, layout = read_settled(path, lifter, hints)
        if max_misfit <= MAX_MISFIT:
            check_image_size(settled, lifter, hints.min_score)
    people = settled.people
    track = link_people(people, present_points(settled.points, people.scores, hints.min_score))
    lifts = lifter.lift_people(people, hints.min_score, max_misfit)
    with reading(path):
        check_lifted(settled, lifts, lifter.frontend, hints.min_score)
    roots = None if people.camera is None else lifts.roots
    lifted = Lifted(people, track, skeleton, lifts.poses, roots, lifts.seen).refined(options)
    too_few = np.isnan(lifts.misfit)
    if too_few.mean() > 0.25 and (advice := advice_on_scores(settled, lifter.frontend, hints.min_score, 0.9)):
        settled = settled.with_note(f"Many people have too few joints: {advice}.")
    lost = ~lifted.valid  # smoothing bridges short gaps
    return LiftedFile(lifted, settled, layout, int((lost & too_few).sum()), int((lost & ~too_few).sum()))


def read_settled(path: Path, lifter: Lifter, hints: Hints) -> tuple[Reading, str]:
    """A file's people in pixels, in one of the model's layouts and sorted by frame; and the file's own layout."""
    skeleton = lifter.frontend.skeleton
    settled = in_pixels(read_raw(path, skeleton.is_hand), hints)
    layout = choose_layout(settled, lifter, hints)
    settled = in_layout(settled, layout, skeleton, hints.min_score)
    check_axes(settled, lifter.frontend, hints.min_score)
    settled = with_seen_sides(settled, lifter, hints)
    if not len(settled):
        raise InputError(f"it holds no {hints.side} hand; leave out --side")
    _, frame_index = settled.people.timeline
    if (np.diff(frame_index) < 0).any():
        settled = settled[np.argsort(frame_index, kind="stable")]
    return settled, layout
