"""Times as files give them: numbers in some unit, Unix times, and clock times with or without a date."""

import re

import numpy as np

from graformer_deploy.formats.readers.labels import Labels, as_numbers, as_text, factorise

TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
TIME_ROLES = (*(f"time_{unit}" for unit in TICKS_PER_SECOND), "time")
MOMENT_ROLES = ("frame", "name", *TIME_ROLES)

_CLOCK = re.compile(
    r"(?:(\d{4})\D?(\d\d)\D?(\d\d)\D?)?(\d\d?)[-:_h]?(\d\d)[-:_m]?(\d\d)(?:[.,:_-]?(\d{1,9}))?(?:\s?([ap])\.?m\b)?",
    re.IGNORECASE | re.ASCII,
)
_TIMECODE = re.compile(r"\d\d:\d\d:\d\d[:;]\d\d")  # its last field counts frames, at a rate that it does not state
_HALF_DAY_S = 43_200


def ticks_of(labels: Labels) -> tuple[np.ndarray | None, str | None]:
    """Each row's time, and its unit if the file states one."""
    role = next((role for role in TIME_ROLES if role in labels), None)
    if role is None:
        return None, None
    if (ticks := as_numbers(labels[role])) is not None:
        return ticks, role.partition("_")[2] or None
    codes, texts = factorise(as_text(labels[role]))
    seconds = np.array([clock_seconds(text) for text in texts])[codes]
    return seconds + np.append(0, clock_turn_s(np.diff(seconds)).cumsum()), "s"


def clock_turn_s(step_s: np.ndarray) -> np.ndarray:
    """What a step between clock times lacks if it passed midnight, or on a 12-hour clock one o'clock."""
    half_days = np.rint(-step_s / _HALF_DAY_S)
    turned = np.isin(half_days, (1, 2)) & (np.abs(step_s + half_days * _HALF_DAY_S) < 3600)
    return np.where(turned, half_days * _HALF_DAY_S, 0)


def epoch_unit(ticks: float) -> str | None:
    """The unit in which this number is a Unix time from 2001 to 2096; None if there is none."""
    return next((unit for unit, rate in TICKS_PER_SECOND.items() if 1e9 <= ticks / rate < 4e9), None)


def clock_seconds(text: str, dated: bool = False) -> float:
    """The seconds since 1970 of a date and time in the text, or since midnight of a time. NaN if it holds none."""
    text = re.sub(r"^(?=\d\d?:\d\d[.,]\d+$)", "0:", text)  # minutes and seconds alone
    match = _CLOCK.search(re.sub(r"(?<=\d)[-+]\d\d:\d\d$", "", text))  # without its time zone
    if match is None or (dated and not match[1]) or _TIMECODE.fullmatch(text):
        return np.nan
    year, month, day, hours, minutes, seconds, fraction, half = match.groups()
    try:
        midnight = np.datetime64(f"{year}-{month}-{day}", "s").astype(float) if year else 0.0
    except ValueError:
        return np.nan
    hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
    return float(midnight + 3600 * hour + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}"))
