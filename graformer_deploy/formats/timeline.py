"""Putting each row of a file in its video and frame, from its levels, frame number, file name or time."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.readers.labels import (
    Labels,
    as_numbers,
    as_text,
    as_whole_numbers,
    determines,
    earlier_alike,
    factorise,
    group_rows,
    is_numeral,
    objects,
    restarts,
)
from graformer_deploy.formats.readers.rows import Rows
from graformer_deploy.formats.readers.times import MOMENT_ROLES, TICKS_PER_SECOND, clock_seconds, epoch_unit, ticks_of
from graformer_deploy.formats.recurrence import frames_until_repeat, moves_steadily, pile_up
from graformer_deploy.formats.schema import FLAG, Schema
from graformer_deploy.pose.frames import Frames

_VIDEO_FILE = re.compile(r".*\.(mp4|avi|mov|mkv|webm|m4v|mpe?g|wmv)", re.IGNORECASE)
_PICTURE_FILE = re.compile(r".*\.(jpe?g|png|bmp|webp|tiff?|json|txt|npy)", re.IGNORECASE)
_NUMBERED = re.compile(r"(?P<before>.*?)(?P<number>\d+)\D*", re.DOTALL)
_UNIX_TIME = re.compile(r"(?<![\d.])[1-3]\d{9,18}(\.\d+)?(?=\D*$)")
_MAX_GAP = 10_000  # past this, the numbers in files' names are not frames of one video


class _Named(NamedTuple):
    """What file names tell, for each row."""

    number: np.ndarray
    video: np.ndarray | None = None
    time_s: np.ndarray | None = None


def moments_of(labels: Labels) -> np.ndarray | None:
    """The rows' frame numbers, or else their names or times."""
    return next((labels[role] for role in MOMENT_ROLES if role in labels), None)


def has_own_moments(labels: Labels) -> bool:
    """Whether the rows' frame numbers, names or times tell any of them apart."""
    return any((labels[role] != labels[role][0]).any() for role in MOMENT_ROLES if role in labels)


def with_levels(rows: Rows, roles: tuple[str, ...]) -> Rows:
    """The rows with labels in place of their levels. A place in a list of frames is the label `order`."""
    if len(roles) != len(rows.levels):
        raise InputError(f"--levels names {len(roles)}, and it has {len(rows.levels)} above its poses; see --explain")
    labels, is_dated = dict(rows.labels), has_own_moments(rows.labels)
    videos = [as_text(level.branch) for level, role in zip(rows.levels, roles, strict=True) if role == "videos"]
    for (branch, keyed, _), role in zip(rows.levels, roles, strict=True):
        is_one_dated_frame = moments_of(labels) is not None and (branch == branch[0]).all()
        if role == "people" and keyed:
            labels.setdefault("track", branch)
        elif role == "frames" and (is_dated or is_one_dated_frame):
            labels.setdefault("name" if keyed else "order", branch)
        elif role == "frames":
            videos = [as_text(labels["name"])] if "name" in labels else videos  # one name or time for all the frames
            labels = {name: values for name, values in labels.items() if name not in MOMENT_ROLES}
            labels["frame" if keyed else "order"] = branch
    if videos:
        labels.setdefault("video", objects(["/".join(parts) for parts in zip(*videos, strict=True)]))
    if roles and "frames" not in roles:
        labels["order"] = np.zeros(len(rows), np.int64)
    rows = replace(rows, labels=labels, levels=())
    if rows.somebody is None or (moments := moments_of(labels)) is None:
        return rows
    return rows[rows.somebody | np.not_equal(moments, None)]  # type: ignore[call-overload]  # as a video with no frames


def timeline(labels: Labels, xy: np.ndarray, schema: Schema) -> tuple[Frames, np.ndarray]:
    """The frames of these rows, and each row's place among them."""
    number, names = numbers_and_names(labels)
    ticks, _ = ticks_of(labels)
    rate = TICKS_PER_SECOND.get(schema.time_unit or "s")
    time_s = None if ticks is None or rate is None else ticks / rate
    video = as_text(labels["video"]) if "video" in labels else None
    moments = ticks if number is None else number
    if names is not None and _are_videos(names, moments, xy):
        video, names = names if video is None else video, None
    if names is not None:
        named = read_names(names)
        if video is None and (number is None or not determines(number, names)):
            video = named.video
        number = named.number if number is None else number
        time_s = named.time_s if ticks is None else time_s
    elif video is None and "track" not in labels and moments is not None:
        video = restarts(moments)
    video_code, video_names = (np.zeros(len(xy), np.int64), []) if video is None else factorise(video)
    if number is None or schema.sources.get("frames_by") == FLAG:
        first_rows, moment = group_rows(video_code, _moments(labels, ticks, xy, schema.frames_by))
        number = earlier_alike(video_code[first_rows])[moment]
    first_rows, frame_index = group_rows(video_code, number)
    frames = Frames(number[first_rows], video_code[first_rows], tuple(video_names))
    frames = replace(frames, names=None if names is None else names[first_rows].astype(str))
    return _timed(frames, None if time_s is None else time_s[first_rows], schema.fps, frame_rate(labels)), frame_index


def frame_rate(labels: Labels) -> float | None:
    """A rate that changes from row to row is how fast a program ran, and not the video's."""
    rates = as_numbers(labels["fps"]) if "fps" in labels else None
    return float(rates[0]) if rates is not None and (rates == rates[0]).all() and 1e-3 < rates[0] < 1e6 else None


def with_gaps_filled(frames: Frames, frame_index: np.ndarray) -> tuple[Frames, np.ndarray]:
    """For a format in which a video's frame with nobody in it has no file."""
    steps = np.where(np.diff(frames.video) == 0, np.diff(frames.number), _MAX_GAP)
    if frames.time_s is not None or frames.names is None or 2 * np.count_nonzero(steps == 1) < len(steps):
        return frames, frame_index  # stills, whose numbers are only names
    spans = np.append(np.where(steps < _MAX_GAP, steps, 1), 1)
    places = spans.cumsum() - spans
    offsets = np.arange(spans.sum()) - places.repeat(spans)
    number, names = frames.number.repeat(spans) + offsets, np.where(offsets == 0, frames.names.repeat(spans), "")
    return replace(frames, number=number, video=frames.video.repeat(spans), names=names), places[frame_index]


def numbers_and_names(labels: Labels) -> tuple[np.ndarray | None, np.ndarray | None]:
    """A `frame` label may hold either."""
    names = as_text(labels["name"]) if "name" in labels else None
    if "frame" not in labels:
        return None, names
    if (numbers := as_numbers(labels["frame"])) is not None:
        return as_whole_numbers(numbers, "frame number"), names
    texts = as_text(labels["frame"])
    distinct = factorise(texts)[1]
    if "" in distinct:
        raise InputError("a row has no frame")
    if any(map(is_numeral, distinct)):
        odd = next(text for text in distinct if not is_numeral(text))
        raise InputError(f"one frame is {odd[:40]!r}; expected whole numbers or file names throughout")
    return None, texts


def _moments(labels: Labels, ticks: np.ndarray | None, xy: np.ndarray, frames_by: str | None) -> np.ndarray:
    """A number that the rows of one frame share, and that rises from frame to frame."""
    if frames_by == "time" and ticks is not None and np.isfinite(ticks).all():
        steps = np.diff(ticks)
        mostly_rises, never_repeats = np.sum(steps < 0) < 0.1 * len(ticks), len(np.unique(ticks)) > np.sum(steps != 0)
        # A clock that was only set back leaves the rows in their order.
        return np.append(0, np.cumsum(steps != 0)) if mostly_rises and never_repeats else ticks
    if frames_by == "repeat":
        return frames_until_repeat(labels, ticks, xy)
    return labels.get("order", np.arange(len(xy)))


def _timed(frames: Frames, time_s: np.ndarray | None, asked_fps: float | None, own_fps: float | None) -> Frames:
    """With its times if they rise. A clock that is too coarse to tell frames apart still gives their rate."""
    if asked_fps or time_s is None or not (np.abs(time_s) < 1e12).all():
        return replace(frames, fps=asked_fps or own_fps)
    same_video = np.diff(frames.video) == 0
    steps = np.diff(time_s)[same_video]
    if (steps > 1e-9).all():
        return replace(frames, time_s=time_s, fps=own_fps)
    ticked = np.flatnonzero(steps > 1e-9)
    if own_fps is None and len(ticked) > 2 and (steps >= 0).all():
        between = slice(ticked[0] + 1, ticked[-1] + 1)
        own_fps = float(np.diff(frames.number)[same_video][between].sum() / steps[between].sum())
    return replace(frames, fps=own_fps)


def _are_videos(names: np.ndarray, moments: np.ndarray | None, xy: np.ndarray) -> bool:
    """A file name is a video's if it ends like one, or if it lasts for several frames."""
    if _VIDEO_FILE.fullmatch(names[0]):
        return True
    if moments is not None:
        return not determines(names, np.nan_to_num(moments))
    codes = factorise(names)[0]
    fullest = xy[codes == np.bincount(codes).argmax()]
    return not _PICTURE_FILE.fullmatch(names[0]) and (moves_steadily(fullest) or pile_up(fullest))


def read_names(names: np.ndarray) -> _Named:
    """A name holds a time, or else its last number is its frame and what stands before that is its video."""
    codes, distinct = factorise(names)
    stems = [re.sub(r"\.[A-Za-z]\w{1,4}$", "", name) for name in distinct]
    natural_order = sorted(range(len(stems)), key=lambda n: re.sub(r"\d+", lambda run: run[0].zfill(20), stems[n]))
    rank = np.argsort(natural_order)
    if (times := _times_in(stems)) is not None:
        return _Named(np.argsort(np.argsort(times))[codes], time_s=times[codes])
    matches = [match for stem in stems if (match := _NUMBERED.fullmatch(stem)) and len(match["number"]) <= 18]
    if len(matches) == len(stems):
        numbers = np.array([int(match["number"]) for match in matches])
        videos = objects([match["before"].rstrip(" _-./\\") for match in matches])
        lengths = Counter(videos)
        if len(set(zip(videos, numbers.tolist(), strict=True))) < len(stems):
            return _Named(rank[codes])
        if len(lengths) == 1:
            return _Named(numbers[codes])
        if max(lengths.values()) > 1:
            return _Named(numbers[codes], videos[codes])
    return _Named(rank[codes], names if len(stems) > 1 else None)  # unrelated pictures


def _times_in(stems: list[str]) -> np.ndarray | None:
    """The times in names such as 1700000000033 or 2024-05-01_12-30-45.120, if each has one of its own."""

    def seconds(stem: str) -> float:
        match = _UNIX_TIME.search(stem)
        if match and (unit := epoch_unit(float(match[0]))):
            return float(match[0]) / TICKS_PER_SECOND[unit]
        return clock_seconds(stem, dated=True) if re.search(r"\d{4}\D?\d\d\D?\d\d\D\d\d", stem) else np.nan

    if np.isnan(seconds(stems[0])):
        return None
    times = np.array([seconds(stem) for stem in stems])
    steps = np.diff(np.sort(times))
    # Closer than a millisecond, the digits after a video's starting time are a count of frames.
    return times if len(steps) and (steps > 0).all() and np.median(steps) > 1.5e-3 else None
