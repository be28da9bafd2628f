"""COCO's, VideoPose3D's and PYSKL's collections, whose parts refer to one another, as plain trees of frames."""

from typing import Any

import msgspec
import numpy as np

from graformer_deploy.errors import InputError, parsing
from graformer_deploy.pose.arguments import numbers


class _Image(msgspec.Struct):
    id: int | str
    file_name: Any = None
    vid_id: Any = None
    width: Any = None
    height: Any = None


class _Annotation(msgspec.Struct):
    image_id: int | str
    keypoints: Any = None
    track_id: Any = None


class _Coco(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[dict] = []


def as_plain_tree(tree: Any) -> tuple[Any, list[str]]:
    """The tree, and the keys that told its kind. Any other tree is returned as it is."""
    records = tree.get("annotations", [tree]) if isinstance(tree, dict) else tree
    if isinstance(records, list) and records and isinstance(records[0], dict) and "frame_dir" in records[0]:
        return [_pyskl_video(record) for record in _checked(records, list[dict], "PYSKL")], ["frame_dir"]
    if isinstance(tree, dict) and "positions_2d" in tree and "metadata" in tree:
        videos, metadata = _checked((tree["positions_2d"], tree["metadata"]), tuple[dict, dict], "VideoPose3D")
        return _videopose3d(videos, metadata), ["positions_2d", str(metadata.get("layout_name", "coco"))]
    if isinstance(tree, dict) and isinstance(tree.get("images"), list) and isinstance(tree.get("annotations"), list):
        return _coco(_checked(tree, _Coco, "COCO")), []
    return tree, []


def _checked(content: Any, kind: Any, owner: str) -> Any:
    with parsing(f"it is not laid out as {owner}'s files are", msgspec.ValidationError, UnicodeError):
        return msgspec.convert(content, kind)


def _coco(content: _Coco) -> dict:
    frames: dict = {}
    for image in content.images:
        names = {"image_id": image.id, "file_name": image.file_name, "video": image.vid_id}
        frames[image.id] = names | {"image_width": image.width, "image_height": image.height, "people": []}
    for person in content.annotations:
        frame = frames.setdefault(person.image_id, {"image_id": person.image_id, "people": []})
        frame["people"].append({"keypoints": person.keypoints, "track_id": person.track_id})
    point_names = next((category["keypoints"] for category in content.categories if "keypoints" in category), None)
    return {"keypoint_names": point_names, "frames": list(frames.values())}


def _videopose3d(videos: dict, metadata: dict) -> list[dict]:
    sizes = _checked(metadata.get("video_metadata", {}), dict[Any, dict], "VideoPose3D")
    trees = []
    for name, actions in _checked(videos, dict[Any, dict[Any, list]], "VideoPose3D").items():
        if not actions.get("custom"):
            advice = "read it with `gfdeploy eval --dataset h36m`"
            raise InputError(f"it is a VideoPose3D data set, not a custom video; {advice}")
        size = [sizes.get(name, {}).get(side) for side in "wh"]
        trees.append({"video": str(name), "image_size": size, "frames": actions["custom"][0]})
    return trees


def _pyskl_video(record: dict) -> dict:
    points = numbers(record.get("keypoint", []), "keypoint", np.float32)
    if points.ndim != 4 or points.shape[3] != 2:
        raise InputError(f"keypoint has shape {points.shape}; expected 2D points as (people, frames, points, 2)")
    video = {"video": record.get("frame_dir"), "img_shape": record.get("img_shape"), "frames": points.swapaxes(0, 1)}
    if "keypoint_score" in record:
        video["scores"] = np.atleast_2d(numbers(record["keypoint_score"], "keypoint_score")).swapaxes(0, 1)
    return video
