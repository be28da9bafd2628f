"""What every reader gives: a file's numbers and names as they stand, with no opinion on what they mean."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.arrays import check_rows
from graformer_deploy.formats.readers.labels import Labels, factorise
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.names import canonical

MAX_POSES = 2_000_000
MAX_POINTS = 600  # MediaPipe Holistic has 543
MAX_VALUES = 5  # for one point: MediaPipe's x, y, z, visibility and presence
MIN_RUN = 26  # the fewest numbers that hold a person: 13 points


class Level(NamedTuple):
    """An array's outer axis, or a depth at which a tree fans out."""

    branch: np.ndarray  # for each row, its place or key
    keyed: bool = False
    holds: str | None = None  # where the file says: `frames`, `people`, or `rows` like a table's


@dataclass
class Rows:
    """Every array has a row for each person, and for each frame with nobody in it."""

    format: str
    values: np.ndarray  # (N, K, C); or (N, L), each person as one run of numbers; or (M, C), one list of all points
    labels: Labels = field(default_factory=dict)
    value_names: tuple[str, ...] | None = None
    point_names: tuple[str, ...] | None = None  # words, or numbers such as 11 or kp_11
    scores: np.ndarray | None = None  # (N, K), where they stand apart from the points
    somebody: np.ndarray | None = None  # (N,), where some rows are empty frames
    levels: Sequence[Level] = ()  # outermost first
    camera: Camera | None = None
    layout: str | None = None
    keys: Collection[str] = ()  # those on the way to the points, which may tell the detector
    unread: Sequence[str] = ()  # the columns or keys that mean nothing to us

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | np.ndarray) -> "Rows":
        arrays = {name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray | Camera)}
        labels = {role: values[rows] for role, values in self.labels.items()}
        levels = [level._replace(branch=level.branch[rows]) for level in self.levels]
        return replace(self, **arrays, labels=labels, levels=levels)  # type: ignore[arg-type]

    def sample(self, count: int) -> "Rows":
        """Up to this many of the people who have any points, from all through the file."""
        spread = self[:: max(1, len(self) // (16 * count))]
        rows = np.flatnonzero((spread.values[..., :2] > 0).any(axis=(1, 2)))
        return spread[rows[:: max(1, -(-len(rows) // count))]]


def pivot(person: np.ndarray, people: int, labels: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, tuple]:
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


def point_places(labels: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each label's place among the distinct points, and their names. `LEFT_HIP` and `Left hip` are one point."""
    codes, distinct = factorise(labels)
    if len(distinct) > 2 * MAX_POINTS:
        raise InputError(f"it names {len(distinct):,} different points; expected at most {MAX_POINTS}")
    first_spellings: dict[str, tuple[int, str]] = {}
    spellings = [str(label).removesuffix(".0") for label in distinct]
    places = [first_spellings.setdefault(canonical(name), (len(first_spellings), name))[0] for name in spellings]
    return np.array(places, np.int64)[codes], tuple(name for _, name in first_spellings.values())
