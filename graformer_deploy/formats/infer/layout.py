"""The order of a file's points: by their names, or else by their count and by how well each layout fits."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.infer.trials import Trials
from graformer_deploy.formats.point_order import (
    HOLISTIC_RESTS,
    are_words,
    known_layouts,
    layout_by_name,
    point_numbers,
    refuse_unknown_names,
)
from graformer_deploy.formats.readers.rows import Rows
from graformer_deploy.formats.recurrence import known_median
from graformer_deploy.formats.schema import FILE, FLAG, GUESS, Schema
from graformer_deploy.pose.geometry import MAX_MISFIT
from graformer_deploy.pose.layouts import FILE_LAYOUTS, LAYOUTS
from graformer_deploy.pose.skeleton import BODY16

_OFTEN_SAVED_IN_PART = ("coco17", "coco18", "body25", "mediapipe33")
_UP_TO_THE_HIPS = 25  # of MediaPipe's points
_FAIR_FIT, _POOR_FIT = MAX_MISFIT / 2, MAX_MISFIT * 2 / 3
_CLEAR_RATIO, _CLEAR_MARGIN = 1.4, 0.01  # how much worse a layout must fit than the best to be ruled out


def settle_layout(trials: Trials, schema: Schema) -> Schema:
    sample, skeleton, known = trials.sample, schema.skeleton, known_layouts(schema.skeleton)
    asked, names, count = schema.layout, sample.point_names or (), sample.values.shape[1]
    for name in (asked, sample.layout):
        if name is not None and name not in known:
            raise InputError(f"there is no layout {name[:40]!r}; expected one of: {', '.join(known)}")
    whole, parts = _candidates(sample, schema)
    if are_words(names) and (named := layout_by_name(names, skeleton)):
        if asked and asked != named and not _is_same_family(names, known[asked], schema):
            raise InputError(f"its joint names are {named}'s, not {asked}'s; leave out --layout")
        return replace(schema, layout=None).settled(FILE, layout=named)
    if asked and sample.layout not in (None, asked):
        raise InputError(f"it says that its layout is {sample.layout}, not {asked}; leave out --layout")
    if are_words(names):
        refuse_unknown_names(names, skeleton, known[asked] if asked else None)
    schema = schema.settled(FILE, layout=sample.layout)
    if schema.layout is None:
        return schema.settled(GUESS, layout=_best_layout(trials, schema, whole, parts))
    if schema.layout not in (whole + parts if asked else whole) and len(known[schema.layout]) != count:
        raise InputError(
            f"it has {count} points for each person, and layout {schema.layout} has {len(known[schema.layout])}"
        )
    others = [layout for layout in whole if layout != schema.layout]
    if trials.lift and others and _misfits(trials, schema, [schema.layout]).get(schema.layout, 0) > _POOR_FIT:
        misfits = _misfits(trials, schema, [schema.layout, *others])
        if (rivals := _rivals(misfits)) and schema.layout not in rivals and misfits[rivals[0]] <= MAX_MISFIT:
            advice = "leave out --layout" if schema.sources["layout"] == FLAG else "correct the file's layout"
            raise InputError(
                f"its points do not fit the layout {schema.layout}, and they do fit {' and '.join(rivals)}; {advice}"
            )
    return schema


def _is_same_family(names: Sequence[str], order: Sequence[str], schema: Schema) -> bool:
    """Whether both are a detector's points, or both the same skeleton's joints."""
    skeleton = BODY16 if schema.skeleton.is_body else schema.skeleton
    return layout_by_name(names, skeleton) == layout_by_name(order, skeleton)


def _candidates(sample: Rows, schema: Schema) -> tuple[list[str], list[str]]:
    """The layouts that these points may be all of, and those that they may be only a part of."""
    numbers, known = point_numbers(sample.point_names, sample.values.shape[1]), known_layouts(schema.skeleton)
    count = max(numbers) + 1
    if count in HOLISTIC_RESTS:
        return ["mediapipe33"], []
    whole = [name for name in known if len(known[name]) == count and name != "body20"]  # a Kinect has 20 too
    if min(numbers) > 0:  # they may count from 1
        whole += [name for name in known if len(known[name]) == count - 1 and name != "body20"]
    if are_words(sample.point_names) or schema.skeleton.is_hand:
        return whole, []
    larger = ("mpi15", *_OFTEN_SAVED_IN_PART) if sample.point_names else _OFTEN_SAVED_IN_PART
    parts = [name for name in larger if len(known[name]) > count]
    # Numbered points that were never found, or never saved, leave gaps.
    has_gaps, may_end_early = len(numbers) < count, count != 20 and set(whole) <= set(FILE_LAYOUTS)
    return (whole + parts, []) if sample.point_names and (has_gaps or may_end_early) else (whole, parts)


def _best_layout(trials: Trials, schema: Schema, whole: list[str], parts: list[str]) -> str:
    """The one that is usual for the format, unless another clearly fits better; or else the clear best."""
    count, skeleton = trials.sample.values.shape[1], schema.skeleton
    expected = [layout for layout in whole if layout in (schema.usual_layouts or ())] or whole
    if trials.lift is None:
        is_own = skeleton.name in expected and not set(expected) & set(LAYOUTS) - {skeleton.name}
        remaining = [skeleton.name] if is_own else expected
    elif len(whole) == 1 and not parts:
        remaining = whole
    else:
        misfits = _misfits(trials, schema, whole)
        # Without its hips, a part of a layout fits almost any points.
        may_be_a_part = not schema.usual_layouts and (misfits or (not whole and count >= _UP_TO_THE_HIPS))
        if may_be_a_part and min(misfits.values(), default=np.inf) > _FAIR_FIT:
            misfits |= {name: misfit for name, misfit in _misfits(trials, schema, parts).items() if misfit < _POOR_FIT}
        rivals = _rivals(misfits)
        if not rivals or misfits[rivals[0]] > MAX_MISFIT:  # lifting will say why next to nobody is valid
            remaining = sorted(expected, key=lambda layout: misfits.get(layout, np.inf))[:1]
        else:
            limit = _POOR_FIT if rivals[0] in parts else np.inf
            remaining = [layout for layout in rivals if layout in expected and misfits[layout] < limit] or rivals
    if not remaining and count == 20:
        raise InputError("20 points do not tell the joint order; name them like left_hip, or add --layout body20")
    if not remaining:
        first_of = f", or for the first points of one add --layout {' or '.join(parts)}" if parts else ""
        raise InputError(f"no layout has its {count} points; name them like left_hip{first_of}")
    if len(remaining) > 1:
        raise InputError(f"{count} points do not tell the joint order; add --layout {' or '.join(remaining)}")
    return remaining[0]


def _misfits(trials: Trials, schema: Schema, layouts: list[str]) -> dict[str, float]:
    """The median reprojection error in each layout that the model can use. Infinite if nobody has enough joints."""
    misfits = {}
    for layout in layouts:
        with suppress(InputError):
            misfits[layout] = known_median(trials.lifts(replace(schema, layout=layout)).misfit)
    return misfits


def _rivals(misfits: dict[str, float]) -> list[str]:
    """Those that fit not clearly worse than the best, best first."""
    limit = _CLEAR_RATIO * min(misfits.values(), default=np.inf) + _CLEAR_MARGIN
    return sorted((layout for layout in misfits if misfits[layout] < limit), key=misfits.__getitem__)
