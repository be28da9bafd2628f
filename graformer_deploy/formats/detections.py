"""What every reader gives: the people in a file, a row for each person in each frame."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from graformer_deploy.errors import InputError

MAX_POSES = 2_000_000
_MAX_SCORE = 5.0  # AlphaPose's and RTMPose's pass 1


@dataclass(frozen=True)
class Detections:
    format: str
    points: np.ndarray  # (N, K, 2): pixels once read, though a reader may give fractions of the image
    frame: np.ndarray  # (N,)
    scores: np.ndarray | None = None  # (N, K)
    track: np.ndarray | None = None  # (N,), negative where the file has no id
    side: np.ndarray | None = None  # (N,), for hands
    image_size: np.ndarray | None = None  # (N, 2)
    focal_px: np.ndarray | None = None  # (N,)
    layout: str | None = None
    point_names: Sequence[str] | None = None
    layouts: Sequence[str] | None = None
    """Those that this format allows; None for any."""
    fractions: bool | None = None
    """Whether x and y are fractions of the width and the height; None if the format does not say."""
    empty_frames: Sequence[int] = ()
    frame_names: dict[int, str] = field(default_factory=dict)
    track_names: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: slice | np.ndarray) -> "Detections":
        names = ("points", "frame", "scores", "track", "side", "image_size", "focal_px")
        changes: dict = {name: values[rows] for name in names if (values := getattr(self, name)) is not None}
        return replace(self, **changes)

    @property
    def all_frames(self) -> np.ndarray:
        return np.union1d(self.frame, np.array(self.empty_frames, np.int64))


def split_scores(values: np.ndarray) -> dict[str, Any]:
    """`points` and `scores` from (N, K, 2) or (N, K, 3)."""
    if values.shape[2] == 2:
        return {"points": values, "scores": None}
    scores = values[..., 2]
    if np.mean((scores < 0) | (scores > _MAX_SCORE)) > 0.05 if scores.size else False:
        span = f"{np.nanmin(scores):g} to {np.nanmax(scores):g}"
        raise InputError(f"each point's third value runs from {span}; expected a score, not a depth or a percentage")
    return {"points": values[..., :2], "scores": scores}


def stack(rows: Sequence[Any], *shape: int) -> np.ndarray:
    """Each person's numbers as one array (N, *shape), where one size may be -1 and null is NaN."""
    if not len(rows):
        raise InputError("it holds no people")
    try:
        return np.array(rows, np.float32).reshape(len(rows), *shape)
    except (ValueError, TypeError):
        sizes = sorted({np.size(np.array(row, object)) for row in rows})
        raise InputError(
            f"expected the same numeric keypoints for each person, got lists of {sizes[:4]} values"
        ) from None


def whole_numbers(values: Any, name: str) -> np.ndarray:
    numbers = np.asarray(values)
    if numbers.dtype.kind not in "iu":
        numbers = numbers.astype(float)
        if (wrong := ~(np.abs(numbers) < 2**53) | (numbers != np.rint(numbers))).any():
            raise InputError(f"a {name} is {numbers[wrong][0]}; expected a whole number")
    return numbers.astype(np.int64)


def number_frames(labels: Sequence[Any]) -> tuple[np.ndarray, dict[int, str]]:
    """Frame numbers from numbers or file names, and the names by number.

    A name's frame is its last number. Where that does not tell the names apart, it is their rank in natural order.
    """
    distinct = list(dict.fromkeys(labels))
    try:
        return whole_numbers(labels, "frame number"), {}
    except ValueError:
        names = {label: str(label) for label in distinct}
    if not all(name.strip() for name in names.values()):
        raise InputError("a row has no frame")
    if any(re.fullmatch(r"[-\d.,]+", name) for name in names.values()):
        odd = next((name for name in names.values() if not name.isdigit()), distinct[0])
        raise InputError(f"one frame is {odd!r}; expected whole numbers or file names throughout")
    digits = {label: re.findall(r"\d{1,18}", PurePosixPath(name).stem)[-1:] for label, name in names.items()}
    numbers = {label: int(found[0]) for label, found in digits.items() if found}
    if len(set(numbers.values())) < len(distinct):
        ranked = sorted(distinct, key=lambda label: re.sub(r"\d+", lambda run: run[0].zfill(20), names[label]))
        numbers = {label: rank for rank, label in enumerate(ranked)}
    return np.array([numbers[label] for label in labels]), {numbers[label]: name for label, name in names.items()}


def number_tracks(labels: Sequence[Any]) -> dict[str, Any]:
    """`track` and `track_names` from ids that are numbers, names, lists of one, or absent."""

    def plain(label: Any) -> Any:
        if isinstance(label, list):
            return plain(label[0]) if label else -1
        return -1 if label in (None, "") else label

    ids = [plain(label) for label in labels]
    try:
        return {"track": whole_numbers(ids, "track id")}
    except ValueError:
        numbers = {label: n for n, label in enumerate(label for label in dict.fromkeys(ids) if label != -1)}
        names = {n: str(label) for label, n in numbers.items()}
        return {"track": np.array([numbers.get(label, -1) for label in ids]), "track_names": names}


def read_sides(labels: Iterable[Any]) -> np.ndarray:
    """`left`, `right`, or empty where it is not given."""
    words = {"left": "left", "l": "left", "right": "right", "r": "right", "": ""}
    try:
        return np.array([words[str(label).strip().lower()] for label in labels])
    except KeyError as error:
        raise InputError(f"a hand's side is {error}; expected left or right") from None
