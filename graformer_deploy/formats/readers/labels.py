"""Labels are what a file says about each row besides its points. Here they become numbers, times, ids and sides."""

import re
import unicodedata
from typing import Any

import numpy as np

from graformer_deploy.errors import InputError

Labels = dict[str, np.ndarray]
"""By role (see `vocabulary.ROW_ROLES`), a value for each row: a number, text, or None where the row has none."""

_TICKS_PER_SECOND = {"time_s": 1.0, "time_ms": 1e3, "time_us": 1e6, "time_ns": 1e9}
_NUMERAL = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan", re.IGNORECASE)
_CLOCK = re.compile(r"(?:(\d{4})\D?(\d\d)\D?(\d\d)\D?)?(\d\d?)[-:_h]?(\d\d)[-:_m]?(\d\d)(?:[.,:_-]?(\d{1,9}))?")
_TIMECODE = re.compile(r"\d\d:\d\d:\d\d[:;]\d\d")  # its last field counts frames, at a rate that it does not state
_SIDES = {"left": "left", "l": "left", "right": "right", "r": "right", "": ""}


def is_numeral(text: str) -> bool:
    return _NUMERAL.fullmatch(text.strip()) is not None


def objects(values: Any) -> np.ndarray:
    """A one-dimensional array of these values, whatever they are."""
    return np.fromiter(values, object, len(values))


def factorise(values: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Each value's place among the distinct values, and those, in the order in which they first appear."""
    listed = values.tolist()
    places = {value: place for place, value in enumerate(dict.fromkeys(listed))}
    return np.fromiter(map(places.__getitem__, listed), np.int64, len(listed)), list(places)


def as_text(values: np.ndarray) -> np.ndarray:
    """Strings, which are empty where a row has no value."""
    codes, distinct = factorise(values)
    return objects(["" if value is None else str(value).strip() for value in distinct])[codes]


def as_numbers(values: np.ndarray) -> np.ndarray | None:
    """Floats, which are NaN where a row has no value. None if any value is other text."""
    if values.dtype.kind in "biuf" or str not in set(map(type, values.tolist())):
        return values.astype(float)
    codes, texts = factorise(as_text(values))
    if not all(is_numeral(text) for text in texts if text):
        return None
    return np.array([text.replace(",", ".") or "nan" for text in texts], float)[codes]


def as_whole_numbers(numbers: np.ndarray, what: str) -> np.ndarray:
    wrong = ~(np.abs(numbers) < 2**63) | (numbers != np.rint(numbers))
    if wrong.any():
        value = numbers[wrong][0]
        raise InputError(f"a row has no {what}" if np.isnan(value) else f"a {what} is {value}; expected a whole number")
    return numbers.astype(np.int64)


def times_of(labels: Labels) -> np.ndarray | None:
    """Each row's time in seconds. A unit that the file does not state is told from the size of the numbers."""
    role = next((role for role in (*_TICKS_PER_SECOND, "time") if role in labels), None)
    if role is None:
        return None
    ticks = as_numbers(labels[role])
    if ticks is None:
        codes, texts = factorise(as_text(labels[role]))
        seconds = np.array([clock_seconds(text) for text in texts])
        odd = [
            text for text, time in zip(texts, seconds, strict=True) if text and np.isnan(time) and not is_numeral(text)
        ]
        if 0 < len(odd) <= len(texts) / 2:  # such as a row of units, or of totals
            raise InputError(f"one time is {odd[0][:40]!r}; expected numbers or clock times throughout")
        return seconds[codes]
    steps = np.diff(np.unique(ticks[np.isfinite(ticks)]))
    if role == "time_s" and len(steps) and np.median(steps) >= 4:  # the plural `timestamps` reads as `timestamp_s`
        role = "time"
    if role != "time":
        return ticks / _TICKS_PER_SECOND[role]
    if (rate := epoch_ticks_per_second(float(np.nan_to_num(ticks).max()))) is not None:
        return ticks / rate
    if not len(steps):
        return ticks
    if (steps == 1).all():
        return np.full(len(ticks), np.nan)  # a count of frames, as likely as of seconds
    return ticks / ticks_per_second(float(np.median(steps)))


def ticks_per_second(step: float) -> float:
    """The one unit in which frames this far apart are from 4 ms to 4 s apart."""
    return next((rate for rate in _TICKS_PER_SECOND.values() if step < 4 * rate), 1e9)


def epoch_ticks_per_second(ticks: float) -> float | None:
    """The unit in which this number is a Unix time from 2001 to 2096; None if there is none."""
    return next((rate for rate in _TICKS_PER_SECOND.values() if 1e9 <= ticks / rate < 4e9), None)


def clock_seconds(text: str, dated: bool = False) -> float:
    """The seconds since 1970 of a date and time in the text, or since midnight of a time. NaN if it holds none."""
    match = _CLOCK.search(text)
    if match is None or (dated and not match[1]) or _TIMECODE.fullmatch(text):
        return np.nan
    year, month, day, hours, minutes, seconds, fraction = match.groups()
    try:
        midnight = np.datetime64(f"{year}-{month}-{day}", "s").astype(float) if year else 0.0
    except ValueError:
        return np.nan
    return float(midnight + 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}"))


def tracks_of(labels: Labels) -> tuple[np.ndarray | None, dict[int, str]]:
    """Each row's id, negative where it has none, and the names of ids that are text."""
    values = labels.get("track")
    if values is None and "id" in labels and len(factorise(labels["id"])[1]) < len(labels["id"]):
        values = labels["id"]  # one that never repeats only numbers the rows
    if values is None:
        return None, {}
    if (numbers := as_numbers(values)) is not None:
        return as_whole_numbers(np.nan_to_num(numbers, nan=-1), "track id"), {}
    codes, spellings = factorise(as_text(values))
    ids_by_name, names, ids = {"": -1, "-1": -1}, dict[int, str](), []
    for spelling in spellings:  # Ann and ANN are one person
        ids.append(ids_by_name.setdefault(unicodedata.normalize("NFKC", spelling).casefold(), len(names)))
        if ids[-1] >= 0:
            names.setdefault(ids[-1], spelling)
    return np.array(ids)[codes], names


def as_sides(values: np.ndarray) -> np.ndarray | None:
    """`left`, `right`, or empty where a row has no value. None if the values are not sides."""
    codes, texts = factorise(as_text(values))
    words = [re.sub(r"[\W_]*hand[\W_]*", "", text.lower()) for text in texts]
    return np.array([_SIDES[word] for word in words])[codes] if set(words) <= set(_SIDES) else None
