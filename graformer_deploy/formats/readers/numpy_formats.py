"""Plain npy and npz files, and VideoPose3D's custom npz."""

from dataclasses import replace

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.detections import Detections, number_frames, number_tracks, read_sides, split_scores
from graformer_deploy.pose.arguments import numbers, per_person

POINT_KEYS = ("keypoints_px", "keypoints", "arr_0")
_SCORE_KEYS = ("scores", "keypoint_scores")


def from_arrays(arrays: dict[str, np.ndarray]) -> Detections:
    if "positions_2d" in arrays:
        return _videopose3d(arrays["positions_2d"].item(), arrays["metadata"].item())
    key = next((key for key in POINT_KEYS if key in arrays), None) or (len(arrays) == 1 and next(iter(arrays)))
    if not key:
        raise InputError(f"it holds the arrays {list(arrays)[:8]}; expected 2D points under the name keypoints_px")
    values = numbers(arrays[key], key, np.float32)
    if not 2 <= values.ndim <= 4 or values.shape[-1] not in (2, 3):
        raise InputError(f"{key} has shape {values.shape}; expected (frames, points, 2), with 3 if there are scores")
    if not values.size:
        raise InputError("it holds no people")
    people = values.shape[1] if values.ndim == 4 else 1
    values = values.reshape(-1, *values.shape[-2:])
    count, rows = len(values), np.arange(len(values))

    def each(name: str, *shape: int) -> np.ndarray:
        """An array that has a value for each row, or one for all."""
        array = arrays[name]
        if array.shape != shape and array.size != count * np.prod(shape, dtype=int):
            raise InputError(f"{name} has shape {array.shape}; expected {(count, *shape)}")
        return np.broadcast_to(array if array.shape == shape else array.reshape(count, *shape), (count, *shape))

    fields: dict = split_scores(values) | {"frame": rows // people, "track": rows % people}
    if name := next((name for name in _SCORE_KEYS if name in arrays), None):
        fields["scores"] = numbers(each(name, values.shape[1]), name, np.float32)
    if "frame" in arrays:
        fields["track"], (fields["frame"], fields["frame_names"]) = None, number_frames(each("frame").tolist())
    if "track" in arrays:
        fields |= number_tracks(each("track").tolist())
    if "side" in arrays:
        fields["side"] = read_sides(each("side").astype(str))
    if "image_size" in arrays:
        fields["image_size"] = per_person(each("image_size", 2), "image_size", count, 2)
    if "focal_px" in arrays:
        fields["focal_px"] = per_person(each("focal_px"), "focal_px", count)
    if "layout" in arrays:
        fields["layout"] = arrays["layout"].astype(str).item()
    elif "joint_names" in arrays:
        fields["point_names"] = arrays["joint_names"].astype(str).ravel().tolist()
    return Detections("NumPy", **fields)


def _videopose3d(videos: dict, metadata: dict) -> Detections:
    """Each video becomes a track named after it, with frames from 0."""
    if not all("custom" in actions for actions in videos.values()):
        raise InputError(
            "it is a VideoPose3D data set, not a custom video; read it with `gfdeploy eval --dataset h36m`"
        )
    clips = {name: numbers(actions["custom"][0], name, np.float32) for name, actions in videos.items()}
    lengths = [len(clip) for clip in clips.values()]
    sizes = [[metadata["video_metadata"][name][side] for side in "wh"] for name in clips]
    found = from_arrays(
        {"keypoints_px": np.concatenate(list(clips.values())), "image_size": np.repeat(sizes, lengths, 0)}
    )
    return replace(
        found,
        format="VideoPose3D",
        frame=np.concatenate([np.arange(length) for length in lengths]),
        track=np.repeat(np.arange(len(clips)), lengths),
        track_names=dict(enumerate(map(str, clips))),
        layouts=("coco17",) if metadata.get("layout_name", "coco") == "coco" else None,
    )
