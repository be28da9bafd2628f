"""Labels are what a file says about each row besides its points. Here they become numbers, ids and sides."""

import re
import unicodedata
from typing import Any

import numpy as np

from graformer_deploy.errors import InputError

Labels = dict[str, np.ndarray]
"""By role (see `vocabulary.ROW_ROLES`), a value for each row: a number, text, or None where the row has none."""

LISTS = (list, tuple, np.ndarray)

_NUMERAL = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan", re.IGNORECASE | re.ASCII)
_SIDES = {"left": "left", "l": "left", "right": "right", "r": "right", "": ""}


def is_numeral(text: str) -> bool:
    return _NUMERAL.fullmatch(text.strip()) is not None


def objects(values: Any) -> np.ndarray:
    """A one-dimensional array of these values, whatever they are."""
    return np.fromiter(values, object, len(values))


def single_value(value: Any) -> float | str | None:
    """A label without its wrapping: AlphaPose's `[[3.0]]`, or MediaPipe's `[{"category_name": "Left"}]`."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    for _ in range(4):
        if isinstance(value, LISTS):
            value = value[0] if len(value) else None
    if isinstance(value, dict):
        return next((text for text in value.values() if isinstance(text, str) and text.lower() in _SIDES), None)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    is_number = isinstance(value, int | float | np.floating | np.integer) and -1e300 < value < 1e300
    return value if is_number or isinstance(value, str) else None


def factorise(values: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Each value's place among the distinct values, and those, in the order in which they first appear."""
    listed = values.tolist()
    places = {value: place for place, value in enumerate(dict.fromkeys(listed))}
    return np.fromiter(map(places.__getitem__, listed), np.int64, len(listed)), list(places)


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


def determines(keys: np.ndarray, values: np.ndarray) -> bool:
    """Whether rows with the same key always have the same value."""
    keys, values = factorise(keys)[0], factorise(values)[0]
    return len(group_rows(keys, values)[0]) == keys.max() + 1


def restarts(moments: np.ndarray) -> np.ndarray | None:
    """Videos 1, 2, ... of files that were joined end to end, so that their frames or times start again."""
    steps = np.diff(moments)
    starts = steps < 0
    mostly_rises = np.count_nonzero(steps > 0) >= 3 * starts.sum()  # shuffled rows fall as often as they rise
    comes_twice = len(np.unique(moments)) <= np.count_nonzero(steps)
    return as_text(np.append(0, starts.cumsum()) + 1) if starts.any() and mostly_rises and comes_twice else None


def as_text(values: np.ndarray) -> np.ndarray:
    """Strings, which are empty where a row has no value."""
    codes, distinct = factorise(values)
    texts = ("" if value is None else str(value).strip() for value in distinct)
    return objects([text.encode(errors="backslashreplace").decode() for text in texts])[codes]


def as_numbers(values: np.ndarray) -> np.ndarray | None:
    """Floats, which are NaN where a row has no value. None if any value is other text."""
    if values.dtype.kind in "biuf" or str not in set(map(type, values.tolist())):
        return values.astype(float)
    codes, texts = factorise(as_text(values))
    if not all(is_numeral(text) for text in texts if text):
        return None
    return np.array([text.replace(",", ".") or "nan" for text in texts], float)[codes]


def as_whole_numbers(numbers: np.ndarray, what: str) -> np.ndarray:
    right = (np.abs(numbers) < 2**62) & (numbers == np.rint(numbers))
    if not right.all():
        value = numbers[~right][0]
        raise InputError(f"a row has no {what}" if np.isnan(value) else f"a {what} is {value}; expected a whole number")
    return numbers.astype(np.int64)


def id_labels(labels: Labels) -> np.ndarray | None:
    """What may be each row's id. A `hand` column that holds no sides counts the hands."""
    counts_hands = "side" in labels and as_sides(labels["side"]) is None
    return labels.get("track", labels.get("id", labels["side"] if counts_hands else None))


def as_tracks(values: np.ndarray) -> tuple[np.ndarray, dict[int, str]]:
    """Each row's id, negative where it has none, and the names of ids that are text."""
    if (numbers := as_numbers(values)) is not None:
        return as_whole_numbers(np.where(np.isnan(numbers), -1, numbers), "track id"), {}
    codes, spellings = factorise(as_text(values))
    ids_by_name, names, ids = {"": -1, "-1": -1}, dict[int, str](), []
    for spelling in spellings:
        ids.append(ids_by_name.setdefault(folded(spelling), len(names)))
        if ids[-1] >= 0:
            names.setdefault(ids[-1], spelling)
    return np.array(ids)[codes], names


def folded(name: str) -> str:
    """Ann and ANN are one person."""
    return unicodedata.normalize("NFKC", name).casefold()


def as_sides(values: np.ndarray) -> np.ndarray | None:
    """`left`, `right`, or empty where a row has no value. None if the values are not sides."""
    codes, texts = factorise(as_text(values))
    words = [re.sub(r"[\W_]*hand[\W_]*", "", text.lower()) for text in texts]
    return np.array([_SIDES[word] for word in words], str)[codes] if set(words) <= set(_SIDES) else None
