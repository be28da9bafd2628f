"""Trees of lists and dicts, from JSON, a folder of JSON or a pickle: frames of people of points, in any usual shape."""

from itertools import compress
from typing import Any

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.readers.labels import LISTS
from graformer_deploy.formats.readers.rows import Rows
from graformer_deploy.formats.readers.trees.data_sets import as_plain_tree
from graformer_deploy.formats.readers.trees.descent import Descent
from graformer_deploy.formats.readers.trees.facts import as_labels
from graformer_deploy.formats.readers.trees.parse import Lines
from graformer_deploy.formats.readers.trees.poses import as_array, pose_arrays

_CONTAINERS = (dict, *LISTS)


class NobodyError(InputError):
    """The tree holds no pose. In a stream that is an empty frame."""


def read_tree(tree: Any, hands: bool) -> Rows:
    """Lists, dicts, numbers, text and arrays. `hands` chooses hands over the body, where it holds both."""
    plain, keys = as_plain_tree(tree)
    descent = Descent([plain], hands, keys=set(keys), next_holds="rows" if isinstance(tree, Lines) else None)
    example = descent.to_poses()
    if example is None:
        raise NobodyError(f"it holds no people: {_describe(tree)}")
    somebody = [isinstance(node, _CONTAINERS) and len(node) > 0 for node in descent.nodes]
    values, value_names, point_names = pose_arrays(list(compress(descent.nodes, somebody)), example)
    rows = Rows("JSON", values, value_names=value_names, point_names=point_names or descent.point_names)
    if not all(somebody):
        rows.somebody, rows.values = np.array(somebody), np.full((len(somebody), *values.shape[1:]), np.nan, np.float32)
        rows.values[rows.somebody] = values
    if "scores" in descent.facts:
        rows.scores = _scores(descent.facts.pop("scores"), somebody, point_names)
    rows.labels, rows.levels = as_labels(descent.facts), descent.levels()
    rows.keys, rows.unread = descent.keys, list(dict.fromkeys(descent.unread))
    return rows


def _scores(lists: list[Any], somebody: list[bool], point_names: tuple[str, ...] | None) -> np.ndarray | None:
    """Those that stand beside the points. Somebody who has none is trusted."""
    if point_names:
        lists = [[own.get(name, 1.0) for name in point_names] if isinstance(own, dict) else own for own in lists]
    given = [present and isinstance(own, LISTS) for present, own in zip(somebody, lists, strict=True)]
    if not any(given):
        return None
    listed = as_array(list(compress(lists, given))).reshape(sum(given), -1)
    scores = np.ones((len(lists), listed.shape[1]), np.float32)
    scores[given] = listed
    return scores


def _describe(tree: Any) -> str:
    for _ in range(8):
        tree = tree[0] if isinstance(tree, LISTS) and len(tree) else tree
    keys = f", and its keys are {', '.join(map(str, list(tree)[:6]))[:120]}" if isinstance(tree, dict) and tree else ""
    return f"expected 2D points as pairs, as objects with x and y, or as one run of numbers{keys}"
