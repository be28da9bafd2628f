"""Telling which of a tree's levels are its videos, which its frames and which its people."""

import numpy as np

from graformer_deploy.formats.readers.labels import Labels, as_numbers, as_text, factorise, objects
from graformer_deploy.formats.readers.points import moves_steadily
from graformer_deploy.formats.readers.timeline import determines, group_rows
from graformer_deploy.formats.readers.trees.descent import MOMENT_ROLES, Branching, Descent
from graformer_deploy.formats.readers.vocabulary import is_about_a_person

_MAX_PEOPLE = 10  # in a bare list of poses; a longer one is taken for frames


def with_levels(labels: Labels, descent: Descent, xy: np.ndarray, somebody: np.ndarray, one_frame: bool) -> Labels:
    """The labels, with the frames, videos and ids that only the tree's shape and keys tell.

    Args:
        labels: What the records said, with a row for each of the descent's nodes.
        descent: The way down to the poses.
        xy: The points of the nodes that are `somebody`.
        somebody: Which nodes are not empty.
        one_frame: Whether the tree is known to be a single frame.
    """
    labels = dict(labels)
    first_frame = np.zeros(len(somebody), np.int64)
    for level in descent.branchings:
        if level.holds == "people" and level.keyed:
            labels.setdefault("track", level.branch)
    outer = [level for level in descent.branchings if level.holds != "people" and (level.keyed or level.branch.any())]
    moments = [labels[role] for role in MOMENT_ROLES if role in labels]
    if one_frame:
        if "id" in labels:
            labels.setdefault("track", labels["id"])
        return labels if moments else labels | {"frame": first_frame}

    is_sequence = bool(outer) and _is_sequence(outer, xy, somebody, boxed=not all(map(is_about_a_person, descent.keys)))
    if any((values != values[0]).any() for values in moments) or (moments and not is_sequence):
        return _with_keys_above_moments(labels, [level for level in outer if level.keyed], moments[0])

    if "name" in labels:  # one name for a whole sequence
        labels.setdefault("video", labels["name"])
    labels = {role: values for role, values in labels.items() if role not in MOMENT_ROLES}
    if outer and not is_sequence:
        people = outer.pop()
        if people.keyed:
            labels.setdefault("track", people.branch)
    labels["frame"] = outer.pop().branch if outer else first_frame
    if len(outer) == 1 and not outer[0].keyed and determines(outer[0].branch, labels["frame"]):
        return labels  # each frame only has a wrapping of its own
    if outer:
        labels.setdefault("video", _joined(outer))
    return labels


def _is_sequence(levels: list[Branching], xy: np.ndarray, somebody: np.ndarray, boxed: bool) -> bool:
    """Whether the last of these levels runs over frames. Otherwise it runs over one frame's people."""
    *above, last = levels
    if last.holds == "frames":
        return True
    if last.keyed:
        return not above or as_numbers(last.branch) is None or len(factorise(last.branch)[1]) > _MAX_PEOPLE
    long = last.branch.max() >= _MAX_PEOPLE
    if not above:
        return not somebody.all() or moves_steadily(xy) or (long and not boxed)
    if not long:
        return False
    _, parent = group_rows(*(factorise(level.branch)[0] for level in above))
    largest = (parent == np.bincount(parent).argmax())[somebody]
    return moves_steadily(xy[largest]) or (above[-1].keyed and not boxed and parent.max() < largest.sum())


def _with_keys_above_moments(labels: Labels, keyed: list[Branching], moments: np.ndarray) -> Labels:
    """Where the records number their own frames, a key above them is a frame's name, a video's, or an id."""
    for level in keyed:
        if determines(level.branch, moments):
            labels.setdefault("name", level.branch)
        else:
            labels.setdefault("video" if as_numbers(level.branch) is None else "track", level.branch)
    return labels


def _joined(levels: list[Branching]) -> np.ndarray:
    return objects(["/".join(parts) for parts in zip(*(as_text(level.branch) for level in levels), strict=True)])
