"""Which point is which: a file's points, by their names or numbers, put in an order that the model takes."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.pose.layouts import FILE_LAYOUTS, LAYOUTS, layout_matrix, recipe_for
from graformer_deploy.pose.names import canonical, is_known, layout_of_names, places_by_name
from graformer_deploy.pose.skeleton import BODY20, FOOT_JOINTS, SKELETONS, Skeleton

BOTH_HANDS = "the left hand and the right"
_HANDS = LAYOUTS["wholebody133"][-42:]
HOLISTIC_RESTS = {75: _HANDS, 501: (), 543: _HANDS}
"""By their count, how MediaPipe Holistic's points end. They start with the body's, and the face's may come between."""


class Arrangement(NamedTuple):
    layout: str
    sources: np.ndarray | None = None  # the file's point for each of the layout's, or -1; None if they are in order
    matrix: np.ndarray | None = None  # takes those points to the joints of a user's own skeleton


def known_layouts(skeleton: Skeleton) -> dict[str, tuple[str, ...]]:
    return LAYOUTS | FILE_LAYOUTS | {skeleton.name: skeleton.joint_names}


@lru_cache(64)
def arrangement(point_names: tuple[str, ...] | None, count: int, layout: str, skeleton: Skeleton) -> Arrangement:
    """For `count` points that are in this layout, unless their names say otherwise."""
    places = named_places(point_names, count, layout, skeleton)
    is_by_number = not (are_words(point_names) and layout_by_name(point_names or (), skeleton))
    order = known_layouts(skeleton)[layout]
    if skeleton.is_hand and set(_HANDS) & set(places):
        wrists = {f"{side}_hand_wrist": places.get(f"{side}_wrist", -1) for side in ("left", "right")}
        return _picked(BOTH_HANDS, [(wrists | places).get(name, -1) for name in _HANDS], count)
    _refuse_other_model(layout, order, skeleton)
    if is_by_number and layout not in FILE_LAYOUTS:
        return _picked(layout, [places.get(name, -1) for name in order], count)
    names = tuple(places) if not is_by_number else order
    if skeleton.name not in SKELETONS:
        own = _places_for(names, skeleton)
        if set(skeleton.joint_names) <= set(own):
            return _picked(skeleton.name, [places.get(names[own[joint]], -1) for joint in skeleton.joint_names], count)
        sources = np.array([places.get(names[place], -1) for place in own.values()])
        return Arrangement(skeleton.name, sources, layout_matrix(tuple(own), skeleton))
    named = layout_of_names(names, skeleton.is_hand, feet=skeleton == BODY20)
    assert named is not None
    return _picked(named[0], [-1 if place is None else places.get(names[place], -1) for place in named[1]], count)


def named_places(point_names: Sequence[str] | None, count: int, layout: str, skeleton: Skeleton) -> dict[str, int]:
    """Where each of the file's points is, under its canonical name or its name in the layout."""
    if point_names and are_words(point_names):
        if layout_by_name(point_names, skeleton) or all(map(is_known, point_names)):
            return {canonical(name): place for place, name in enumerate(point_names)}
        refuse_unknown_names(point_names, skeleton, known_layouts(skeleton)[layout])
    order = known_layouts(skeleton)[layout]
    numbers = point_numbers(point_names, count, len(order))
    names = dict(enumerate(order))
    if layout == "mediapipe33" and (total := max(numbers) + 1) in HOLISTIC_RESTS:
        names |= dict(enumerate(HOLISTIC_RESTS[total], total - len(_HANDS)))
    return {names[number]: place for place, number in enumerate(numbers) if number in names}


def are_words(names: Sequence[str] | None) -> bool:
    """Whether the points have names that do more than count them."""
    return bool(names) and _numbers_in(names or ()) is None


def point_numbers(names: Sequence[str] | None, count: int, layout_points: int | None = None) -> list[int]:
    """Each point's place in its layout. Numbers with no 0 count from 1 if they end at the layout's count, or if they
    have no gap and the layout would not then lack only its point 0.
    """
    if names and len(names) != count:
        raise InputError(f"it names {len(names)} points and holds {count}")
    numbers = _numbers_in(names) if names else None
    if numbers is None:
        return list(range(count))
    has_no_gap = sorted(numbers) == list(range(1, count + 1))
    from_one = (has_no_gap and layout_points != count + 1) or (min(numbers) > 0 and max(numbers) == layout_points)
    return [number - from_one for number in numbers]


def layout_by_name(names: Sequence[str], skeleton: Skeleton) -> str | None:
    if skeleton.name not in SKELETONS:
        return None if _joints_lacking(names, skeleton) else skeleton.name
    has_feet = skeleton == BODY20 and "left_heel" in map(canonical, names)
    named = layout_of_names(names, skeleton.is_hand, has_feet)
    return named and named[0]


def refuse_unknown_names(names: Sequence[str], skeleton: Skeleton, asked: Sequence[str] | None) -> None:
    """A layout may say what unknown names mean, but never overrides a known one."""
    known = [(place, canonical(name)) for place, name in enumerate(names) if is_known(name)]
    if asked and len(asked) == len(names) and all(asked[place] == name for place, name in known):
        return
    lacking = ", ".join(_joints_lacking(names, skeleton)[:6])
    unknown = [name[:30] for name in names if not is_known(name)]
    if not unknown:
        raise InputError(f"its points lack {lacking}, which a {skeleton.name} model needs")
    listed = ", ".join(unknown[:10]) + ", ..." * (len(unknown) > 10)
    advice = "" if known else ", or give their order with --layout"
    raise InputError(f"the joint names {listed} are unknown, and it lacks {lacking}; rename them like left_hip{advice}")


def _picked(layout: str, sources: list[int], count: int) -> Arrangement:
    return Arrangement(layout, None if sources == list(range(count)) else np.array(sources))


def _numbers_in(names: Sequence[str]) -> list[int] | None:
    """The numbers of names such as 11 or kp_11, if all are of one such kind."""
    matches = [match for name in names if (match := re.fullmatch(r"(\D*)(\d{1,4})(?:[.,]0+)?", name))]
    alike = len(matches) == len(names) and len({match[1].lower() for match in matches}) == 1
    return [int(match[2]) for match in matches] if alike else None


def _joints_lacking(names: Sequence[str], skeleton: Skeleton) -> list[str]:
    points, optional = tuple(_places_for(names, skeleton)), FOOT_JOINTS if skeleton == BODY20 else ()
    return [joint for joint in skeleton.joint_names if recipe_for(joint, points) is None and joint not in optional]


def _places_for(names: Sequence[str], skeleton: Skeleton) -> dict[str, int]:
    """Each point's place, under the skeleton's own spelling too."""
    places = places_by_name(names)
    return places | {joint: places[canonical(joint)] for joint in skeleton.joint_names if canonical(joint) in places}


def _refuse_other_model(layout: str, order: Sequence[str], skeleton: Skeleton) -> None:
    if (skeleton.is_hand or skeleton.is_body) and skeleton.is_hand != (layout == "hand21"):
        other = "body" if skeleton.is_hand else "hand"
        raise InputError(f"its layout is {layout}, which a {skeleton.name} model cannot use; add --model {other}")
    is_by_name = skeleton.name in SKELETONS and layout in FILE_LAYOUTS
    if layout != skeleton.name and not is_by_name and (lacking := _joints_lacking(order, skeleton)):
        raise InputError(f"its layout is {layout}, which lacks this model's {', '.join(lacking[:6])}")
