"""A set of people: what a file holds, and what is lifted, trained, calibrated or scored on."""

from dataclasses import dataclass, field, fields, replace

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.frames import Frames
from graformer_deploy.pose.layouts import LAYOUTS, layout_matrix
from graformer_deploy.pose.skeleton import Skeleton, skeleton_with


@dataclass(frozen=True)
class People:
    """2D points, 3D joints or both. Every array has a row for each pose."""

    name: str
    keypoints_px: np.ndarray | None = None  # (N, K, 2)
    layout: str | None = None
    scores: np.ndarray | None = None  # (N, K)
    positions_m: np.ndarray | None = None  # (N, J, 3): camera axes beside 2D points, else world axes with z up
    camera: Camera | None = None
    side: np.ndarray | None = None  # (N,), "left" or "right"
    groups: np.ndarray | None = None  # (N,), the action or scene
    frames: Frames | None = None  # every frame of the file that they came from
    frame_index: np.ndarray | None = None  # (N,), each person's row in `frames`
    track: np.ndarray | None = None  # (N,), the file's own ids, which hold within a video; negative where it has none
    track_names: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return next((len(rows) for rows in (self.keypoints_px, self.positions_m) if rows is not None), 0)

    def __getitem__(self, rows: slice | np.ndarray) -> "People":
        values = ((item.name, getattr(self, item.name)) for item in fields(self))
        changes: dict = {name: value[rows] for name, value in values if isinstance(value, np.ndarray | Camera)}
        return replace(self, **changes)

    @property
    def timeline(self) -> tuple[Frames, np.ndarray]:
        """The frames, and each person's row among them. With no frames of their own, each person is one frame."""
        if self.frames is None or self.frame_index is None:
            return Frames.counted(len(self)), np.arange(len(self))
        return self.frames, self.frame_index

    def positions_for(self, skeleton: Skeleton) -> np.ndarray:
        """The 3D joints that this skeleton has."""
        if self.positions_m is None:
            raise InputError(f"{self.name} holds no 3D joints (positions_m)")
        joints = self.positions_m.shape[1]
        if joints == skeleton.joints:
            return self.positions_m
        own = skeleton_with(joints)
        matrix = layout_matrix(LAYOUTS[own.name], skeleton) if own else None
        if matrix is None or np.count_nonzero(matrix) != skeleton.joints:
            raise InputError(f"{self.name} has {joints} 3D joints; a {skeleton.name} model has {skeleton.joints}")
        return self.positions_m[:, matrix.argmax(axis=1)]


def join(name: str, parts: list[People]) -> People:
    """One set from several that hold the same arrays. It has no frames or tracks, which hold only within a file."""
    if not parts:
        raise InputError(f"{name} holds no poses")
    arrays = [item.name for item in fields(People) if isinstance(getattr(parts[0], item.name), np.ndarray)]
    changes: dict = {key: np.concatenate([getattr(part, key) for part in parts]) for key in arrays}
    if cameras := [part.camera for part in parts if part.camera is not None]:
        changes["camera"] = Camera.join(cameras, [len(part) for part in parts])
    changes |= {"frames": None, "frame_index": None, "track": None, "track_names": {}}
    return replace(parts[0], name=name, **changes)
