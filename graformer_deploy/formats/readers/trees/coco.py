"""COCO's annotation files, the one usual shape that is two tables and not a tree."""

from typing import Any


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
