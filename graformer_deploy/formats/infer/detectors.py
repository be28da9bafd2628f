"""The detectors whose own files are known by their keys, and what that settles."""

from dataclasses import replace
from typing import NamedTuple

from graformer_deploy.formats.readers import ultralytics_txt
from graformer_deploy.formats.readers.rows import Rows
from graformer_deploy.formats.schema import Schema


class Detector(NamedTuple):
    name: str
    keys: set[str]  # which only its own writer uses together
    layouts: tuple[str, ...] = ()  # that it writes
    axes: str = "xy"
    coordinates: str | None = None  # None if it can write several kinds


_COCO_FAMILY = ("coco17", "halpe26", "wholebody133", "halpe136", "hand21")
_OPENPOSE = ("coco18", "body25", "body25b", "mpi15", "hand21")
DETECTORS = [
    Detector("OpenPose", {"pose_keypoints_2d"}, _OPENPOSE),
    Detector("OpenPose", {"pose_keypoints"}, _OPENPOSE),
    Detector("OpenPose", {"hand_left_keypoints_2d"}, _OPENPOSE),
    Detector("MMPose", {"keypoints", "keypoint_scores"}, (*_COCO_FAMILY, "h36m17")),
    Detector("AlphaPose", {"keypoints", "image_id", "idx"}, _COCO_FAMILY),
    Detector("COCO", {"keypoints", "image_id"}, _COCO_FAMILY),
    Detector("COCO", {"keypoints", "category_id"}, _COCO_FAMILY),
    Detector("Ultralytics JSON", {"keypoints", "box"}, ("coco17", "hand21")),
    Detector("Ultralytics txt", {ultralytics_txt.FORMAT}, ("coco17", "hand21"), coordinates="fractions"),
    Detector("VideoPose3D", {"positions_2d", "coco"}, ("coco17",)),
    Detector("VideoPose3D", {"positions_2d"}),
    Detector("PYSKL", {"frame_dir"}, ("coco17",)),
    Detector("DeepLabCut", {"scorer"}),
    Detector("MoveNet", {"MoveNet"}, ("coco17",), axes="yx", coordinates="fractions"),
]


def settle_detector(rows: Rows, schema: Schema) -> Schema:
    for detector in DETECTORS:
        if detector.keys <= set(rows.keys):
            schema = replace(schema, format=detector.name, usual_layouts=detector.layouts)
            return schema.settled(detector.name, axes=detector.axes, coordinates=detector.coordinates)
    return schema
