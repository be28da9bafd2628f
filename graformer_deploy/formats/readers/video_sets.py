"""Pickled sets of videos, as VideoPose3D and PYSKL or MMAction2 keep them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.readers.assemble import assemble
from graformer_deploy.formats.readers.labels import objects
from graformer_deploy.formats.readers.points import unnamed_values
from graformer_deploy.formats.reading import Reading
from graformer_deploy.pose.arguments import numbers


class _Video(NamedTuple):
    name: str
    values: np.ndarray  # (frames, people, K, 2 or 3)
    width: float | None
    height: float | None


def read_video_set(content: Any) -> Reading | None:
    """None if the content is neither."""
    if isinstance(content, dict) and "positions_2d" in content and "metadata" in content:
        return _videopose3d(content["positions_2d"], content["metadata"])
    records = content.get("annotations", [content]) if isinstance(content, dict) else content
    if isinstance(records, list) and records and isinstance(records[0], dict) and "frame_dir" in records[0]:
        return _joined("PYSKL", [_pyskl_video(record) for record in records], ("coco17",))
    return None


def _videopose3d(videos: dict, metadata: dict) -> Reading:
    if not all("custom" in actions for actions in videos.values()):
        raise InputError(
            "it is a VideoPose3D data set, not a custom video; read it with `gfdeploy eval --dataset h36m`"
        )
    sizes = metadata["video_metadata"]
    clips = [
        _Video(str(name), numbers(actions["custom"][0], name, np.float32)[:, None], sizes[name]["w"], sizes[name]["h"])
        for name, actions in videos.items()
    ]
    return _joined("VideoPose3D", clips, ("coco17",) if metadata.get("layout_name", "coco") == "coco" else ())


def _pyskl_video(record: dict) -> _Video:
    values = numbers(record["keypoint"], "keypoint", np.float32)
    if values.ndim != 4 or values.shape[3] != 2:
        raise InputError(f"keypoint has shape {values.shape}; expected 2D points as (people, frames, points, 2)")
    if "keypoint_score" in record:
        values = np.concatenate([values, numbers(record["keypoint_score"], "keypoint_score", np.float32)[..., None]], 3)
    height, width = record.get("img_shape", (None, None))
    return _Video(str(record["frame_dir"]), values.swapaxes(0, 1), width, height)


def _joined(format_name: str, videos: list[_Video], layouts: tuple[str, ...]) -> Reading:
    shapes = [video.values.shape for video in videos]
    rows = [frames * people for frames, people, *_ in shapes]
    labels = {
        "frame": np.concatenate([np.arange(frames).repeat(people) for frames, people, *_ in shapes]),
        "video": objects([video.name for video in videos]).repeat(rows),
        "width": objects([video.width for video in videos]).repeat(rows),
        "height": objects([video.height for video in videos]).repeat(rows),
    }
    values = np.concatenate([video.values.reshape(-1, *video.values.shape[2:]) for video in videos])
    return replace(assemble(format_name, unnamed_values(values), labels), usual_layouts=layouts, axes_certain=True)
