"""Which point is which: the layouts that a file's names or numbers allow, and its points put in one of them."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.reading import Reading
from graformer_deploy.pose.frontend import present_points
from graformer_deploy.pose.geometry import gather_joints
from graformer_deploy.pose.layouts import FILE_LAYOUTS, LAYOUTS, layout_matrix, recipe_for
from graformer_deploy.pose.names import canonical, is_known, layout_of_names, places_by_name
from graformer_deploy.pose.skeleton import SKELETONS, Skeleton

_HOLISTIC_COUNTS = (75, 501, 543)  # MediaPipe's body, and then its hands, its face or both
_OFTEN_SAVED_IN_PART = ("mpi15", "coco17", "coco18", "body25", "mediapipe33")
_WITH_HANDS = ("hand21", "wholebody133", "halpe136")


def possible_layouts(reading: Reading, skeleton: Skeleton) -> list[str]:
    """Every layout that the file may be in, going by its names, or else by its numbers or its count."""
    names = _word_names(reading)
    if names and (named := _layout_by_name(names, skeleton)):
        return [named]
    known, numbers = _known_layouts(skeleton), _point_numbers(reading)
    count = max(numbers) + 1
    if count in _HOLISTIC_COUNTS and not skeleton.is_hand:
        return ["mediapipe33"]
    whole = [name for name, points in known.items() if len(points) == count]
    if len(numbers) == count and (not reading.point_names or names or set(whole) - set(FILE_LAYOUTS)):
        return whole
    # Points that were never found, or never saved, leave gaps in the numbers.
    return whole + larger_layouts(reading)


def larger_layouts(reading: Reading) -> list[str]:
    """Those that numbered points may be a part of, if the rest were never found or never saved."""
    if not reading.point_names or _word_names(reading):
        return []
    count = max(_point_numbers(reading)) + 1
    return [name for name in _OFTEN_SAVED_IN_PART if len((LAYOUTS | FILE_LAYOUTS)[name]) > count]


def expected_layouts(reading: Reading, skeleton: Skeleton, asked: str | None) -> list[str]:
    """Of the possible layouts, the one that the user or the file names, or else those that its format usually holds."""
    known, possible = _known_layouts(skeleton), possible_layouts(reading, skeleton)
    stated, names = reading.people.layout, _word_names(reading)
    for name in (asked, stated):
        if name is not None and name not in known:
            raise InputError(f"there is no layout {name!r}; expected one of: {', '.join(known)}")
    if names and (named := _layout_by_name(names, skeleton)):
        if asked and _layout_by_name(known[asked], skeleton) != named:
            raise InputError(f"its joint names are {named}'s, not {asked}'s; leave out --layout")
        return possible
    if asked and stated not in (None, asked):
        raise InputError(f"it says that its layout is {stated}, not {asked}; leave out --layout")
    if names:
        _refuse_unknown_names(names, skeleton, known[asked] if asked else None)
    count = reading.points.shape[1]
    if chosen := asked or stated:
        if chosen not in possible:
            raise InputError(f"it has {count} points for each person, and layout {chosen} has {len(known[chosen])}")
        return [chosen]
    if not possible:
        sizes = ", ".join(f"{name} ({len(points)})" for name, points in known.items())
        raise InputError(f"no layout has its {count} points; name them like left_shoulder, or use one of: {sizes}")
    return [name for name in possible if name in reading.usual_layouts] or possible


def only_layout(reading: Reading, skeleton: Skeleton, asked: str | None) -> str:
    """The file's layout, where no model is at hand to choose among several."""
    expected = expected_layouts(reading, skeleton, asked)
    if skeleton.name in expected and not set(expected) & set(LAYOUTS) - {skeleton.name}:
        return skeleton.name
    if len(expected) > 1:
        raise unclear_layout(reading, expected)
    return expected[0]


def unclear_layout(reading: Reading, layouts: Sequence[str]) -> InputError:
    count = reading.points.shape[1]
    return InputError(f"{count} points do not tell the joint order; add --layout {' or '.join(layouts)}")


def in_layout(reading: Reading, layout: str, skeleton: Skeleton, min_score: float | None = None) -> Reading:
    """The points, which are in one of their possible layouts, in an order that the skeleton's model takes.

    `min_score` matters only where joints of a user's own skeleton are made here from several points.
    """
    order = _known_layouts(skeleton)[layout]
    names = _word_names(reading)
    if names and _layout_by_name(names, skeleton):
        unknown = [name for name in names if not is_known(name) and name not in skeleton.joint_names]
        reading = replace(reading, unread=(*reading.unread, *unknown))
    else:
        places = {number: place for place, number in enumerate(_point_numbers(reading, len(order)))}
        reading = _reordered(reading, layout, [places.get(number) for number in range(len(order))])
        names = order if layout in FILE_LAYOUTS else None
    if names and _feeds_own_skeleton(names, skeleton):
        return _as_own_joints(reading, names, skeleton, min_score)
    if names and (named := layout_of_names(names, skeleton.is_hand)):
        reading = _reordered(reading, *named)
    _refuse_other_model(str(reading.people.layout), skeleton)
    return reading


def _known_layouts(skeleton: Skeleton) -> dict[str, tuple[str, ...]]:
    return LAYOUTS | FILE_LAYOUTS | {skeleton.name: skeleton.joint_names}


def _word_names(reading: Reading) -> Sequence[str] | None:
    """The points' names, unless they only count."""
    names = reading.point_names
    if names is not None and len(names) != reading.points.shape[1]:
        raise InputError(f"it names {len(names)} points and holds {reading.points.shape[1]}")
    return None if names is None or _numbers_in(names) is not None else names


def _numbers_in(names: Sequence[str]) -> list[int] | None:
    """The numbers of names such as 11 or kp_11, if all are of one such kind."""
    matches = [match for name in names if (match := re.fullmatch(r"(\D*)(\d{1,4})(?:[.,]0+)?", name))]
    alike = len(matches) == len(names) and len({match[1].lower() for match in matches}) == 1
    return [int(match[2]) for match in matches] if alike else None


def _point_numbers(reading: Reading, layout_points: int | None = None) -> list[int]:
    """Each point's place in its layout. Numbers from 1 count from 1, unless the layout then lacks only its point 0."""
    count = reading.points.shape[1]
    numbers = _numbers_in(reading.point_names) if reading.point_names else None
    if numbers is None:
        return list(range(count))
    from_one = sorted(numbers) == list(range(1, count + 1)) and layout_points != count + 1
    return [number - from_one for number in numbers]


def _feeds_own_skeleton(names: Sequence[str], skeleton: Skeleton) -> bool:
    return skeleton.name not in SKELETONS and not _joints_lacking(names, skeleton)


def _joints_lacking(names: Sequence[str], skeleton: Skeleton) -> list[str]:
    points = tuple(_names_for(names, skeleton))
    return [joint for joint in skeleton.joint_names if recipe_for(joint, points) is None]


def _names_for(names: Sequence[str], skeleton: Skeleton) -> dict[str, int]:
    """Each point's place, under the skeleton's own spelling too."""
    places = places_by_name(names)
    return places | {joint: places[canonical(joint)] for joint in skeleton.joint_names if canonical(joint) in places}


def _layout_by_name(names: Sequence[str], skeleton: Skeleton) -> str | None:
    if skeleton.name not in SKELETONS:
        return skeleton.name if _feeds_own_skeleton(names, skeleton) else None
    named = layout_of_names(names, skeleton.is_hand)
    return named and named[0]


def _refuse_unknown_names(names: Sequence[str], skeleton: Skeleton, asked: Sequence[str] | None) -> None:
    """A layout may say what unknown names mean, but never overrides a known one."""
    known = [(place, canonical(name)) for place, name in enumerate(names) if is_known(name)]
    if asked and len(asked) == len(names) and all(asked[place] == name for place, name in known):
        return
    lacking = ", ".join(_joints_lacking(names, skeleton)[:6])
    unknown = [name for name in names if not is_known(name)]
    if not unknown:
        raise InputError(f"its points lack {lacking}, which a {skeleton.name} model needs")
    listed = ", ".join(unknown[:10]) + ", ..." * (len(unknown) > 10)
    advice = "" if known else ", or give their order with --layout"
    raise InputError(f"the joint names {listed} are unknown, and it lacks {lacking}; rename them like left_hip{advice}")


def _refuse_other_model(layout: str, skeleton: Skeleton) -> None:
    if skeleton.is_hand and layout not in _WITH_HANDS:
        raise InputError(f"its layout is {layout}, which a {skeleton.name} model cannot use; add --model body")
    if skeleton.is_body and layout == "hand21":
        raise InputError(f"its layout is {layout}, which a {skeleton.name} model cannot use; add --model hand")
    if not skeleton.is_hand and layout != skeleton.name and (lacking := _joints_lacking(LAYOUTS[layout], skeleton)):
        raise InputError(f"its layout is {layout}, which lacks this model's {', '.join(lacking[:6])}")


def _reordered(reading: Reading, layout: str, sources: Sequence[int | None]) -> Reading:
    """Each of the layout's points from its source, or NaN where it has none."""
    reading = replace(reading.with_people(layout=layout), point_names=None)
    if list(sources) == list(range(reading.points.shape[1])):
        return reading
    columns, scores, depth = [source or 0 for source in sources], reading.people.scores, reading.depth
    points = reading.points[:, columns]
    points[:, [source is None for source in sources]] = np.nan
    reading = reading.with_people(keypoints_px=points, scores=None if scores is None else scores[:, columns])
    return replace(reading, depth=None if depth is None else depth[:, columns])


def _as_own_joints(reading: Reading, names: Sequence[str], skeleton: Skeleton, min_score: float | None) -> Reading:
    """The joints of a user's own skeleton, from points that are in none of its model's layouts."""
    places = _names_for(names, skeleton)
    if set(skeleton.joint_names) <= set(places):
        return _reordered(reading, skeleton.name, [places[joint] for joint in skeleton.joint_names])
    reading = _reordered(reading, skeleton.name, list(places.values()))
    present = present_points(reading.points, reading.people.scores, min_score)
    joints, made = gather_joints(reading.points, present, layout_matrix(tuple(places), skeleton))
    points = np.where(made[..., None], joints, np.nan).astype(np.float32)
    return replace(reading.with_people(keypoints_px=points, scores=None), depth=None)
