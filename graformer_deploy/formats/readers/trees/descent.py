"""Going down a tree of lists and dicts to its poses, a whole level at a time, and noting what is passed on the way."""

import re
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.arrays import check_rows
from graformer_deploy.formats.readers import vocabulary
from graformer_deploy.formats.readers.labels import Labels, objects
from graformer_deploy.formats.readers.timeline import earlier_alike
from graformer_deploy.formats.readers.trees.facts import labels_in, point_names_in, score_key
from graformer_deploy.formats.readers.trees.poses import LISTS, holds_poses, is_pose
from graformer_deploy.formats.reading import MAX_POSES

MOMENT_ROLES = ("frame", "name", "time", "time_s", "time_ms", "time_us", "time_ns")
_PERSON_KEY = re.compile(r"(person|people|track|id|human|player|subject|hand|p)[\W_]*\d+", re.IGNORECASE)


class Branching(NamedTuple):
    """A level at which the tree fans out, as a list or as a dict whose keys are data."""

    branch: np.ndarray  # for each node, the place or key of the branch that it is on
    keyed: bool
    holds: Literal["frames", "people"] | None  # where the tree says


@dataclass
class Descent:
    """All the nodes at one depth. A branch that ended early, such as an empty frame, goes on as None."""

    nodes: list[Any]
    hands: bool
    labels: Labels = field(default_factory=dict)  # with `scores` too, where they stand beside the points
    branchings: list[Branching] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)  # all that the records on the way had
    unread: list[str] = field(default_factory=list)
    point_names: list[str] | None = None
    _next_holds: Literal["frames", "people"] | None = None

    def to_poses(self) -> Any:
        """Go down until the nodes are poses, and return one of them. None if the tree holds none."""
        while (example := next(filter(holds_poses, self.nodes), None)) is not None:
            if is_pose(example):
                if isinstance(example, dict):
                    self.labels |= labels_in(self._records(), list(example))[0]
                return example
            if isinstance(example, dict):
                self._enter_dicts()
            else:
                self._enter_lists()
        return None

    def _records(self) -> list[dict]:
        return [node if isinstance(node, dict) else {} for node in self.nodes]

    def _refuse_strays(self, kinds: set[type], expected: str) -> None:
        """A node of another kind may only be empty, as `[]` for a frame with nobody in it."""
        if kinds & set(map(type, self.nodes)):
            for node in self.nodes:
                if type(node) in kinds and node:
                    raise InputError(f"expected {expected}, like those beside it, and got {str(node)[:60]}")

    def _enter_lists(self) -> None:
        self._refuse_strays({dict, str}, "a list")
        children = [node if isinstance(node, LISTS) and len(node) else [None] for node in self.nodes]
        lengths = list(map(len, children))
        side_by_side = {role: _split(values, lengths) for role, values in self.labels.items()}
        parent = self._fan_out(children)
        self.labels |= {role: values for role, values in side_by_side.items() if values is not None}
        self._branch(earlier_alike(parent), keyed=False)

    def _enter_dicts(self) -> None:
        self._refuse_strays({list, str}, "an object")
        records = self._records()
        keys = list(dict.fromkeys(chain.from_iterable(records)))
        chosen = self._keys_to_follow(records, keys)
        following = set(chosen)
        others = [key for key in keys if key not in following and isinstance(key, str)]
        self._note_facts(records, others, chosen)
        words = set(vocabulary.words_of(str(chosen[0])))
        if len(chosen) == 1 and not _is_data(chosen[0]):
            self.nodes = [record.get(chosen[0]) for record in records]
            if words & vocabulary.PEOPLE_WORDS:
                self._next_holds = "people"
            elif words & vocabulary.FRAME_WORDS:
                self._next_holds = "frames"
            return
        items = [[item for item in record.items() if item[0] in following] or [(None, None)] for record in records]
        self._fan_out([[child for _, child in pairs] for pairs in items])
        branch = objects([key for pairs in items for key, _ in pairs])
        if self.hands and all(vocabulary.side_of(str(key)) for key in chosen):
            self.labels["side"] = objects([key and vocabulary.side_of(key) for key in branch])
            return
        if all(_PERSON_KEY.fullmatch(str(key)) for key in chosen):
            self._next_holds = "people"
        self._branch(branch, keyed=True)

    def _keys_to_follow(self, records: list[dict], keys: list[Any]) -> list[Any]:
        """The usual key for poses if there is one, or one for each hand. Otherwise the keys are data: all of them."""
        usual = [key for key in keys if isinstance(key, str) and vocabulary.leads_to_points(key)]
        usual = [key for key in usual if any(holds_poses(record.get(key)) for record in records)]
        if usual := vocabulary.parts_for_model(usual, self.hands):
            best = [[key for key in usual if vocabulary.side_of(key) == side] for side in ("left", "right")]
            return [vocabulary.best_of(alike) for alike in best if alike] or [vocabulary.best_of(usual)]
        holding = set()
        for key, child in chain.from_iterable(record.items() for record in records):
            if key not in holding and vocabulary.is_about_a_person(str(key)) and holds_poses(child):
                holding.add(key)
        lists_of_numbers = {key for key in holding if isinstance(key, str) and vocabulary.is_score(key)}
        holding = holding - lists_of_numbers or holding
        numbered = any(map(_is_data, holding))
        return [key for key in keys if key in holding or (numbered and _is_data(key))]  # empty frames too

    def _note_facts(self, records: list[dict], keys: list[str], chosen: list[Any]) -> None:
        labels, used = labels_in(records, keys)
        if any(set(vocabulary.words_of(str(key))) & vocabulary.FRAME_WORDS for key in chosen[:1]):
            labels = _above_frames(labels)
        self.labels |= labels
        if (key := score_key(records, keys)) is not None:
            self.labels["scores"] = objects([record.get(key) for record in records])
            used.append(key)
        if (named := point_names_in(records[0], keys)) is not None:
            key, self.point_names = named
            used.append(key)
        self.keys |= {*keys, str(chosen[0])}
        self.unread += [key for key in keys if key not in used]

    def _fan_out(self, children: list[Any]) -> np.ndarray:
        """Each node gives way to its children, who inherit what was said of it. Returns each child's parent."""
        parent = np.arange(len(children)).repeat(list(map(len, children)))
        check_rows("it", len(parent) // 2, MAX_POSES)  # as many again may be empty frames or absent hands
        self.nodes = list(chain.from_iterable(children))
        self.labels = {role: values[parent] for role, values in self.labels.items()}
        self.branchings = [branching._replace(branch=branching.branch[parent]) for branching in self.branchings]
        return parent

    def _branch(self, branch: np.ndarray, keyed: bool) -> None:
        within_a_frame = "frame" in self.labels or any(above.holds == "frames" for above in self.branchings)
        self.branchings.append(Branching(branch, keyed, self._next_holds or ("people" if within_a_frame else None)))
        self._next_holds = None


def _is_data(key: Any) -> bool:
    """Whether a key is a number, a file name or a side, which says something about what it holds."""
    text = str(key)
    return bool(re.search(r"\d(?![dD])|\.", text) or vocabulary.side_of(text))


def _above_frames(labels: Labels) -> Labels:
    """Beside a list of frames, a name is the video's, and a single time is when it was made."""
    kept = {role: values for role, values in labels.items() if role not in MOMENT_ROLES or isinstance(values[0], LISTS)}
    return {"video": labels["name"]} | kept if "name" in labels and "name" not in kept else kept


def _split(values: np.ndarray, lengths: list[int]) -> np.ndarray | None:
    """A label that is a list with an item for each child, such as `track_ids`, as those items. None for any other."""
    fits = [isinstance(value, LISTS) and len(value) == length for value, length in zip(values, lengths, strict=True)]
    if not any(fits):
        return None
    rows = zip(values, lengths, fits, strict=True)
    return objects(list(chain.from_iterable(value if fit else [None] * length for value, length, fit in rows)))
