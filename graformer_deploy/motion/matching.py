"""Matching one frame's people to the tracks so far, by place, size and heading.

It is plain loops over floats, which for a frame's few people beat NumPy, and which C++ follows line by line.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

MAX_GAP = 30
"""A track ends after this many frames unseen."""

Extent = Sequence[float]
"""A person's centre, as x and y, and their radius, in pixels. The radius is 0 for someone with no points."""

GATE = 1.5
"""The furthest a match may be, in radii of the person: about 40% of their height."""

_NEAR_GATE = 0.2  # a crowd's near matches are made first, which leaves few people to search widely for
_CROWD = 8  # people in a frame
_NEIGHBOURS = 32  # tracks considered on each side of a person, which keeps any crowd linear
_COST_PER_FRAME_UNSEEN = 0.01
_VELOCITY_GAIN = 0.3
# Tracks are sorted along a slanted line, on which neither a row nor a queue of people piles up.
_SLANT_X, _SLANT_Y = 0.8, 0.6
_HUGE_ID = 2**62  # a detector's id beyond this is a hash, and our own do not count on from it


@dataclass(slots=True)
class _Track:
    id: int
    left: bool
    frame: float  # in which it was last seen
    x: float
    y: float
    radius: float
    velocity_x: float = 0.0
    velocity_y: float = 0.0
    # Where it is expected in this frame, and that place along the slanted line.
    ahead_x: float = 0.0
    ahead_y: float = 0.0
    along: float = 0.0


_ALONG = attrgetter("along")


class Matcher:
    """The live tracks of one video."""

    def __init__(self, max_gap: float = MAX_GAP, first_id: int = 0) -> None:
        self.next_id = first_id
        self._max_gap = max_gap
        self._tracks: list[_Track] = []

    def keep_ids(self, ids: Sequence[int], left: Sequence[bool]) -> list[int]:
        """A detector's own ids for this frame, with -1 for any that is negative or repeated on the same side.

        A track of ours that has one of these ids ends, so that no two people share one.
        """
        uses = Counter(zip(ids, left, strict=True))
        kept = [each if each >= 0 and uses[each, side] == 1 else -1 for each, side in zip(ids, left, strict=True)]
        taken = set(kept)
        self._tracks = [track for track in self._tracks if track.id not in taken]
        self.next_id = max([self.next_id, *(each + 1 for each in kept if each < _HUGE_ID)])
        return kept

    def advance(
        self, frame: float, extents: Sequence[Extent], left: Sequence[bool], kept: Sequence[int] | None = None
    ) -> list[int]:
        """The ids of the next frame's people; -1 for someone with no points.

        Args:
            frame: The time, counted in frames, and later than the last one's.
            extents: Each person's.
            left: Who is a left hand. One never continues a right one.
            kept: From `keep_ids`. Those who have an id there are not matched.
        """
        ids = [-1] * len(extents) if kept is None else list(kept)
        waiting = [person for person, extent in enumerate(extents) if extent[2] > 0 and ids[person] < 0]
        free = self._expected_tracks(frame)
        for gate in (_NEAR_GATE, GATE) if len(waiting) > _CROWD else (GATE,):
            for _, person, rank in sorted(_candidates(waiting, extents, left, free, frame, gate)):
                track = free[rank]
                if ids[person] < 0 and track.frame < frame:
                    ids[person] = track.id
                    _follow(track, extents[person], frame)
            waiting = [person for person in waiting if ids[person] < 0]
            if not waiting:
                break
            free = [track for track in free if track.frame < frame]
        for person in waiting:
            ids[person] = self.next_id
            self._tracks.append(_Track(self.next_id, left[person], frame, *extents[person]))
            self.next_id += 1
        return ids

    def _expected_tracks(self, frame: float) -> list[_Track]:
        """End the tracks that were unseen too long, and give the rest along the line, oldest first in a tie."""
        alive = []
        for track in self._tracks:
            gap = frame - track.frame
            if gap <= self._max_gap:
                track.ahead_x = x = track.x + track.velocity_x * gap
                track.ahead_y = y = track.y + track.velocity_y * gap
                track.along = _SLANT_X * x + _SLANT_Y * y
                alive.append(track)
        self._tracks = alive
        return sorted(alive, key=_ALONG)


def _candidates(
    waiting: list[int], extents: Sequence[Extent], left: Sequence[bool], free: list[_Track], frame: float, gate: float
) -> list[tuple[float, int, int]]:
    """The cost, the person and the track's rank in `free`, for each pair that is within the gate."""
    line, pairs = list(map(_ALONG, free)), []
    for person in waiting:
        x, y, radius = extents[person]
        along, reach = _SLANT_X * x + _SLANT_Y * y, 2 * gate * radius
        first, end = bisect_left(line, along - reach), bisect_left(line, along + reach)
        if end - first > _NEIGHBOURS:
            middle = bisect_left(line, along)
            first, end = max(first, middle - _NEIGHBOURS), min(end, middle + _NEIGHBOURS)
        for rank in range(first, end):
            track = free[rank]
            larger = radius if radius > track.radius else track.radius
            cost = math.hypot(x - track.ahead_x, y - track.ahead_y) / larger
            if cost < gate and track.left == left[person]:
                cost += abs(math.log(radius / track.radius)) / 2
                if cost < gate:
                    pairs.append((cost + _COST_PER_FRAME_UNSEEN * (frame - track.frame), person, rank))
    return pairs


def _follow(track: _Track, extent: Extent, frame: float) -> None:
    track.x, track.y, track.radius = extent
    gain = _VELOCITY_GAIN / (frame - track.frame)
    track.velocity_x += gain * (track.x - track.ahead_x)
    track.velocity_y += gain * (track.y - track.ahead_y)
    track.frame = frame
