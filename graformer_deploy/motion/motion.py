"""The lifted poses of a whole recording, and what can be made of them."""

import copy
import logging
import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import InputError
from graformer_deploy.motion.angles import body_angles, check_has_angles, hand_angles, named_joints
from graformer_deploy.motion.bones import check_height, choose_skeleton
from graformer_deploy.motion.clip_smoothing import smooth_tracks
from graformer_deploy.motion.feet import SIDES, ankles_of
from graformer_deploy.motion.floor import fixed_floor, sole_heights
from graformer_deploy.motion.ground import Bodies, GroundOptions, put_on_ground
from graformer_deploy.motion.options import check_tilt_and_travel
from graformer_deploy.motion.runs import Runs, rows_in_order
from graformer_deploy.motion.upright import estimate_up, guess_up, legs_move, up_at_tilt, upright_axes
from graformer_deploy.motion.vectors import dot
from graformer_deploy.pose.arguments import numbers
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.frontend import left_hands
from graformer_deploy.pose.skeleton import Skeleton

_log = logging.getLogger(__name__)
_MAX_DISAGREEMENT_DEG = 45
_MAX_CAMERA_DISTANCE_M = 500
_NOMINAL_ROOT_M = np.array([0, 0, 5], np.float32)  # for poses that have none
_NOBODY_STANDS = (
    "Up is unknown, as nobody stands for long: the camera is taken to be level, or in a push-up the line from hands "
    "to feet. --tilt-deg gives the camera's tilt (90 from above), and --rotate turns one that is on its side."
)
_NOBODY_MOVES = (
    "Up is unknown, as nobody steps or bends: people are taken to stand, but would look the same lying under the "
    "camera. --tilt-deg gives the camera's tilt (90 from above)."
)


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
        self._is_smooth = False
        self._check_rows()

    def __len__(self) -> int:
        return len(self.poses)

    def __getitem__(self, rows: slice | np.ndarray) -> "Motion":
        """Some of the rows, such as `motion[motion.tracks == 2]`."""
        return self._with(**{name: value[rows] for name, value in vars(self).items() if np.ndim(value)})

    @property
    def valid(self) -> np.ndarray:
        """Which rows (N,) hold a pose."""
        return np.isfinite(np.einsum("njc->n", self.poses))

    @cached_property
    def contact(self) -> np.ndarray | None:
        """Whether a body's right and left foot are planted (N, 2). None for other skeletons."""
        if not self.skeleton.extends_body:
            return None
        upright, _ = self._upright_and_notes(camera=None, tilt_deg=None, travel=None, plant_feet=False)
        return upright.contact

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
            self.poses, self.roots, self.tracks, self.time_s, self.skeleton, height_m, undo_swaps
        )
        return self._with(poses=poses, roots=roots, seen=self.seen & self.valid[:, None], _is_smooth=True)

    def upright(
        self,
        camera: Camera | None = None,
        *,
        tilt_deg: float | None = None,
        travel: str | None = None,
        plant_feet: bool = True,
    ) -> "Motion":
        """The same motion with z up, and with roots that put the floor at z = 0. What it cannot know, it logs.

        Args:
            camera: If it has `world_to_camera`, x and y are that world's. Otherwise up is estimated from the people
                who stand, x is to the camera's right, y is away from it, and each video begins above the origin.
            tilt_deg: How far the camera looks down, in place of that estimate: 0 is level, and 90 from above.
            travel: `camera` keeps travel as the camera sees it, and `feet` takes it from the steps. By default it is
                from the feet where they are planted and the camera follows the person.
            plant_feet: Whether, in `smoothed` motion, to hold each planted foot still and on the floor.
        """
        check_tilt_and_travel(tilt_deg, travel)
        if self.up is not None:
            raise InputError("these poses are upright already")
        upright, notes = self._upright_and_notes(camera, tilt_deg, travel, plant_feet and self._is_smooth)
        for note in notes:
            _log.warning(note)
        return upright

    def angles(self) -> dict[str, np.ndarray]:
        """Joint angles (N,) in degrees, by name. The trunk's lean is among them once the motion is upright."""
        check_has_angles(self.skeleton)
        joints = named_joints(self.poses, self.skeleton)
        if self.skeleton.is_hand:
            return hand_angles(joints, left_hands(self.side, len(self)))
        return body_angles(joints, upright=self.up is not None)

    def _upright_and_notes(
        self, camera: Camera | None, tilt_deg: float | None, travel: str | None, plant_feet: bool
    ) -> tuple["Motion", list[str]]:
        rows = rows_in_order(self.tracks, self.time_s, self.valid)
        extrinsics = None if camera is None else camera.for_people(len(self)).world_to_camera
        turn, notes = self._turn_upright(rows, extrinsics, tilt_deg)
        poses, roots = self.poses @ turn, np.full((len(self), 3), np.nan, np.float32)
        contact = np.zeros((len(self), len(SIDES)), bool) if self.skeleton.extends_body else None
        upright = self._with(poses=poses, roots=roots, up=turn[..., 2], contact=contact)
        if not len(rows):
            return upright, notes

        in_camera = np.broadcast_to(_NOMINAL_ROOT_M, roots.shape) if self.roots is None else self.roots
        is_placed = extrinsics is not None and self.roots is not None
        origins = extrinsics[..., 3] if extrinsics is not None and is_placed else self._first_roots(in_camera)
        roots[rows] = ((in_camera - origins)[:, None] @ turn)[rows, 0]
        tracks, ordered = self.tracks[rows], np.ascontiguousarray(poses[rows].T)
        if contact is None:
            soles = sole_heights(ordered, self.skeleton) + roots[rows, 2]
            roots[rows, 2] -= soles if self.roots is None else fixed_floor(soles, tracks, quantile=0)
            return upright, notes

        bodies = Bodies(
            poses=ordered,
            roots=roots[rows].T,
            camera_places=(-origins[:, None] @ turn)[rows, 0].astype(np.float32).T,
            shows_a_foot=self.seen[:, ankles_of(self.skeleton)].max(axis=1)[rows],
            tracks=tracks,
            runs=Runs.of(tracks, self.time_s[rows]),
        )
        grounded = put_on_ground(bodies, self.skeleton, GroundOptions(is_placed, travel, plant_feet))
        poses[rows], roots[rows], contact[rows] = grounded.poses.T, grounded.roots.T, grounded.contact.T
        return upright, notes + grounded.notes

    def _turn_upright(
        self, rows: np.ndarray, extrinsics: np.ndarray | None, tilt_deg: float | None
    ) -> tuple[np.ndarray, list[str]]:
        """Matrices (N, 3, 3) from each row's camera axes to upright ones, and notes. `rows` are the valid ones."""
        if extrinsics is not None:
            if tilt_deg is not None:
                raise InputError("the camera's world_to_camera gives its tilt already; leave out one of the two")
            _check_world(extrinsics, self._estimate_up(rows, must_answer=False)[0])
            return extrinsics[..., :3].astype(np.float32), []
        if tilt_deg is None and len(rows) and self.skeleton.extends_body:
            up, notes = self._estimate_up(rows, must_answer=True)
        else:
            up, notes = np.tile(up_at_tilt(tilt_deg or 0)[:, None], len(self)), []
        return upright_axes(up).astype(np.float32), notes

    def _estimate_up(self, rows: np.ndarray, must_answer: bool) -> tuple[np.ndarray, list[str]]:
        """Each row's up (3, N), and notes. Where nobody stands it is NaN, or if there must be an answer, a guess."""
        if not (len(rows) and self.skeleton.extends_body):
            return np.full((3, len(self)), np.nan), []
        runs, videos, count = Runs.of(self.tracks[rows], self.time_s[rows]), self.videos[rows], self.videos.max() + 1
        poses, roots = np.ascontiguousarray(self.poses[rows].T), None if self.roots is None else self.roots[rows].T
        up, notes = estimate_up(poses, roots, runs, videos, count, self.skeleton), []
        if np.isnan(up[0, videos]).any():
            notes.append(_NOBODY_STANDS)
        elif not legs_move(poses, runs, self.skeleton):
            notes.append(_NOBODY_MOVES)
        if must_answer and np.isnan(up).any():
            up = np.where(np.isnan(up), guess_up(poses, videos, count, self.skeleton), up)
        return up[:, self.videos], notes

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
        vars(changed).pop("contact", None)  # it was found for other poses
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
