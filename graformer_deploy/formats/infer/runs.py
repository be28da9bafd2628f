"""How an unnamed run of numbers divides into points, and what stands around them."""

from collections.abc import Iterator

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.convert import HOLISTIC_WIDTHS, as_points
from graformer_deploy.formats.infer.values import MAX_SCORE, guess_values
from graformer_deploy.formats.point_order import known_layouts
from graformer_deploy.formats.readers.rows import MAX_POINTS, MAX_VALUES, Rows
from graformer_deploy.formats.schema import GUESS, Schema

# The usual numbers of points, likeliest first.
_BODY_COUNTS = (17, 33, 25, 18, 26, 133, 136, 16, 21, 14, 15, 13, 75, 501, 543)
_HAND_COUNTS = (21, 133, 136)
_MAX_EXTRAS = 8  # a box, a class, a confidence, a frame and an id
_SAMPLE = 1000


def settle_run(rows: Rows, schema: Schema) -> Schema:
    if rows.values.ndim == 3:
        return schema
    numbers = rows.values if rows.somebody is None else rows.values[rows.somebody]
    counts: tuple[int, ...] = (*_HAND_COUNTS, *_BODY_COUNTS) if schema.skeleton.is_hand else _BODY_COUNTS
    if order := known_layouts(schema.skeleton).get(schema.layout or rows.layout or ""):
        counts = (len(order), *counts)
    if numbers.shape[1] <= MAX_VALUES:
        is_whole = order is not None and len(numbers) % len(order) == 0
        return schema.settled(GUESS, points=counts[0] if is_whole else _points_per_person(numbers))
    sample = numbers[:: max(1, len(numbers) // _SAMPLE)]
    for before, after in _extras(numbers, schema.columns, counts):
        run = sample[:, before : numbers.shape[1] - after]
        if width := _point_width(run, counts, schema.values):
            blocks = width if _along_the_diagonal(as_points(run, width)) else int(_ends_in_scores(run, width))
            columns = (*_leading_columns(numbers[:, :before]), "points", *["skip"] * after)
            names = schema.values or guess_values(as_points(run, width, blocks), rows.scores is not None)
            values = tuple(name + "s" * (place >= width - blocks) for place, name in enumerate(names))
            return schema.settled(GUESS, columns=columns if before or after else None, values=values)
    raise InputError(
        f"each person has {numbers.shape[1]} numbers, which is no layout's points with 2 to {MAX_VALUES} values each; "
        "say what they are, such as --columns frame,points,skip --values x,y,score"
    )


def _extras(numbers: np.ndarray, columns: tuple[str, ...] | None, counts: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """How many numbers may stand before the points and after them, likeliest first."""
    if columns is not None:
        yield columns.index("points"), len(columns) - columns.index("points") - 1
        return
    start, width = numbers[:_SAMPLE], numbers.shape[1]
    is_whole = ((start == np.rint(start)) | np.isnan(start)).all(axis=0)
    ends_in_a_class = is_whole[-1] and not is_whole[-1 - MAX_VALUES : -1].any()
    for before in (_leading_counts(start, is_whole), 0):
        rest = width - before
        is_layout = rest / 3 in counts and _are_scored_pixels(start[:, before:])
        if not is_layout and 0 < rest - 51 <= _MAX_EXTRAS and _are_scored_pixels(start[:, -51:]):
            yield width - 51, 0  # YOLO's box, and COCO's 17 points
        if rest == 56 and not (np.abs(start[:, before:]) > 2).any():  # after YOLO's class and box, or before MoveNet's
            yield (before + 5, 0) if is_whole[before] else (before, 5)
        if ends_in_a_class:
            yield before, 1
        yield before, 0
    if is_whole[-1] and not is_whole[-3:-1].all():
        yield 0, 1


def _point_width(run: np.ndarray, counts: tuple[int, ...], values: tuple[str, ...] | None) -> int | None:
    """The values of each point, if the run is a usual number of points."""
    length = run.shape[1]
    if length in HOLISTIC_WIDTHS:
        return 4
    if values is not None:
        return len(values) if length and length % len(values) == 0 else None
    if length / 3 in counts and _are_scored_pixels(run):
        return 3
    return next(
        (length // count for count in counts if length % count == 0 and 2 <= length // count <= MAX_VALUES), None
    )


def _are_scored_pixels(run: np.ndarray) -> bool:
    triples = np.nan_to_num(run).reshape(-1, 3)
    return bool(triples[:, 2].max() <= MAX_SCORE < triples[:, :2].max(axis=0).min())


def _ends_in_scores(run: np.ndarray, width: int) -> bool:
    """Whether pixels come first, and then a score for each point."""
    pixels, last = np.split(np.nan_to_num(run), [-(run.shape[1] // width)], axis=1)
    return width > 2 and bool(np.abs(last).max() <= MAX_SCORE < np.median(pixels.max(axis=0)))


def _along_the_diagonal(values: np.ndarray) -> bool:
    """Whether each point's values (N, K, C) are close and rise together, as when all are really x, or all y."""
    x, y = values[:50, :, 0], values[:50, :, 1]
    present = (x > 0) & (y > 0) & (x != y)  # which leaves out sentinels
    people = [person[own] for person, own in zip(values, present, strict=False) if own.sum() > 5]
    if not people:
        return False
    gaps = [np.median(np.ptp(person, axis=1)) / np.ptp(person[:, :2]) for person in people]
    return bool(np.median(gaps) < 0.1 and np.median([np.corrcoef(person.T)[0, 1] for person in people]) > 0.65)


def _leading_counts(rows: np.ndarray, is_whole: np.ndarray) -> int:
    """How many of the first two columns count something, and are no coordinates."""
    if len(rows) < 2:
        return 0
    for place, column in enumerate(rows[:, :2].T):
        steps = np.diff(column)
        counts_up = np.isin(steps, (0, 1)).all() and (column[0] <= 1 or steps.all())
        counts = counts_up or column.max() < 20
        if not is_whole[place] or np.isnan(column).any() or (is_whole[2:].all() and not counts):
            return place
    return 2 if (rows[:, :2] > 0).any() else 0  # otherwise the first point was never found


def _leading_columns(columns: np.ndarray) -> list[str]:
    """The first of them that rises is the frame, and one beside it that tells a frame's rows apart is the id."""
    names = ["skip"] * columns.shape[1]
    for place, frame in enumerate(columns[:, :2].T):
        frames = len(np.unique(frame))
        if (np.diff(frame) >= 0).all() and 1 < frames >= len(frame) / 20 and (frame == np.rint(frame)).all():
            names[place] = "frame"
            is_id = len(names) > 1 and (columns[:, 1 - place] == np.rint(columns[:, 1 - place])).all()
            if is_id and frames < len(frame) == len(np.unique(columns[:, :2], axis=0)):
                names[1 - place] = "id"
            break
    return names


def _points_per_person(points: np.ndarray) -> int:
    """For one unbroken list of everybody's points: the count after which each point comes again."""
    if len(points) in _BODY_COUNTS:
        return len(points)
    start = np.nan_to_num(points[: 4 * MAX_POINTS, :2])
    counts = [count for count in _BODY_COUNTS if len(points) % count == 0]
    if not counts:
        raise InputError(
            f"it lists {len(points):,} points, which is no layout's for each person; number them in a column"
        )
    return min(counts, key=lambda count: np.median(np.abs(start[count:] - start[:-count]).sum(axis=1)))
