"""Undoing the frames in which a detector takes left for right."""

from dataclasses import replace
from functools import cache

import numpy as np

from graformer_deploy.motion.runs import Runs, rows_in_order
from graformer_deploy.motion.tracks import centres_and_radii, track_keys
from graformer_deploy.motion.windows import limited
from graformer_deploy.pose.frontend import present_points
from graformer_deploy.pose.layouts import LAYOUTS
from graformer_deploy.pose.people import People

# The parts that swap together: those that tell, then how the names begin of those that follow them.
# The whole body comes first, because its parts are surer together.
_GROUPS = (
    (("hip", "knee", "ankle", "shoulder", "elbow", "wrist"), ("",)),
    (("hip",), ()),
    (("knee", "ankle"), ("big_toe", "small_toe", "heel", "foot")),
    (("shoulder",), ("eye", "ear", "mouth")),
    (("elbow", "wrist"), ("hand", "pinky", "index", "thumb")),
)
_CLEAR_LEAP = 0.8  # radii of the person; a longer leap is no stronger evidence
_SWAP_S_PER_LEAP = 1.0  # how long a swap one clear leap is evidence for


@cache
def swap_groups(names: tuple[str, ...]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each group that these points have: the (2, P) left and right points that tell, and all that swap."""

    def pairs(parts: list[str]) -> np.ndarray:
        return np.array([[names.index(f"{side}_{part}") for part in parts] for side in ("left", "right")])

    paired = [name.removeprefix("left_") for name in names if name.startswith("left_")]
    paired = [part for part in paired if f"right_{part}" in names]
    groups = []
    for telling, following in _GROUPS:
        if own := [part for part in telling if part in paired]:
            followers = [part for part in paired if part.startswith(following) and part not in own]
            groups.append((pairs(own), pairs(own + followers)))
    return groups


def unswap_people(people: People, track: np.ndarray, min_score: float | None = None) -> People:
    """The people with left and right put back in their 2D points, so that the network is never shown a swap."""
    points, scores = people.keypoints_px, people.scores
    assert points is not None
    frames, index = people.timeline
    keys, time_s = track_keys(people, track), frames.seconds()[index]
    present = present_points(points, scores, min_score)
    rows = rows_in_order(keys, time_s, (keys >= 0) & present.any(axis=1))
    runs = Runs.of(keys[rows], time_s[rows])
    sources = np.tile(np.arange(points.shape[1], dtype=np.int16), (len(points), 1))
    sources[rows] = find_swaps(points[rows], present[rows], runs, LAYOUTS.get(people.layout or "", ()))
    if scores is not None:
        scores = unswap(scores, sources)
    return replace(people, keypoints_px=unswap(points, sources), scores=scores)


def unswap(values: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """A copy of values (N, K, ...) in which each point comes from where `find_swaps` says."""
    row, point = np.nonzero(sources != np.arange(sources.shape[1]))
    result = values.copy()
    result[row, point] = values[row, sources[row, point]]
    return result


def find_swaps(points: np.ndarray, present: np.ndarray, runs: Runs, names: tuple[str, ...]) -> np.ndarray:
    """Which point (N, K) belongs in the place of each of these (N, K, 2): itself, or its twin on the other side."""
    sources = np.tile(np.arange(points.shape[1], dtype=np.int16), (len(points), 1))
    groups = swap_groups(names)
    if not groups or len(runs) < 2:
        return sources
    _, radius = centres_and_radii(points, present, min_radius=1e-6)
    cost_of_row = np.where(runs.starts, runs.step_s, np.diff(runs.time_s, prepend=0)) / _SWAP_S_PER_LEAP
    left, right = groups[0][0]
    both = np.ascontiguousarray((present[:, left] & present[:, right]).T)
    with np.errstate(invalid="ignore"):
        across = np.where(both, np.ascontiguousarray((points[:, left] - points[:, right]).T), 0)
    for telling, pairs in groups:
        own = np.isin(left, telling[0])
        rows = _likeliest_swaps(_evidence(across[:, own], both[own], radius, runs), cost_of_row)[:, None]
        sources[rows, pairs.ravel()] = sources[rows, pairs[::-1].ravel()]
        across[:, own.nonzero()[0], rows] *= -1
    return sources


def _evidence(across: np.ndarray, both: np.ndarray, radius: np.ndarray, runs: Runs) -> np.ndarray:
    """How sure it is, up to 1, that the sides change places on the way to each row; negative where they do not.

    `across` (2, P, N) leads from each right point to its left one. In a swap it turns round at once.
    """
    usable = both[:, 1:] & both[:, :-1] & ~runs.starts[1:]
    straight, crossed = (
        np.sqrt((np.square(change).sum(axis=0) * usable).mean(axis=0))
        for change in (across[..., 1:] - across[..., :-1], across[..., 1:] + across[..., :-1])
    )
    # Limbs that pass each other quickly also turn it round, but no faster than it moved before and after.
    speed = np.pad(np.minimum(straight, crossed), 1)
    nearby_speed = np.maximum(speed[:-2], speed[2:])
    leap = straight - crossed
    leap -= limited(leap, nearby_speed)
    leap /= _CLEAR_LEAP * np.maximum(radius[1:], 1e-6)
    return np.where(runs.starts, 0, np.append(0, leap.clip(-1, 1)))


def _likeliest_swaps(evidence: np.ndarray, cost_of_row: np.ndarray) -> np.ndarray:
    """The swapped rows that best explain the evidence, where each has a cost: Viterbi's algorithm on two states."""
    if evidence.max() <= 0:
        return np.empty(0, np.int64)
    # Forwards: how much more the best path costs if it ends swapped than if it ends straight.
    extra, extras = 0.0, []
    for leap, cost in zip(evidence.tolist(), cost_of_row.tolist(), strict=True):
        if leap > 0:
            extra = -extra
        else:
            leap = -leap
        extra = cost + (leap if extra > leap else -leap if extra < -leap else extra)
        extras.append(extra)

    # Backwards: a row is settled where that outweighs the next row's evidence. The others follow the next settled one.
    extra_cost = np.array(extras)
    settled = np.abs(extra_cost) >= np.abs(np.append(evidence[1:], 0))
    next_settled = np.flatnonzero(settled)[np.cumsum(settled) - settled]
    odd_leaps = np.cumsum(evidence > 0) % 2 == 1
    return np.flatnonzero((extra_cost[next_settled] < 0) ^ odd_leaps ^ odd_leaps[next_settled])
