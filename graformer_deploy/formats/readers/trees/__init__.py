"""Trees of lists and dicts, from JSON, a folder of JSON or a pickle: frames of people of points, in any usual shape."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.readers.assemble import assemble
from graformer_deploy.formats.readers.labels import Labels, objects
from graformer_deploy.formats.readers.points import Points
from graformer_deploy.formats.readers.trees.descent import MOMENT_ROLES, Descent
from graformer_deploy.formats.readers.trees.facts import single_values
from graformer_deploy.formats.readers.trees.levels import with_levels
from graformer_deploy.formats.readers.trees.poses import LISTS, as_array, read_poses
from graformer_deploy.formats.readers.trees.tabular import with_images_joined
from graformer_deploy.formats.reading import Reading

_COCO_FAMILY = ("coco17", "halpe26", "wholebody133", "halpe136", "hand21")
_OPENPOSE = ("coco18", "body25", "body25b", "mpi15", "hand21")
# Keys that only a detector's own writer uses together, which fixes the axes; and the layouts that it writes.
_SIGNATURES = [
    ({"pose_keypoints_2d"}, "OpenPose", _OPENPOSE),
    ({"pose_keypoints"}, "OpenPose", _OPENPOSE),
    ({"hand_left_keypoints_2d"}, "OpenPose", _OPENPOSE),
    ({"keypoints", "keypoint_scores"}, "MMPose", (*_COCO_FAMILY, "h36m17")),
    ({"keypoints", "image_id", "idx"}, "AlphaPose", _COCO_FAMILY),
    ({"keypoints", "image_id"}, "COCO", _COCO_FAMILY),
    ({"keypoints", "category_id"}, "COCO", _COCO_FAMILY),
    ({"keypoints", "box"}, "Ultralytics JSON", ("coco17", "hand21")),
]


class NobodyError(InputError):
    """The tree holds no pose. In a stream that is an empty frame."""


def read_tree(tree: Any, hands: bool, one_frame: bool = False) -> Reading:
    """
    Args:
        tree: Lists, dicts, numbers, text and arrays.
        hands: Whether to choose hands over the body, where it holds both.
        one_frame: Whether all its poses are known to be people in a single frame.
    """
    descent = Descent([with_images_joined(tree)], hands)
    example = descent.to_poses()
    if example is None:
        raise NobodyError(f"it holds no people: {_describe(tree)}")
    containers = (dict, *LISTS)
    somebody = np.array([isinstance(node, containers) and len(node) > 0 for node in descent.nodes])
    points, inner_labels = read_poses(list(compress(descent.nodes, somebody)), example, hands)
    if "scores" in descent.labels and points.scores is None:
        points = _with_scores(points, descent.labels["scores"][somebody])
    if points.names is None:
        points = points._replace(names=descent.point_names)

    labels = {role: single_values(values) for role, values in descent.labels.items() if role != "scores"}
    if somebody.all():
        labels |= inner_labels
    labels = with_levels(labels, descent, points.xy, somebody, one_frame)
    placed = somebody | _has_moment(labels)
    labels = {role: values[placed] for role, values in labels.items()}
    reading = assemble("JSON", points, labels, somebody[placed], list(dict.fromkeys(descent.unread)))
    for keys, detector, layouts in _SIGNATURES:
        if keys <= descent.keys:
            return replace(reading, format=detector, usual_layouts=layouts, axes_certain=True, unread=())
    return reading


def _with_scores(points: Points, lists: np.ndarray) -> Points:
    if points.names and any(isinstance(scores, dict) for scores in lists):
        lists = objects([[(scores or {}).get(name, 1.0) for name in points.names] for scores in lists])
    if not any(isinstance(scores, LISTS) for scores in lists):
        return points
    trusted = [1.0] * points.xy.shape[1]
    scores = as_array([trusted if scores is None else scores for scores in lists]).reshape(len(lists), -1)
    if scores.shape != points.xy.shape[:2]:
        raise InputError(f"each person has {points.xy.shape[1]} points and {scores.shape[1]} scores")
    return points._replace(scores=scores)


def _has_moment(labels: Labels) -> np.ndarray:
    """An empty branch that says nothing of when it was, such as a video with no frames, is no frame."""
    values = next(labels[role] for role in MOMENT_ROLES if role in labels)
    return np.not_equal(values, None)  # type: ignore[call-overload]


def _describe(tree: Any) -> str:
    while isinstance(tree, LISTS) and len(tree):
        tree = tree[0]
    keys = f", and its keys are {', '.join(map(str, list(tree)[:6]))[:120]}" if isinstance(tree, dict) and tree else ""
    return f"expected 2D points as pairs, as objects with x and y, or as one run of numbers{keys}"
