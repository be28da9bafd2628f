"""What a reader gives: a file's people as they stand in it, and the clues that it offers to what they mean."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from graformer_deploy.pose.people import People

MAX_POSES = 2_000_000
Axes = Literal["xy", "yx", "y-up"]


@dataclass(frozen=True)
class Reading:
    """Until `formats.resolve` has settled them, the people's points are in the file's own order, axes and units."""

    format: str
    people: People
    depth: np.ndarray | None = None  # (N, K), the detector's own guess
    point_names: Sequence[str] | None = None  # words, or numbers such as 11 or kp_11
    usual_layouts: Sequence[str] = ()  # those that files of this format hold
    fractions: bool | None = None  # whether x and y are fractions of the image; None if the file does not say
    axes: Axes = "xy"
    axes_certain: bool = False  # true for a detector's own format
    sides_certain: bool = True  # MediaPipe's two APIs give a hand opposite labels
    unread: Sequence[str] = ()  # the columns or keys that meant nothing to us
    notes: Sequence[str] = ()  # what the user should know about how the file was understood

    def __len__(self) -> int:
        return len(self.people)

    def __getitem__(self, rows: slice | np.ndarray) -> "Reading":
        return replace(self, people=self.people[rows], depth=None if self.depth is None else self.depth[rows])

    @property
    def points(self) -> np.ndarray:
        """(N, K, 2)."""
        assert self.people.keypoints_px is not None
        return self.people.keypoints_px

    def with_people(self, **changes: object) -> "Reading":
        """A copy in which these fields of `people` are replaced."""
        return replace(self, people=replace(self.people, **changes))  # type: ignore[arg-type]

    def with_note(self, note: str) -> "Reading":
        return replace(self, notes=(*self.notes, note))
