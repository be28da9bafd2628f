"""Putting each row of a file in its video and frame, from its frame number, file name or time."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.readers.labels import (
    Labels,
    as_numbers,
    as_text,
    as_whole_numbers,
    clock_seconds,
    epoch_ticks_per_second,
    factorise,
    is_numeral,
    objects,
    times_of,
)
from graformer_deploy.pose.frames import Frames

_VIDEO_FILE = re.compile(r".*\.(mp4|avi|mov|mkv|webm|m4v|mpe?g|wmv)", re.IGNORECASE)
_PICTURE_FILE = re.compile(r".*\.(jpe?g|png|bmp|webp|tiff?|json|txt|npy)", re.IGNORECASE)
_NUMBERED = re.compile(r"(?P<before>.*?)(?P<number>\d+)\D*", re.DOTALL)
_UNIX_TIME = re.compile(r"(?<![\d.])[1-3]\d{9,18}(\.\d+)?(?=\D*$)")
_MAX_PEOPLE = 10  # under one name that is no picture's; more rows are its frames
_MIN_RUN = 10  # frames; a count that starts again sooner is rows out of order, and no new video


class _Named(NamedTuple):
    """What file names tell, for each row."""

    number: np.ndarray
    video: np.ndarray | None = None
    time_s: np.ndarray | None = None


def timeline(labels: Labels, count: int) -> tuple[Frames, np.ndarray]:
    """The frames of `count` rows, and each row's place among them. With no label to go by, each row is a frame."""
    number, names = _numbers_and_names(labels)
    time_s = times_of(labels)
    video = as_text(labels["video"]) if "video" in labels else None
    moments = time_s if number is None else number
    if names is not None and _are_videos(names, moments):
        video, names = names if video is None else video, None
    if names is not None:
        named = _read_names(names)
        if video is None and (number is None or not determines(number, names)):
            video = named.video
        number = named.number if number is None else number
        time_s = named.time_s if time_s is None else time_s
    elif video is None and "track" not in labels and moments is not None:
        video = _restarts(moments)
    video_code, video_names = (np.zeros(count, np.int64), []) if video is None else factorise(video)
    if number is None:
        number = _count_frames(video_code, time_s)
    first_rows, frame_index = group_rows(video_code, number)
    frames = Frames(
        number=number[first_rows],
        video=video_code[first_rows],
        video_names=tuple(video_names),
        names=None if names is None else names[first_rows].astype(str),
        time_s=None if time_s is None else _if_rising(time_s[first_rows], video_code[first_rows]),
        fps=_frame_rate(labels),
    )
    return frames, frame_index


def group_rows(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that agree in every column, in the columns' order: each group's first row, and each row's group."""
    order = np.lexsort(columns[::-1])
    starts = np.zeros(len(order), bool)
    starts[:1] = True
    for column in columns:
        ordered = column[order]
        starts[1:] |= ordered[1:] != ordered[:-1]
    group = np.empty_like(order)
    group[order] = starts.cumsum() - 1
    return order[starts], group


def earlier_alike(keys: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows have the same key."""
    order, counts = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts


def _numbers_and_names(labels: Labels) -> tuple[np.ndarray | None, np.ndarray | None]:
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
        raise InputError(f"one frame is {odd!r}; expected whole numbers or file names throughout")
    return None, texts


def determines(keys: np.ndarray, values: np.ndarray) -> bool:
    """Whether rows with the same key always have the same value."""
    keys, values = factorise(keys)[0], factorise(values)[0]
    return len(group_rows(keys, values)[0]) == keys.max() + 1


def _are_videos(names: np.ndarray, moments: np.ndarray | None) -> bool:
    """A file name is a video's if it ends like one, or if it lasts for several frames."""
    if _VIDEO_FILE.fullmatch(names[0]):
        return True
    if moments is not None:
        return not determines(names, np.nan_to_num(moments))
    return not _PICTURE_FILE.fullmatch(names[0]) and len(names) > _MAX_PEOPLE * len(factorise(names)[1])


def _read_names(names: np.ndarray) -> _Named:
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
        if match and (rate := epoch_ticks_per_second(float(match[0]))):
            return float(match[0]) / rate
        return clock_seconds(stem, dated=True) if re.search(r"\d{4}\D?\d\d\D?\d\d\D\d\d", stem) else np.nan

    if np.isnan(seconds(stems[0])):
        return None
    times = np.array([seconds(stem) for stem in stems])
    steps = np.diff(np.sort(times))
    # Closer than a millisecond, the digits after a video's starting time are a count of frames.
    return times if len(steps) and (steps > 0).all() and np.median(steps) > 1.5e-3 else None


def _restarts(moments: np.ndarray) -> np.ndarray | None:
    """Videos 1, 2, ... of files that were joined end to end, so that their frames or times start again."""
    steps = np.diff(moments)
    restarts = steps < 0
    if not restarts.any() or np.count_nonzero(steps > 0) < _MIN_RUN * restarts.sum():
        return None
    if len(np.unique(moments)) > np.count_nonzero(steps):  # no frame comes twice: they are only out of order
        return None
    return as_text(np.concatenate([[0], restarts.cumsum()]) + 1)


def _count_frames(video: np.ndarray, time_s: np.ndarray | None) -> np.ndarray:
    """Frames from 0 in each video. Rows that share a time share a frame, unless the clock counts whole seconds."""
    if time_s is None or np.isnan(time_s).any() or (time_s == np.rint(time_s)).all():
        return earlier_alike(video)
    first_rows, moment = group_rows(video, time_s)
    return earlier_alike(video[first_rows])[moment]


def _if_rising(time_s: np.ndarray, video: np.ndarray) -> np.ndarray | None:
    rising = (np.diff(time_s) > 0) | (np.diff(video) != 0)
    return time_s if np.isfinite(time_s).all() and rising.all() else None


def _frame_rate(labels: Labels) -> float | None:
    """A rate that changes from row to row is how fast a program ran, and not the video's."""
    rates = as_numbers(labels["fps"]) if "fps" in labels else None
    return float(rates[0]) if rates is not None and (rates == rates[0]).all() and 0 < rates[0] < np.inf else None
