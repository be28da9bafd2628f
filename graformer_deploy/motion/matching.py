"""Matching one frame's people to the tracks so far, by place, size and heading."""

import numpy as np

_GATE = 1.5  # the furthest a match may be, in radii of the person: about 40% of their height
_NEAR_GATE = 0.2  # a crowd's near matches are made first, which leaves few people to search widely for
_CROWD = 8  # people in a frame
_NEIGHBOURS = 32  # tracks considered on each side of a person, which keeps any crowd linear
_COST_PER_FRAME_UNSEEN = 0.01
_VELOCITY_GAIN = 0.3
_SCENE_SPACING_PX = 1e10
_SLANT = np.exp(-0.6j)  # people are sorted along a slanted line, on which neither a row nor a queue of them piles up


class Matcher:
    """The live tracks of one scene, or of many that advance together. Places are complex: x + iy, in pixels."""

    def __init__(self, max_gap: float, first_id: int = 0, scenes: int = 1) -> None:
        self.next_id = first_id
        self._max_gap = max_gap
        self._scenes = scenes
        self._tracks = {
            "id": np.empty(0, np.int64),
            "scene": np.empty(0, np.int64),
            "frame": np.empty(0),
            "place": np.empty(0, complex),
            "velocity": np.empty(0, complex),
            "radius": np.empty(0),
        }

    def advance(self, place: np.ndarray, radius: np.ndarray, scene: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """The ids of the people of each scene's next frame.

        Args:
            place, radius, scene: (B,), each person's centre, size and scene.
            frames: Each scene's time, counted in frames.
        """
        place = place + scene * _SCENE_SPACING_PX  # side by side, too far apart to meet
        gap = frames[self._tracks["scene"]] - self._tracks["frame"]
        alive = gap <= self._max_gap
        if not alive.all():
            self._tracks = {name: values[alive] for name, values in self._tracks.items()}
            gap = gap[alive]
        tracks = self._tracks

        ahead = tracks["place"] + tracks["velocity"] * gap
        match = np.full(len(place), -1)
        taken = np.zeros(len(gap), bool)
        for gate in (_NEAR_GATE, _GATE) if len(place) > _CROWD * self._scenes else (_GATE,):
            person, track = _neighbours(place, radius * 2 * gate, match < 0, ahead, ~taken)
            own, known = radius[person], tracks["radius"][track]
            cost = np.abs(place[person] - ahead[track]) / np.maximum(own, known) + np.abs(np.log(own / known)) / 2
            near = cost < gate
            cost += _COST_PER_FRAME_UNSEEN * gap[track]
            _take_cheapest(person[near], track[near], cost[near], match, taken)

        found = match >= 0
        track = match[found]
        surprise = (place[found] - ahead[track]) / gap[track]
        tracks["velocity"][track] += _VELOCITY_GAIN * surprise
        tracks["place"][track] = place[found]
        tracks["radius"][track] = radius[found]
        tracks["frame"][track] = frames[scene[found]]
        if len(track) < len(match):
            new = ~found
            match[new] = self._start(place[new], radius[new], scene[new], frames)
        return self._tracks["id"][match]

    def _start(self, place: np.ndarray, radius: np.ndarray, scene: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Begin a track for each of these people, and give their rows among the tracks."""
        count = np.arange(len(place))
        rows = len(self._tracks["id"]) + count
        new = {
            "id": self.next_id + count,
            "scene": scene,
            "frame": frames[scene],
            "place": place,
            "velocity": np.zeros_like(place),
            "radius": radius,
        }
        self._tracks = {name: np.concatenate([values, new[name]]) for name, values in self._tracks.items()}
        self.next_id += len(place)
        return rows


def _neighbours(
    place: np.ndarray, reach: np.ndarray, waiting: np.ndarray, ahead: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a waiting person and a free track that may be within the person's reach."""
    people, tracks = waiting.nonzero()[0], free.nonzero()[0]
    if len(people) * len(tracks) <= _NEIGHBOURS**2:
        person, track = np.divmod(np.arange(len(people) * len(tracks)), len(tracks))
        return people[person], tracks[track]
    line = (ahead[tracks] * _SLANT).real
    order = line.argsort()
    line = line[order]
    spot = (place[people] * _SLANT).real
    first, middle, last = line.searchsorted([spot - reach[people], spot, spot + reach[people]])
    first = np.maximum(first, middle - _NEIGHBOURS)
    counts = np.minimum(last, middle + _NEIGHBOURS) - first
    pairs_before = counts.cumsum() - counts
    along_line = np.arange(counts.sum()) + (first - pairs_before).repeat(counts)
    return people.repeat(counts), tracks[order[along_line]]


def _take_cheapest(
    person: np.ndarray, track: np.ndarray, cost: np.ndarray, match: np.ndarray, taken: np.ndarray
) -> None:
    """Fill in `match` and `taken`, cheapest pair first: each round takes the pairs that are the best for both."""
    order = cost.argsort()
    person, track = person[order], track[order]
    while len(person):
        rank = np.arange(len(person))
        best_for_person, best_for_track = np.full(len(match), len(rank)), np.full(len(taken), len(rank))
        np.minimum.at(best_for_person, person, rank)
        np.minimum.at(best_for_track, track, rank)
        agreed = best_for_person[person] == best_for_track[track]
        match[person[agreed]] = track[agreed]
        taken[track[agreed]] = True
        still_open = (match[person] < 0) & ~taken[track]
        person, track = person[still_open], track[still_open]
