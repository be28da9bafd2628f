"""The lifted poses of a whole recording, and what can be made of them."""

import copy
import logging
import math

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import InputError
from graformer_deploy.motion.angles import body_angles, check_has_angles, hand_angles, named_joints
from graformer_deploy.motion.bones import check_height, choose_skeleton
from graformer_deploy.motion.clip_smoothing import smooth_tracks
from graformer_deploy.motion.runs import Runs, rows_in_order
from graformer_deploy.motion.upright import (
    CAMERA_UP,
    estimate_up,
    fixed_floor,
    following_floor,
    sole_heights,
    upright_axes,
)
from graformer_deploy.motion.vectors import dot
from graformer_deploy.pose.arguments import numbers
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.frontend import left_hands
from graformer_deploy.pose.skeleton import Skeleton

_log = logging.getLogger(__name__)
_MAX_DISAGREEMENT_DEG = 45
_MAX_CAMERA_DISTANCE_M = 500


class Motion:
    """A row for each person in each frame. The methods give a new `Motion` and leave this one as it is.

    Args:
        poses: (N, J, 3) from `Lifter.lift`, with NaN where there is no pose.
        fps: The frame rate. Without `time_s`, the rows are one person's frames.
        time_s: Each row's time (N,).
        tracks: Each row's id (N,), negative for nobody. By default, all are one person.
        roots: Each root's place (N, 3) in the camera's frame, from `Lifter.locate`.
        seen: Which joints (N, J) were observed and not guessed.
        side: For hands, `left` or `right`, once or for each row.
        videos: Each row's video (N,), counted from 0. Each has its own up, and no track may be in two.
        skeleton: By default, the built-in one with J joints.

    Attributes:
        up: After `upright`, each row's up (N, 3) in the camera's axes. Before it, None.
    """

    def __init__(
        self,
        poses: ArrayLike,
        fps: float | None = None,
        *,
        time_s: ArrayLike | None = None,
        tracks: ArrayLike | None = None,
        roots: ArrayLike | None = None,
        seen: ArrayLike | None = None,
        side: str | np.ndarray | None = None,
        videos: ArrayLike | None = None,
        skeleton: Skeleton | str = "auto",
    ) -> None:
        self.poses = numbers(poses, "poses", np.float32)
        if self.poses.ndim != 3 or self.poses.shape[2] != 3:
            raise InputError(f"poses has shape {self.poses.shape}; expected (rows, joints, 3)")
        count, joints, _ = self.poses.shape
        chosen = choose_skeleton(skeleton, joints)
        if chosen is None:
            raise InputError(f"no built-in skeleton has {joints} joints; pass skeleton=lifter.frontend.skeleton")
        if fps is not None and not 0 < fps < math.inf:
            raise InputError(f"the frame rate is {fps}; expected a positive number")
        if time_s is None:
            if fps is None or tracks is not None:
                raise InputError("give fps for one person's frames, or time_s for each row")
            time_s = np.arange(count) / fps

        self.skeleton, self.fps, self.side = chosen, fps, side
        self.time_s = _column(time_s, "time_s", float, count)
        self.tracks = np.zeros(count, np.int64) if tracks is None else _column(tracks, "tracks", np.int64, count)
        self.videos = np.zeros(count, np.int64) if videos is None else _column(videos, "videos", np.int64, count)
        self.roots = None if roots is None else _column(roots, "roots", np.float32, count, 3)
        self.seen = np.ones((count, joints), bool) if seen is None else _column(seen, "seen", bool, count, joints)
        self.up: np.ndarray | None = None
        self._check_rows()

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, rows: slice | np.ndarray) -> "Motion":
        """Some of the rows, such as `motion[motion.tracks == 2]`."""
        names = ("poses", "time_s", "tracks", "videos", "roots", "seen", "side", "up")
        return self._with(**{name: value[rows] for name in names if np.ndim(value := getattr(self, name))})

    @property
    def valid(self) -> np.ndarray:
        """Which rows (N,) hold a pose."""
        return np.isfinite(np.einsum("njc->n", self.poses))

    def smoothed(self, height_m: float | None = None, undo_swaps: bool = True) -> "Motion":
        """Each track steadied with no lag, its bones held constant and its short gaps bridged.

        Args:
            height_m: The height that every body is given. By default, each keeps the size it was lifted at.
            undo_swaps: Whether to look for frames in which the detector took left for right.
        """
        check_height(height_m, self.skeleton)
        if self.up is not None:
            raise InputError("smoothing needs the camera's axes; call smoothed() before upright()")
        poses, roots = smooth_tracks(
            self.poses, self.roots, self.seen, self.tracks, self.time_s, self.skeleton, height_m, undo_swaps
        )
        return self._with(poses=poses, roots=roots, seen=self.seen & self.valid[:, None])

    def upright(self, camera: Camera | None = None) -> "Motion":
        """The same motion with z up, and with roots that put the floor at z = 0.

        Args:
            camera: If it has `world_to_camera`, x and y are that world's. Otherwise up is estimated from the people
                who stand, x is to the camera's right, y is away from it, and each video begins above the origin.
        """
        if self.up is not None:
            raise InputError("these poses are upright already")
        rows = rows_in_order(self.tracks, self.time_s, self.valid)
        up = self._estimate_up(rows)[:, self.videos]
        extrinsics = None if camera is None else camera.for_people(len(self)).world_to_camera
        if extrinsics is None:
            if np.isnan(up[0, rows]).any() and self.skeleton.extends_body:
                _log.warning("Nobody stands in view to show which way is up, so the camera is taken to be level.")
            turn = upright_axes(np.where(np.isnan(up), CAMERA_UP[:, None], up)).astype(np.float32)
        else:
            turn = extrinsics[..., :3].astype(np.float32)
            _check_world(extrinsics, up)

        poses = self.poses @ turn
        roots = np.full((len(self), 3), np.nan, np.float32)
        if self.roots is None:
            roots[rows, :2] = 0
            roots[rows, 2] = -sole_heights(poses[rows].T, self.skeleton)
        elif len(rows):
            origins = self._first_roots(self.roots) if extrinsics is None else extrinsics[..., 3]
            roots[rows] = ((self.roots - origins)[:, None] @ turn)[rows, 0]
            soles = roots[rows, 2] + sole_heights(poses[rows].T, self.skeleton)
            if not self.skeleton.extends_body:
                roots[rows, 2] -= fixed_floor(soles, self.tracks[rows], quantile=0)
            elif extrinsics is None:
                roots[rows, 2] -= following_floor(soles, Runs.of(self.tracks[rows], self.time_s[rows]))
            else:
                roots[rows, 2] -= fixed_floor(soles, self.tracks[rows])
        return self._with(poses=poses, roots=roots, up=turn[..., 2])

    def angles(self) -> dict[str, np.ndarray]:
        """Joint angles (N,) in degrees, by name. The trunk's lean is among them once the motion is upright."""
        check_has_angles(self.skeleton)
        joints = named_joints(self.poses, self.skeleton)
        if self.skeleton.is_hand:
            return hand_angles(joints, left_hands(self.side, len(self)))
        return body_angles(joints, upright=self.up is not None)

    def _estimate_up(self, rows: np.ndarray) -> np.ndarray:
        videos = int(self.videos.max(initial=0)) + 1
        if not len(rows):
            return np.full((3, videos), np.nan)
        runs = Runs.of(self.tracks[rows], self.time_s[rows])
        roots = None if self.roots is None else self.roots[rows].T
        poses = np.ascontiguousarray(self.poses[rows].T)
        return estimate_up(poses, roots, runs, self.videos[rows], videos, self.skeleton)

    def _first_roots(self, roots: np.ndarray) -> np.ndarray:
        """For each row, the first root (N, 3) of its video."""
        by_time = rows_in_order(self.videos, self.time_s, self.valid)
        return roots[by_time.take(np.searchsorted(self.videos[by_time], self.videos), mode="clip")]

    def _check_rows(self) -> None:
        if not np.isfinite(self.time_s).all():
            raise InputError("time_s holds NaN or infinity; expected a time for every row")
        if (self.videos < 0).any():
            raise InputError(f"a video is {self.videos.min()}; expected them to be counted from 0")
        if self.roots is not None and not np.isfinite(self.roots[self.valid]).all():
            raise InputError("a row has a pose but no root; give a root for every pose, or leave roots out")
        rows = rows_in_order(self.tracks, self.time_s, self.tracks >= 0)
        same_track = np.diff(self.tracks[rows]) == 0
        if len(twice := rows[1:][same_track & (np.diff(self.time_s[rows]) == 0)]):
            time_s = self.time_s[twice[0]]
            raise InputError(f"one track has two rows at {time_s:g} s; expected a time or a track to tell them apart")
        if (same_track & (np.diff(self.videos[rows]) != 0)).any():
            raise InputError("a track is in two videos; give each video's people their own ids")

    def _with(self, **changes: object) -> "Motion":
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


def _column(values: ArrayLike, name: str, dtype: type, *shape: int) -> np.ndarray:
    array = numbers(values, name, dtype)
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}; expected {shape}, with a row for each pose")
    return array


def _check_world(extrinsics: np.ndarray, estimated_up: np.ndarray) -> None:
    """Many calibrations are in millimetres, or put z into a chessboard, or y up."""
    if (far_m := np.abs(extrinsics[..., 3]).max(initial=0)) > _MAX_CAMERA_DISTANCE_M:
        raise InputError(f"world_to_camera puts the camera {far_m:.0f} m from the origin; expected it in metres")
    cosines = dot(extrinsics[..., 2].T, estimated_up)
    if np.isfinite(cosines).any():
        off_deg = np.degrees(np.arccos(np.nanmedian(cosines).clip(-1, 1)))
        if off_deg > _MAX_DISAGREEMENT_DEG:
            raise InputError(
                f"people stand {off_deg:.0f} degrees from the z of the camera's world_to_camera; expected a world "
                "whose z is up. Turn it, or leave it out to have up estimated"
            )
