"""JSON that holds tables and not a tree: columns, flat records, or COCO's images and annotations."""

import csv
import io
from typing import Any

from graformer_deploy.formats.readers.trees.poses import LISTS
from graformer_deploy.formats.readers.vocabulary import coordinate_of
from graformer_deploy.pose.names import is_known


def columns_as_records(tree: Any) -> Any:
    """`{"nose": [[x, y], ...]}` or `{"nose_x": {"0": x, ...}}` as a record for each frame; else the tree."""
    if not isinstance(tree, dict):
        return tree
    columns = {
        key: list(column.values()) if isinstance(column, dict) else column
        for key, column in tree.items()
        if isinstance(column, LISTS) or (isinstance(column, dict) and "0" in column)
    }
    of_points = [
        column for key, column in columns.items() if len(column) and _holds_a_points_track(str(key), column[0])
    ]
    if len(of_points) < 3:
        return tree
    columns = {key: column for key, column in columns.items() if len(column) == len(of_points[0])}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _holds_a_points_track(key: str, first: Any) -> bool:
    if isinstance(first, (dict, *LISTS)):
        return is_known(key)
    coordinate = coordinate_of(key)
    return coordinate is not None and coordinate.axis == "x" and bool(coordinate.point)


def records_as_csv(tree: Any) -> io.StringIO | None:
    """Flat records such as `{"nose_x": ..}` or `{"frame": .., "landmark": .., "x": ..}`. None for any other tree."""
    if not (isinstance(tree, list) and tree and isinstance(tree[0], dict) and isinstance(tree[-1], dict)):
        return None
    flat = not any(isinstance(value, (dict, *LISTS)) for value in tree[0].values())
    if not flat or not any((coordinate := coordinate_of(str(key))) and coordinate.axis == "x" for key in tree[0]):
        return None
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for record in tree for key in record)))
    writer.writeheader()
    writer.writerows(tree)
    text.seek(0)
    return text


def with_images_joined(tree: Any) -> Any:
    """Each image as a frame that holds its own annotations. Any other tree is returned as it is."""
    if not isinstance(tree, dict) or not all(isinstance(tree.get(key), list) for key in ("images", "annotations")):
        return tree
    frames = {
        image["id"]: {
            "image_id": image["id"],
            "file_name": image.get("file_name"),
            "video": image.get("vid_id"),
            "image_width": image.get("width"),
            "image_height": image.get("height"),
            "people": [],
        }
        for image in tree["images"]
    }
    for annotation in tree["annotations"]:
        frame = frames.setdefault(annotation["image_id"], {"image_id": annotation["image_id"], "people": []})
        frame["people"].append({key: annotation.get(key) for key in ("keypoints", "track_id")})
    names = next(filter(None, (category.get("keypoints") for category in tree.get("categories", []))), None)
    return {"keypoint_names": names, "frames": list(frames.values())}
