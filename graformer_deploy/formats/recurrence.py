"""Whether two poses are one person's, which tells frames from people where a file does not."""

import numpy as np

from graformer_deploy.formats.readers.labels import Labels, as_text, factorise, id_labels

# Over a person's size: how far their points move in an ordinary frame, and at most; how far apart neighbours stand.
_STEADY, _SAME_PERSON, _SIDE_BY_SIDE = 0.08, 0.2, 0.3
WITHIN_A_FRAME = 0.6  # of the time between frames
_SAMPLE = 500  # rows
_MAX_IN_TURN = 12  # people whose rows alternate, with no ids


def centres_and_sizes(xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each pose's box: the centre as x + iy, and the longer side. NaN for a pose with no points."""
    present = np.where((xy > 0).any(axis=2, keepdims=True), xy, np.nan)
    low, high = np.fmin.reduce(present, axis=1), np.fmax.reduce(present, axis=1)
    return (low + high) / 2 @ np.array([1, 1j]), (high - low).max(axis=1)


def distances(xy: np.ndarray, lag: int = 1) -> np.ndarray:
    """How far each pose's points are from those of the pose `lag` rows earlier, over its size. Infinite if unknown."""
    present = (xy > 0).any(axis=2) & np.isfinite(xy).all(axis=2)
    shared = present[lag:] & present[:-lag]
    apart = np.abs(xy[lag:] - xy[:-lag]).max(axis=2).sum(axis=1, where=shared) / shared.sum(axis=1)
    result = np.full(len(xy), np.inf)
    result[lag:] = np.nan_to_num(apart / centres_and_sizes(xy[lag:])[1], nan=np.inf)
    return result


def known_median(values: np.ndarray) -> float:
    """The median of those that are known."""
    return float(np.median(values[values < np.inf])) if (values < np.inf).any() else np.inf


def moves_steadily(xy: np.ndarray) -> bool:
    """Whether these poses (N, K, 2) look like one person in frame after frame."""
    return known_median(distances(xy[:_SAMPLE])) < _STEADY


def pile_up(xy: np.ndarray) -> bool:
    """Whether most poses are where another is, as a quick person's frames are and a picture's people are not."""
    centres, sizes = centres_and_sizes(xy[:_SAMPLE])
    apart = np.nan_to_num(np.abs(centres[:, None] - centres) / np.minimum.outer(sizes, sizes), nan=np.inf)
    np.fill_diagonal(apart, np.inf)
    return len(xy) > 2 and known_median(apart.min(axis=1)) < _SIDE_BY_SIDE


def rows_since_seen(labels: Labels, xy: np.ndarray | None) -> np.ndarray:
    """For each row, how many rows ago the same person came, by their id or else their place; 0 if they are new."""
    ids = id_labels(labels)
    codes = np.zeros(0, int) if ids is None else factorise(as_text(ids))[0]
    if xy is None or (codes.any() and codes.max() < len(codes) / 2):
        order, lags = np.argsort(codes, kind="stable"), np.zeros(len(codes), np.int64)
        lags[order[1:]] = np.diff(order) * (np.diff(codes[order]) == 0)
        return lags
    apart = np.array([distances(xy, lag) for lag in range(1, _MAX_IN_TURN + 1)])
    nearest = apart.min(axis=0)
    is_same = apart < np.clip(2 * nearest, _STEADY, _SAME_PERSON)
    return np.where(is_same.any(axis=0) & (known_median(nearest) < _STEADY), is_same.argmax(axis=0) + 1, 0)


def period(ticks: np.ndarray, lags: np.ndarray) -> float:
    """The usual time until the same person comes again. `lags` are `rows_since_seen`'s."""
    return known_median((ticks - ticks[np.arange(len(lags)) - lags])[lags > 0])


def frames_until_repeat(labels: Labels, ticks: np.ndarray | None, xy: np.ndarray) -> np.ndarray:
    """Each row's frame, where one lasts until somebody comes again, or until the clock or the ids' order ends it."""
    lags = rows_since_seen(labels, xy)
    earlier = np.where(lags > 0, np.arange(len(lags)) - lags, -1)
    ends = np.zeros(len(lags), bool)
    if ticks is not None:
        ends[1:] = np.diff(ticks) > WITHIN_A_FRAME * period(ticks, lags)
    elif (ids := id_labels(labels)) is not None:
        codes = factorise(ids)[0]
        starts_again = np.diff(codes) <= 0
        come_in_one_order = starts_again.sum() < 1.2 * np.bincount(codes).max()
        ends[1:] = starts_again & come_in_one_order
    first_rows, start = [], 0
    for row, (last_seen, has_ended) in enumerate(zip(earlier.tolist(), ends.tolist(), strict=True)):
        start = row if has_ended or last_seen >= start else start
        first_rows.append(start)
    return np.array(first_rows)
