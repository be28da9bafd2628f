"""Numbers as points: which of them are x and y, which are scores or depths, and which are something else."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.arrays import check_rows
from graformer_deploy.formats.readers.labels import Labels, factorise
from graformer_deploy.formats.readers.vocabulary import Axis
from graformer_deploy.formats.reading import MAX_POSES
from graformer_deploy.pose.names import canonical

MAX_POINTS = 600  # MediaPipe Holistic has 543
MAX_VALUES = 5  # for one point: MediaPipe's x, y, z, visibility and presence
MIN_FLAT = 26  # the fewest numbers that hold a person: 13 points
MAX_SCORE = 5.0  # AlphaPose's and RTMPose's pass 1

# The usual numbers of points, likeliest first.
_BODY_COUNTS = (17, 33, 25, 18, 26, 133, 136, 16, 21, 14, 15, 13, 75, 501, 543)
_HAND_COUNTS = (21, 133, 136)
_HOLISTIC_WIDTHS = (258, 1662)  # MediaPipe's body with visibility, and then its other parts without
_MAX_EXTRAS = 8  # a box, a class, a confidence, a frame and an id
_SAMPLE, _FEW = 1000, 50


class Points(NamedTuple):
    xy: np.ndarray  # (N, K, 2)
    scores: np.ndarray | None = None  # (N, K)
    depth: np.ndarray | None = None  # (N, K)
    names: Sequence[str] | None = None


def sample_of(rows: np.ndarray) -> np.ndarray:
    """Enough rows, from all through a file, to tell what kind of numbers they hold."""
    return rows[:: max(1, len(rows) // _SAMPLE)]


def named_values(values: np.ndarray, axes: Sequence[Axis], names: Sequence[str] | None = None) -> Points:
    """Points from (N, K, C), whose last axis holds x, y, and then the rest of `axes`."""
    rest = {axis: values[..., place] for place, axis in enumerate(axes)}
    return Points(values[..., :2], rest.get("score"), rest.get("z"), names)


def unnamed_values(values: np.ndarray, names: Sequence[str] | None = None) -> Points:
    """Points from (N, K, 2 to 5). What follows x and y is told by its values: a depth has both signs, or is large."""
    sample = sample_of(values)
    count = values.shape[1]
    if values.shape[2] > 2 and count > 2 and (np.diff(sample[..., 0], axis=1) == 1).all():
        return unnamed_values(values[..., 1:], names)  # each point starts with its own number
    found = (sample[..., :2] > 0).any(axis=2)  # a sentinel's third value is often -1 too
    like_scores = [_like_scores(sample[..., place][found]) for place in range(2, values.shape[2])]
    has_depth = like_scores[:1] == [False] or like_scores[1:2] == [True]
    axes: list[Axis] = ["x", "y", "z"] if has_depth else ["x", "y"]
    if like_scores[has_depth:][:1] == [True]:
        axes.append("score")
    return named_values(values, axes, names)


def _like_scores(values: np.ndarray) -> bool:
    return not values.size or bool(np.mean((values < 0) | (values > 100)) < 0.02)


def flat_values(rows: np.ndarray, hands: bool) -> tuple[Points, Labels]:
    """Points from (N, L), a person's numbers in one run, and the frames and ids that stand before them.

    Rows that are too short for that are single points, one person's after another's.
    """
    if 2 <= rows.shape[1] <= MAX_VALUES:
        return unnamed_values(rows.reshape(-1, points_per_person(rows[:, :2]), rows.shape[1])), {}
    leading = _leading_counts(rows)
    for first in (leading, 0):
        values = _as_points(rows[:, first:], hands)
        if values is not None:
            return unnamed_values(values), _leading_labels(rows[:, :first])
    raise InputError(
        f"each person has {rows.shape[1]} numbers, which is no layout's points with 2 to {MAX_VALUES} values each; "
        "name them, such as frame, x0, y0, x1, y1"
    )


def _as_points(rows: np.ndarray, hands: bool) -> np.ndarray | None:
    """(N, K, C), without a box or a class that stands beside the points."""
    width, sample = rows.shape[1], sample_of(rows)
    if width in _HOLISTIC_WIDTHS and not hands:
        return rows[:, : 33 * 4].reshape(-1, 33, 4)
    counts = (*_HAND_COUNTS, *_BODY_COUNTS) if hands else _BODY_COUNTS
    if width / 3 in counts and _are_scored_pixels(sample):
        return rows.reshape(len(rows), -1, 3)
    if 0 < width - 51 <= _MAX_EXTRAS and _are_scored_pixels(sample[:, -51:]):  # YOLO's box, and COCO's 17 points
        return rows[:, -51:].reshape(-1, 17, 3)
    if width == 56 and not (np.abs(sample) > 2).any():  # as fractions: after YOLO's class and box, or before MoveNet's
        return (rows[:, 5:] if _are_whole(sample[:, 0]) else rows[:, :51]).reshape(-1, 17, 3)
    for points in counts:
        if width % points == 0 and 2 <= width // points <= MAX_VALUES:
            if _along_the_diagonal(sample.reshape(len(sample), points, -1)):  # all the x, and then all the y
                return rows.reshape(len(rows), -1, points).swapaxes(1, 2)
            return rows.reshape(len(rows), points, -1)
    if _are_whole(sample[:, -1]) and not _are_whole(sample[:, -3:-1]):
        return _as_points(rows[:, :-1], hands)  # a class ends each row
    return None


def _are_scored_pixels(rows: np.ndarray) -> bool:
    triples = np.nan_to_num(rows).reshape(-1, 3)
    return bool(triples[:, 2].max() <= MAX_SCORE < triples[:, :2].max(axis=0).min())


def _along_the_diagonal(values: np.ndarray) -> bool:
    """Whether each point's values (N, K, C) are close and rise together, as when all are really x, or all y."""
    x, y = values[..., 0], values[..., 1]
    found = (x > 0) & (y > 0) & (x != y)  # which leaves out sentinels
    people = [person[own] for person, own in zip(values[:_FEW], found[:_FEW], strict=True) if own.sum() > 5]
    if not people:
        return False
    gaps = [np.median(np.ptp(person, axis=1)) / np.ptp(person[:, :2]) for person in people]
    return bool(np.median(gaps) < 0.1 and np.median([np.corrcoef(person.T)[0, 1] for person in people]) > 0.65)


def _are_whole(values: np.ndarray) -> bool:
    return bool(((values == np.rint(values)) | np.isnan(values)).all())


def _leading_counts(rows: np.ndarray) -> int:
    """How many of the first two columns count something, and are no coordinates."""
    if len(rows) < 2:
        return 0
    start = rows[:_SAMPLE]
    whole_pixels = _are_whole(start[:, 2:])
    for place, column in enumerate(start[:, :2].T):
        steps = np.diff(column)
        counts = column.max() < 20 or (((steps == 0) | (steps == 1)).all() and (column[0] <= 1 or steps.all()))
        if not _are_whole(column) or np.isnan(column).any() or (whole_pixels and not counts):
            return place
    return 2 if (start[:, :2] > 0).any() else 0  # otherwise the first point was never found


def _leading_labels(columns: np.ndarray) -> Labels:
    """The first column that rises is the frame, and one beside it that tells a frame's rows apart is the id."""
    for place, frame in enumerate(columns.T):
        frames = len(np.unique(frame))
        if (np.diff(frame) >= 0).all() and 1 < frames >= len(frame) / 20:
            other = columns[:, 1 - place] if columns.shape[1] == 2 else None
            if other is not None and frames < len(frame) == len(np.unique(columns, axis=0)):
                return {"frame": frame, "track": other}
            return {"frame": frame}
    return {}


def points_per_person(xy: np.ndarray) -> int:
    """For one unbroken list of everybody's points (M, 2): the count after which each point comes again."""
    if len(xy) in _BODY_COUNTS:
        return len(xy)
    start = np.nan_to_num(xy[: 4 * MAX_POINTS])
    counts = [count for count in _BODY_COUNTS if len(xy) % count == 0]
    if not counts:
        raise InputError(f"it lists {len(xy):,} points, which is no layout's for each person; number them in a column")
    return min(counts, key=lambda count: np.median(np.abs(start[count:] - start[:-count]).sum(axis=1)))


def pivot(person: np.ndarray, people: int, labels: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """A list of points as (people, K, C), which is NaN where somebody lacks a point, and the K names.

    Args:
        person: Whose each point is, from 0 to `people` - 1.
        people: How many there are.
        labels: Each point's name or number.
        values: Each point's C numbers.
    """
    place, names = point_places(labels)
    check_rows("it", people, MAX_POSES)
    table = np.full((people, len(names), values.shape[1]), np.nan, np.float32)
    table[person, place] = values
    return table, names


def point_places(labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each label's place among the distinct points, and their names. `LEFT_HIP` and `Left hip` are one point."""
    codes, distinct = factorise(labels)
    if len(distinct) > 2 * MAX_POINTS:
        raise InputError(f"it names {len(distinct):,} different points; expected at most {MAX_POINTS}")
    spellings = [str(label).removesuffix(".0") for label in distinct]
    places, points = factorise(np.array([canonical(spelling) for spelling in spellings]))
    first_spelling = [spellings[places.tolist().index(place)] for place in range(len(points))]
    return places[codes], first_spelling


def moves_steadily(xy: np.ndarray) -> bool:
    """Whether these poses (N, K, 2) look like one person in frame after frame, and not like different people."""
    poses = np.where((xy[:_SAMPLE] > 0).any(axis=2, keepdims=True), xy[:_SAMPLE], np.nan)
    steps = np.abs(np.diff(poses, axis=0)).max(axis=2)
    sizes = np.fmax.reduce(np.fmax.reduce(poses, axis=1) - np.fmin.reduce(poses, axis=1), axis=1)
    with np.errstate(all="ignore"):
        shares = steps / sizes[1:, None]
    shares = shares[np.isfinite(shares)]
    return shares.size > 0 and bool(np.median(shares) < 0.08)
