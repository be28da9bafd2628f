"""Going down a tree of lists and dicts to its poses, a whole level at a time, and noting what is passed on the way."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from graformer_deploy.formats.arrays import check_rows
from graformer_deploy.formats.readers import vocabulary
from graformer_deploy.formats.readers.labels import LISTS, objects
from graformer_deploy.formats.readers.rows import MAX_POSES, Level
from graformer_deploy.formats.readers.times import MOMENT_ROLES
from graformer_deploy.formats.readers.trees.facts import Facts, facts_in, point_names_in
from graformer_deploy.formats.readers.trees.poses import holds_poses, is_pose, refuse_strays

_PERSON_KEY = re.compile(r"(person|people|track|id|human|player|subject|hand|p)[\W_]*\d+", re.IGNORECASE)


@dataclass
class Descent:
    """All the nodes at one depth. A branch that ended early, such as an empty frame, goes on as None."""

    nodes: list[Any]
    hands: bool
    keys: set[str]  # all that the records on the way had
    next_holds: str | None  # what the tree has said of the next level
    facts: Facts = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)
    point_names: tuple[str, ...] | None = None
    _branches: list[list[Any]] = field(default_factory=list)  # for each level, each node's place or key
    _kinds: list[tuple[bool, str | None]] = field(default_factory=list)  # whether it is keyed, and what it holds

    def to_poses(self) -> Any:
        """Go down until the nodes are poses, and return one of them. None if the tree holds none."""
        while (example := next(filter(holds_poses, self.nodes), None)) is not None:
            if is_pose(example):
                if isinstance(example, dict):
                    self.facts |= facts_in(self._records(), tuple(example))[0]
                return example
            if isinstance(example, dict):
                self._enter_dicts()
            else:
                self._enter_lists()
        return None

    def levels(self) -> list[Level]:
        """Those that tell something: a list of one item is only a wrapping."""
        levels = zip(self._branches, self._kinds, strict=True)
        return [
            Level(objects(branch) if keyed else np.array(branch), keyed, holds)
            for branch, (keyed, holds) in levels
            if keyed or any(branch)
        ]

    def _records(self) -> list[dict]:
        return [node if isinstance(node, dict) else {} for node in self.nodes]

    def _enter_lists(self) -> None:
        refuse_strays(self.nodes, (dict, str), "a list")
        children = [node if isinstance(node, LISTS) and len(node) else [None] for node in self.nodes]
        self._fan_out(children, side_by_side=True)
        self._branch([place for siblings in children for place in range(len(siblings))], keyed=False)

    def _enter_dicts(self) -> None:
        refuse_strays(self.nodes, (list, str), "an object")
        records = self._records()
        keys = tuple(dict.fromkeys(chain.from_iterable(records)))
        chosen = self._keys_to_follow(records, keys)
        following = set(chosen)
        self._note_facts(
            records, tuple(key for key in keys if key not in following and isinstance(key, str)), chosen[0]
        )
        if len(chosen) == 1 and not _is_data(chosen[0]):
            self.nodes = [record.get(chosen[0]) for record in records]
            self.next_holds = _level_named(chosen[0]) or self.next_holds
            return
        items = [[item for item in record.items() if item[0] in following] or [(None, None)] for record in records]
        self._fan_out([[child for _, child in pairs] for pairs in items])
        branch = [key if key is None or isinstance(key, int) else str(key) for pairs in items for key, _ in pairs]
        if are_sides := self.hands and all(vocabulary.side_of(str(key)) for key in chosen):
            self.facts["side"] = [key and vocabulary.side_of(str(key)) for key in branch]
        if are_sides or all(_PERSON_KEY.fullmatch(str(key)) for key in chosen):
            self.next_holds = "people"
        self._branch([place for pairs in items for place in range(len(pairs))] if are_sides else branch, not are_sides)

    def _keys_to_follow(self, records: list[dict], keys: tuple[Any, ...]) -> list[Any]:
        """The usual key for poses if there is one, or one for each hand. Otherwise the keys are data: all of them."""
        usual = [key for key in keys if isinstance(key, str) and vocabulary.leads_to_points(key)]
        usual = [key for key in usual if any(holds_poses(record.get(key)) for record in records)]
        if best := _best_keys(tuple(usual), self.hands):
            return best
        holding = set()
        for key, child in chain.from_iterable(record.items() for record in records):
            if key not in holding and vocabulary.is_about_a_person(str(key)) and holds_poses(child):
                holding.add(key)
        lists_of_numbers = {key for key in holding if isinstance(key, str) and vocabulary.is_score(key)}
        holding = holding - lists_of_numbers or holding
        numbered = any(map(_is_data, holding))
        return [key for key in keys if key in holding or (numbered and _is_data(key))]  # empty frames too

    def _note_facts(self, records: list[dict], keys: tuple[str, ...], followed: Any) -> None:
        self.keys |= {*keys, str(followed)}
        if not keys:
            return
        facts, used = facts_in(records, keys)
        self.facts |= _above_frames(facts) if _level_named(followed) == "frames" else facts
        if (named := point_names_in(records[0], keys)) is not None:
            key, self.point_names = named
            used.append(key)
        self.unread += [key for key in keys if key not in used]

    def _fan_out(self, children: list[Any], side_by_side: bool = False) -> None:
        """Each node gives way to its children, who inherit what was said of it.

        With `side_by_side`, a fact that is a list with an item for each child, such as `track_ids`, is shared out.
        """
        counts = list(map(len, children))
        check_rows("it", sum(counts) // 2, MAX_POSES)  # as many again may be empty frames or absent hands
        self.nodes = list(chain.from_iterable(children))
        self.facts = {role: _inherited(values, counts, side_by_side) for role, values in self.facts.items()}
        self._branches = [_inherited(branch, counts, False) for branch in self._branches]

    def _branch(self, branch: list[Any], keyed: bool) -> None:
        within_a_frame = "frame" in self.facts or any(holds == "frames" for _, holds in self._kinds)
        if self.next_holds == "people" and self._kinds[-1:] == [(False, None)]:
            self._kinds[-1] = (False, "rows")  # whatever has people is no person
        self._branches.append(branch)
        self._kinds.append((keyed, self.next_holds or ("people" if within_a_frame else None)))
        self.next_holds = None


@lru_cache(256)
def _best_keys(usual: tuple[str, ...], hands: bool) -> list[str]:
    keys = vocabulary.parts_for_model(list(usual), hands)
    by_side = [[key for key in keys if vocabulary.side_of(key) == side] for side in ("left", "right")]
    return [vocabulary.best_of(alike) for alike in (by_side if any(by_side) else [keys]) if alike]


@lru_cache(256)
def _level_named(key: Any) -> str | None:
    words = set(vocabulary.words_of(str(key)))
    return "people" if words & vocabulary.PEOPLE_WORDS else "frames" if words & vocabulary.FRAME_WORDS else None


@lru_cache(256)
def _is_data(key: Any) -> bool:
    """Whether a key is a number, a file name or a side, which says something about what it holds."""
    return bool(re.search(r"\d(?![dD])|\.", str(key)) or vocabulary.side_of(str(key)))


def _above_frames(facts: Facts) -> Facts:
    """Beside a list of frames, a name is the video's, and a single time is when it was made."""
    kept = {role: values for role, values in facts.items() if role not in MOMENT_ROLES or isinstance(values[0], LISTS)}
    return {"video": facts["name"]} | kept if "name" in facts and "name" not in kept else kept


def _inherited(values: list[Any], counts: list[int], side_by_side: bool) -> list[Any]:
    pairs = list(zip(values, counts, strict=True))
    fits = [side_by_side and isinstance(value, LISTS) and len(value) == count for value, count in pairs]
    if not any(fits):
        return [value for value, count in pairs for _ in range(count)]
    shares = (value if fit else [None] * count for (value, count), fit in zip(pairs, fits, strict=True))
    return list(chain.from_iterable(shares))
