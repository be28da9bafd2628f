"""JSON from MMPose, AlphaPose, COCO results, OpenPose and Ultralytics."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.arrays import check_rows
from graformer_deploy.formats.detections import (
    MAX_POSES,
    Detections,
    number_frames,
    number_tracks,
    split_scores,
    stack,
)

_COCO_FAMILY = ("coco17", "halpe26", "wholebody133", "halpe136", "hand21")
_OPENPOSE = ("coco18", "body25", "body25b", "hand21")
_NUMERIC = ("keypoints", "keypoint_scores", "pose_keypoints_2d")


def _compact(record: dict[str, Any]) -> dict[str, Any]:
    """Arrays as the parser goes, since a list of Python floats is eight times their size."""
    for key in _NUMERIC:
        if isinstance(record.get(key), list):
            try:
                record[key] = np.array(record[key], np.float32)
            except (ValueError, TypeError):
                raise InputError(f"{key} must be an even list of numbers, got {str(record[key])[:60]}") from None
    return record


def _parse(path: Path) -> Any:
    content = path.read_bytes()
    check_rows("it", content.count(b'"keypoints"'), MAX_POSES)
    try:
        return json.loads(content, object_hook=_compact)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid JSON: {error}") from None


def read_json(paths: list[Path], hands: bool) -> Detections:
    """One file, or a folder's, each of which is a frame."""
    documents = [_parse(path) for path in paths]
    first = next((document for document in documents if document), None)
    record = first[0] if isinstance(first, list) else first
    if not isinstance(record, dict):
        raise InputError("it holds no people")
    if len(paths) == 1 and isinstance(first, list) and "image_id" in record:
        return _coco(first)
    if len(paths) == 1 and "instance_info" in record:
        info = record["instance_info"]
        timed = bool(info) and "instances" in info[0]
        frames, labels = _by_frame_id(info) if timed else ([info], [0])
        return _mmpose(frames, labels, record.get("meta_info") or {})
    if len(paths) == 1 and "instances" in record:
        return _mmpose(*_by_frame_id(first if isinstance(first, list) else [record]), meta={})
    names = [path.name for path in paths]
    if "people" in record:
        return _openpose([document["people"] for document in documents], names, hands)
    if "instance_info" in record:
        return _mmpose([document["instance_info"] for document in documents], names, record.get("meta_info") or {})
    if "keypoint_scores" in record:
        return _mmpose(documents, names, {})
    if isinstance(record.get("keypoints"), dict):
        return _ultralytics(documents, names)
    raise InputError(
        f"it has the keys {list(record)[:5]}; expected MMPose, AlphaPose, COCO results, OpenPose or Ultralytics"
    )


def _by_frame_id(frames: list[dict]) -> tuple[list[list[dict]], list[Any]]:
    return [frame["instances"] for frame in frames], [frame["frame_id"] for frame in frames]


def _flatten(frames: list[list[Any]], labels: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The people of all frames, and the fields that say which frame each is in."""
    numbers, names = number_frames(labels)
    counts = np.array([len(people) for people in frames])
    fields = {"frame": numbers.repeat(counts), "empty_frames": numbers[counts == 0].tolist(), "frame_names": names}
    return [person for people in frames for person in people], fields


def _coco(people: list[dict]) -> Detections:
    frame, names = number_frames([person["image_id"] for person in people])
    return Detections(
        "AlphaPose" if "idx" in people[0] else "COCO results",
        frame=frame,
        frame_names=names,
        layouts=_COCO_FAMILY,
        **split_scores(stack([person["keypoints"] for person in people], -1, 3)),
        **number_tracks([person.get("idx", person.get("track_id")) for person in people]),
    )


def _mmpose(frames: list[list[dict]], labels: list[Any], meta: dict) -> Detections:
    people, fields = _flatten(frames, labels)
    points = stack([person["keypoints"] for person in people], -1, *np.shape(people and people[0]["keypoints"])[-1:])
    if points.shape[2] != 2:
        raise InputError(f"its keypoints have {points.shape[2]} coordinates; expected 2D points")
    scores = [person.get("keypoint_scores", np.ones(points.shape[1])) for person in people]
    names = meta.get("keypoint_id2name")
    return Detections(
        "MMPose",
        points,
        scores=stack(scores, points.shape[1]),
        point_names=[names[str(n)] for n in range(len(names))] if names else None,
        layouts=(*_COCO_FAMILY, "h36m17"),
        **fields,
        **number_tracks([person.get("track_id") for person in people]),
    )


def _openpose(frames: list[list[dict]], names: list[str], hands: bool) -> Detections:
    keys = {side: f"hand_{side}_keypoints_2d" for side in ("left", "right")} if hands else {"": "pose_keypoints_2d"}
    parts = [[(p, side) for p in people for side, key in keys.items() if len(p.get(key, ()))] for people in frames]
    people, fields = _flatten(parts, names)
    if not people and any(frames):
        raise InputError(f"no person has {' or '.join(keys.values())}")
    found = Detections(
        "OpenPose",
        layouts=_OPENPOSE,
        **split_scores(stack([person[keys[side]] for person, side in people], -1, 3)),
        **fields,
        **number_tracks([person.get("person_id") for person, _ in people]),
    )
    return replace(found, side=np.array([side for _, side in people])) if hands else found


def _ultralytics(frames: list[list[dict]], names: list[str]) -> Detections:
    people, fields = _flatten(frames, names)
    keys = ["x", "y", "visible"] if "visible" in people[0]["keypoints"] else ["x", "y"]
    values = stack([[person["keypoints"][key] for key in keys] for person in people], len(keys), -1)
    return Detections(
        "Ultralytics JSON",
        layouts=("coco17", "hand21"),
        **split_scores(values.swapaxes(1, 2)),
        **fields,
        **number_tracks([person.get("track_id") for person in people]),
    )
