"""Which rows make a frame, the unit of their times, and whether their ids are ids."""

import numpy as np

from graformer_deploy.formats.convert import split
from graformer_deploy.formats.readers.labels import as_numbers, as_tracks, determines, factorise, group_rows, id_labels
from graformer_deploy.formats.readers.rows import Level, Rows
from graformer_deploy.formats.readers.times import TICKS_PER_SECOND, epoch_unit, ticks_of
from graformer_deploy.formats.readers.vocabulary import is_about_a_person
from graformer_deploy.formats.recurrence import (
    WITHIN_A_FRAME,
    known_median,
    moves_steadily,
    period,
    pile_up,
    rows_since_seen,
)
from graformer_deploy.formats.schema import DEFAULT, FILE, GUESS, Schema
from graformer_deploy.formats.timeline import has_own_moments, moments_of, timeline, with_levels

_HEAD = 2000  # rows
_SHORTEST_STEP_S = 0.9e-3


def settle_frames(rows: Rows, schema: Schema) -> Schema:
    if rows.levels and schema.levels is None:
        is_stated = all(level.holds for level in rows.levels) or has_own_moments(rows.labels)
        schema = schema.settled(FILE if is_stated else GUESS, levels=_levels(rows, split(rows, schema).xy))
    head = with_levels(rows[:_HEAD], schema.levels or ())
    xy, (ticks, unit), ids = split(head, schema).xy, ticks_of(head.labels), id_labels(head.labels)
    if "frame" not in head.labels and schema.frames_by is None:
        with_points = np.flatnonzero((xy > 0).any(axis=(1, 2)))
        schema = _settle_grouping(head[with_points], xy[with_points], schema) if len(with_points) else schema
    if not len(head) or (ticks is None and ids is None):
        return schema
    frames, frame_index = timeline(head.labels, xy, schema)
    is_steady = moves_steadily(xy)
    if ticks is not None:
        first_rows = group_rows(frame_index)[0]
        schema = schema.settled(FILE, time_unit=unit).settled(GUESS, time_unit=_time_unit(ticks[first_rows], is_steady))
    if ids is None:
        return schema
    # Ids that never come again only number the rows: if the column is called `id`, or one person has them all.
    never_repeat = len(frames) > 1 and len(np.unique(as_tracks(ids)[0])) == len(ids)
    if never_repeat and ("track" not in head.labels or (len(frames) == len(ids) and is_steady)):
        return schema.settled(GUESS, ids="ignore")
    return schema.settled(FILE, ids="keep")


def _levels(rows: Rows, xy: np.ndarray) -> tuple[str, ...]:
    """What each level runs over."""
    outer = [level for level in rows.levels if level.holds != "people"]
    moments = moments_of(rows.labels)
    if not outer:
        roles = []
    elif has_own_moments(rows.labels):
        roles = [_role_above(level, moments) for level in outer]
    elif _runs_over_frames(outer, rows, xy):
        roles = ["videos"] * (len(outer) - 1) + ["frames"]
    elif moments is not None:  # the one frame that the records name
        roles = [_role_above(level, moments) if level.keyed else "people" for level in outer]
    else:
        roles = ["videos"] * (len(outer) - 2) + ["frames", "people"][-len(outer) :]
    if roles[:2] == ["videos", "frames"] and not outer[0].keyed and determines(outer[0].branch, outer[1].branch):
        roles[0] = "frames"  # each frame only has a wrapping of its own
    return tuple("people" if level.holds == "people" else roles.pop(0) for level in rows.levels)


def _role_above(level: Level, moments: np.ndarray | None) -> str:
    """Where the records number their own frames, a key above them is a frame's name, a video's, or an id."""
    if not level.keyed or moments is None or determines(level.branch, moments):
        return "frames"
    return "videos" if as_numbers(level.branch) is None else "people"


def _runs_over_frames(levels: list[Level], rows: Rows, xy: np.ndarray) -> bool:
    """Whether the last of these levels is time. Otherwise it is one frame's people."""
    *above, last = levels
    is_stated = last.holds == "frames" or (last.holds == "rows" and moments_of(rows.labels) is None)
    is_keyed_by_frame = last.keyed and (not above or as_numbers(last.branch) is None)
    if is_stated or is_keyed_by_frame:
        return True
    has_boxes = not all(map(is_about_a_person, rows.keys))  # as a detector's people do
    if not above:
        has_empty_frames = rows.somebody is not None
        return has_empty_frames or moves_steadily(xy) or (not has_boxes and pile_up(xy))
    parent = group_rows(*(factorise(level.branch)[0] for level in above))[1]
    siblings = np.flatnonzero(parent == np.bincount(parent).argmax())
    namesakes = np.flatnonzero(last.branch == last.branch[siblings[0]])  # at the same place under each parent
    is_longer, outer_is_steady = len(siblings) > parent.max(), moves_steadily(xy[namesakes])
    if moves_steadily(xy[siblings]):
        return is_longer or not outer_is_steady
    return is_longer and not outer_is_steady and not has_boxes and pile_up(xy[siblings])


def _settle_grouping(head: Rows, xy: np.ndarray, schema: Schema) -> Schema:
    """With no frame numbers, rows that share a time share a frame, unless the people's recurrence says otherwise."""
    order, (ticks, _) = head.labels.get("order"), ticks_of(head.labels)
    is_grouped = order is not None and len(np.unique(order)) < len(order)
    lags = rows_since_seen(head.labels, None if ticks is None else xy)
    take_turns = not is_grouped and np.count_nonzero(lags > 1) > min(3, 0.1 * len(lags))
    if ticks is None:
        return schema.settled(GUESS, frames_by="repeat" if take_turns and "name" not in head.labels else None)
    steps = np.diff(ticks)
    seen_at_same_time = np.count_nonzero((lags > 0) & (ticks == ticks[np.arange(len(lags)) - lags]))
    counts_whole_seconds = (ticks == np.rint(ticks)).all() and known_median(steps[steps > 0]) in (1, np.inf)
    is_coarse = seen_at_same_time > max(1, 0.1 * len(lags)) or counts_whole_seconds
    # A clock that is read anew for each row gives another person just after the last.
    just_after = (steps > 0) & (steps < WITHIN_A_FRAME * period(ticks, lags)) & (lags[1:] != 1)
    is_read_for_each_row = take_turns and just_after.sum() > 1 + 0.1 * np.count_nonzero(steps == 0)
    if not (is_coarse or is_read_for_each_row):
        return schema.settled(DEFAULT, frames_by="time")
    return schema.settled(GUESS, frames_by="repeat" if take_turns else "row")


def _time_unit(ticks: np.ndarray, is_steady: bool) -> str | None:
    """The unit that puts frames 4 ms to 4 s apart; for a person who hardly moves between them, 1 ms to 1 s."""
    ticks = np.unique(ticks[np.isfinite(ticks)])
    if (unit := epoch_unit(known_median(ticks))) or len(ticks) < 2:
        return unit
    if (np.diff(ticks) == 1).all():
        return "none"  # a count of frames, as likely as of seconds
    step, longest_s = np.median(np.diff(ticks)), 1.001 if is_steady else 4
    if step < _SHORTEST_STEP_S:
        return "none"  # days, as a spreadsheet keeps them, or hours or minutes
    return next((unit for unit, rate in TICKS_PER_SECOND.items() if step < longest_s * rate), "ns")
