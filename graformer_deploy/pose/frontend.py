"""The checked way from a caller's pixels to a model's input. `Lifter.lift`, `check` and training all use it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import InputError
from graformer_deploy.pose.arguments import numbers
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.geometry import MIN_SCORE, Normalisation, View, face, gather_joints
from graformer_deploy.pose.layouts import layout_matrices
from graformer_deploy.pose.skeleton import Skeleton

MAX_PIXEL = 1e6
MIN_PIXEL = 3.0  # MediaPipe's fractions pass 1 for joints that are out of view
_MIRROR = np.array([-1.0, 1.0, 1.0])


def present_points(points: np.ndarray, scores: ArrayLike | None, min_score: float | None = None) -> np.ndarray:
    """Which of (B, K, 2) points the detector found."""
    x, y = points[..., 0], points[..., 1]
    present = (np.abs(x) < MAX_PIXEL) & (np.abs(y) < MAX_PIXEL)  # false for NaN too
    present &= (x != 0) | (y != 0)  # how OpenPose and Ultralytics write a point they did not find
    if scores is not None:
        confidence = numbers(scores, "scores", np.float32)
        if confidence.shape != present.shape:
            raise InputError(f"scores has shape {confidence.shape}; expected {present.shape}")
        present &= confidence >= np.float32(MIN_SCORE if min_score is None else min_score)
    return present


@dataclass(frozen=True)
class Frontend:
    skeleton: Skeleton
    normalisation: Normalisation
    layouts: dict[str, np.ndarray]
    """(J, K) weights by layout name."""

    @classmethod
    def of(cls, skeleton: Skeleton, normalisation: Normalisation) -> "Frontend":
        return cls(skeleton, normalisation, layout_matrices(skeleton))

    def joints(
        self,
        pixels: ArrayLike,
        layout: str | None = None,
        scores: ArrayLike | None = None,
        side: str | Sequence[str] | np.ndarray | None = None,
        min_score: float | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The model's joints in pixels (B, J, 2), and which were found (B, J)."""
        points = numbers(pixels, "pixels")
        matrix = self._matrix(layout, side, points.shape)
        if points.ndim != 3 or points.shape[1:] != (matrix.shape[1], 2):
            expected = f"(people, {matrix.shape[1]}, 2) for layout {layout or self.skeleton.name}"
            raise InputError(f"pixels has shape {points.shape}; expected {expected}, with any scores in scores=")
        threshold = self.normalisation.min_score if min_score is None else min_score
        joints, found = gather_joints(points, present_points(points, scores, threshold), matrix)
        if found.any() and np.abs(joints).max() < MIN_PIXEL:
            raise InputError(
                f"the points reach only {np.abs(joints).max():.2g}, like fractions of the image; "
                "expected pixels, so multiply x by the width and y by the height"
            )
        return joints, found

    def view(
        self,
        joints: np.ndarray,
        found: np.ndarray,
        camera: Camera | None = None,
        side: str | Sequence[str] | np.ndarray | None = None,
    ) -> View:
        """Face each person. With no image size there is no telling where they are, so the camera is not turned."""
        count = len(joints)
        if camera is not None:
            plane = self.image_plane(joints, camera)
        else:
            share = found / np.maximum(found.sum(axis=1, keepdims=True), 1)
            plane = (joints - share[:, None] @ joints) / MAX_PIXEL  # as from far away
        if not self.skeleton.is_hand:
            return face(plane, found, self.skeleton, self.normalisation)
        mirror = np.where(left_hands(side, count)[:, None, None], _MIRROR, 1.0)  # the model knows right hands
        view = face(plane * mirror[..., :2], found, self.skeleton, self.normalisation)
        return view._replace(rotation=view.rotation * mirror)

    def image_plane(self, joints: np.ndarray, camera: Camera) -> np.ndarray:
        """Pixels as points on the plane z = 1."""
        lens = camera.lens_numbers(self.normalisation.fov_deg).reshape(-1, 1, 12)
        return (joints - lens[..., 2:4]) / lens[..., :2]

    def _matrix(self, layout: str | None, side: object, shape: tuple[int, ...]) -> np.ndarray:
        if layout is None:
            points = shape[1] if len(shape) == 3 else self.skeleton.joints
            fitting = [name for name, matrix in self.layouts.items() if matrix.shape[1] == points]
            if len(fitting) != 1:
                names = ", ".join(fitting or self.layouts)
                raise InputError(f"{points} points do not tell the joint order; name the layout, one of: {names}")
            return self.layouts[fitting[0]]
        if f"{layout}-left" in self.layouts:
            if not isinstance(side, str) or side not in ("left", "right"):
                raise InputError(f"layout {layout} holds both hands; choose one with side='left' or side='right'")
            layout = f"{layout}-{side}"
        if layout not in self.layouts:
            names = ", ".join(self.layouts)
            raise InputError(f"layout {layout!r} cannot feed a {self.skeleton.name} model; expected one of: {names}")
        return self.layouts[layout]


def left_hands(side: str | Sequence[str] | np.ndarray | None, count: int) -> np.ndarray:
    """Which of `count` hands are left ones."""
    sides = np.asarray(side)
    if side is None or sides.shape not in ((), (count,)) or not np.isin(sides, ["left", "right"]).all():
        got = "none" if side is None else repr(side) if sides.ndim == 0 else "other values"
        raise InputError(f"a hand model needs the side, 'left' or 'right', once or for each hand; got {got}")
    return np.broadcast_to(sides == "left", (count,))
