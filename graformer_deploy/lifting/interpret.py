"""Settling a file's layout and its hands' sides with the model's help: a wrong guess gives poses that do not fit."""

from contextlib import suppress

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.point_order import (
    expected_layouts,
    in_layout,
    larger_layouts,
    possible_layouts,
    unclear_layout,
)
from graformer_deploy.formats.reading import Reading
from graformer_deploy.formats.resolve import other_side, with_sides
from graformer_deploy.lifter import Lifter
from graformer_deploy.pose.frontend import Lifts, present_points
from graformer_deploy.pose.geometry import MAX_MISFIT
from graformer_deploy.pose.people import People

_SAMPLE = 128
_POOR_FIT = MAX_MISFIT * 2 / 3
_CLEAR_RATIO, _CLEAR_MARGIN = 1.4, 0.01  # how much worse a layout must fit than the best to be ruled out


def sample_with_points(reading: Reading) -> Reading:
    """A few of the people who have any points, from all through the file."""
    spread = reading[:: max(1, len(reading) // (16 * _SAMPLE))]
    rows = np.flatnonzero(present_points(spread.points, None).any(axis=1))
    return spread[rows[:: max(1, -(-len(rows) // _SAMPLE))]]


def median_misfit(people: People, lifter: Lifter, min_score: float | None) -> float:
    """Infinite if nobody has enough joints."""
    misfit = lifter.lift_people(people, min_score).misfit
    return float(np.nanmedian(misfit)) if np.isfinite(misfit).any() else np.inf


def clearly_worse(misfit: float, other: float) -> bool:
    return other < np.inf and misfit >= _CLEAR_RATIO * other + _CLEAR_MARGIN


def _misfits_by_layout(reading: Reading, layouts: list[str], lifter: Lifter, hints: Hints) -> dict[str, float]:
    """The median misfit in each of these layouts that the model can use."""
    skeleton, sample = lifter.frontend.skeleton, sample_with_points(reading)
    misfits = {}
    for layout in layouts:
        with suppress(InputError):
            trial = in_layout(sample, layout, skeleton, hints.min_score).with_people(side=None)
            misfits[layout] = median_misfit(with_sides(trial, skeleton, "right").people, lifter, hints.min_score)
    return misfits


def choose_layout(reading: Reading, lifter: Lifter, hints: Hints) -> str:
    """The layout that is named, or usual for the format, unless another clearly fits better; or else the clear best."""
    skeleton = lifter.frontend.skeleton
    possible = possible_layouts(reading, skeleton)
    larger = [layout for layout in larger_layouts(reading) if layout not in possible]
    if hints.layout in larger:
        possible, expected = [*possible, hints.layout], [hints.layout]
    else:
        expected = expected_layouts(reading, skeleton, hints.layout)
    if len(possible) == 1 and not larger:
        return expected[0]
    misfits = _misfits_by_layout(reading, possible, lifter, hints)
    if larger and min(misfits.values(), default=np.inf) > _POOR_FIT:
        misfits |= _misfits_by_layout(reading, larger, lifter, hints)
    misfits = dict(sorted(misfits.items(), key=lambda item: item[1]))  # best first
    best = min(misfits.values(), default=np.inf)
    if best == np.inf:
        return expected[0]  # lifting will say why nobody is
    rivals = [layout for layout, misfit in misfits.items() if not clearly_worse(misfit, best)]
    if best > MAX_MISFIT:
        return next((layout for layout in misfits if layout in expected), expected[0])
    named = hints.layout or reading.people.layout
    if named and named not in rivals and misfits.get(named, 0) > _POOR_FIT:
        source = "leave out --layout" if hints.layout else "correct the file's layout"
        raise InputError(f"its points do not fit the layout {named}, and they do fit {' and '.join(rivals)}; {source}")
    if named:
        return named
    remaining = [layout for layout in rivals if layout in expected] or rivals
    if len(remaining) > 1:
        raise unclear_layout(reading, remaining)
    return remaining[0]


def with_seen_sides(reading: Reading, lifter: Lifter, hints: Hints) -> Reading:
    """Each hand with the side that it appears to be, which is the one that the model needs.

    A mirror shows the other hand, and MediaPipe's older API labels every hand as if it were seen in one.
    """
    skeleton, asked = lifter.frontend.skeleton, hints.side
    if not skeleton.is_hand or reading.people.layout != "hand21":
        return with_sides(reading, skeleton, asked)
    if reading.people.side is None or (reading.people.side == "").all():
        if reading.depth is None:
            return with_sides(reading, skeleton, asked)
        reading = reading.with_people(side=np.full(len(reading), asked or "right"))
        if asked is None:
            return reading.with_people(side=np.where(_evidence_of_swap(reading, lifter, hints) > 0, "left", "right"))
        asked = None  # it is every hand's label now, for the depths to confirm
    if _labels_are_swapped(reading, lifter, hints):
        reading = reading.with_people(side=other_side(np.asarray(reading.people.side)))
        if hints.side_labels is None:
            reading = reading.with_note("Its hands appear as the opposite of their labels; `side` is as they appear.")
    return with_sides(reading, skeleton, asked)


def _labels_are_swapped(reading: Reading, lifter: Lifter, hints: Hints) -> bool:
    if hints.side_labels is not None or reading.sides_certain:
        return hints.side_labels == "swapped"
    labels = np.asarray(reading.people.side)
    if reading.depth is not None:
        return bool(np.nansum(_evidence_of_swap(sample_with_points(reading[labels != ""]), lifter, hints)) > 0)
    if hints.side is not None and hints.side not in labels:
        return True  # the user sees the other hand
    raise InputError(
        "it has no z to tell whether its hands appear as their labels say; add --side-labels swapped if they are "
        "from MediaPipe's `solutions.hands`, or else --side-labels true"
    )


def _evidence_of_swap(reading: Reading, lifter: Lifter, hints: Hints) -> np.ndarray:
    """For each hand, how much better the detector's depths suit the other side. NaN if it cannot be lifted."""
    assert reading.people.side is not None and reading.depth is not None
    both = reading.people, reading.with_people(side=other_side(reading.people.side)).people
    as_labelled, swapped = (lifter.lift_people(people, hints.min_score, max_misfit=np.inf) for people in both)
    return _agreement(swapped, reading.depth) - _agreement(as_labelled, reading.depth)


def _agreement(lifts: Lifts, depth: np.ndarray) -> np.ndarray:
    """The correlation of our depths with the detector's."""
    ours, theirs = (z - z.mean(axis=1, keepdims=True) for z in (lifts.poses[..., 2], np.nan_to_num(depth)))
    return (ours * theirs).sum(axis=1) / (np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1) + 1e-12)
