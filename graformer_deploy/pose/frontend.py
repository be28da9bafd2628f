"""A caller's arguments to `lift`, checked and put in one form; and the geometry run on them with NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import CheckError, InputError
from graformer_deploy.pose import geometry
from graformer_deploy.pose.arguments import is_short, numbers
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.geometry import (
    MAX_MISFIT,
    MIN_GUESS_SCORE,
    MIN_SCORE,
    SCORE_CEILING,
    Fault,
    Normalisation,
    Thresholds,
    View,
)
from graformer_deploy.pose.layouts import FILE_LAYOUTS, layout_matrices, layout_matrix
from graformer_deploy.pose.lens import Lens
from graformer_deploy.pose.names import layout_of_names
from graformer_deploy.pose.operations import ArrayOperations
from graformer_deploy.pose.prior import pose_prior
from graformer_deploy.pose.skeleton import SKELETONS, Skeleton

OVERFLOW = "the network overflowed on this input; compile it with --precision fp32"
_FAULTS = {
    Fault.FRACTIONS: (
        "the points look like fractions of the image; expected pixels, so multiply x by the width and y by the height"
    ),
    Fault.HIGH_SCORES: (
        "the scores are far above 1; expected 0 to 1, so divide them by the detector's full score, "
        "or give min_score on their scale"
    ),
}

Side = str | Sequence[str] | np.ndarray | None
Network = Callable[[np.ndarray], np.ndarray]

_NO_CAMERA = np.zeros((1, len(Lens._fields)), np.float32)
_IS_LEFT = {"left": np.array([True]), "right": np.array([False])}


class Lifts(NamedTuple):
    """All that lifting tells, with a row for each person."""

    poses: np.ndarray
    """(N, J, 3) metres in the camera's axes, with the root at the origin. NaN for a person who is not valid."""
    roots: np.ndarray
    """(N, 3), each root's place in the camera's frame. NaN with no camera, or for a person who is not valid."""
    valid: np.ndarray
    """(N,), whether there was enough of the person to lift, and the pose fits their points."""
    seen: np.ndarray
    """(N, J), whether the joint was observed. If not, the detector or the model guessed it."""
    misfit: np.ndarray
    """(N,), how far the pose misses the seen joints, as a share of the person's size. NaN with too few joints."""

    @classmethod
    def empty(cls, count: int, joints: int) -> "Lifts":
        """Room for this many people."""
        poses, roots, misfit = (np.empty((count, *shape), np.float32) for shape in ((joints, 3), (3,), ()))
        return cls(poses, roots, np.empty(count, bool), np.empty((count, joints), bool), misfit)


class LayoutTable(NamedTuple):
    """A layout as generated code reads it: the points that it uses, and their weights."""

    points: np.ndarray  # int32 (U,)
    weights: np.ndarray  # float32 (U, J)
    count: int  # type: ignore[assignment]  # of all the layout's points


class LiftBatch(NamedTuple):
    """The arguments of `lift`, once checked. `lens` and `left` have one row for everybody, or one for each."""

    pixels: np.ndarray  # (B, K, 2) of any real type; or (B, K, 3), of which `scores` is the last column
    scores: np.ndarray | None  # (B, K)
    table: LayoutTable
    lens: np.ndarray  # float32 (1 or B, 12)
    left: np.ndarray  # bool (1 or B,)
    thresholds: Thresholds

    def rows(self, rows: slice) -> "LiftBatch":
        return self._replace(
            pixels=self.pixels[rows],
            scores=None if self.scores is None else self.scores[rows],
            lens=self.lens if len(self.lens) == 1 else self.lens[rows],
            left=self.left if len(self.left) == 1 else self.left[rows],
        )


@dataclass(frozen=True)
class Frontend:
    skeleton: Skeleton
    normalisation: Normalisation
    layouts: dict[str, np.ndarray]
    """(J, K) weights by layout name."""
    prior: np.ndarray | None = None
    """From `pose_prior`, for a model that must be shown whole people."""
    dtype: type = np.float64
    """What NumPy computes in. Graphs and generated code use float32."""

    @classmethod
    def of(cls, skeleton: Skeleton, normalisation: Normalisation) -> "Frontend":
        """A whole-image model never met a missing joint. So those are filled in for a body, and otherwise refused."""
        layouts = with_file_layouts(layout_matrices(skeleton), skeleton)
        if normalisation.kind == "person":
            return cls(skeleton, normalisation, layouts)
        if skeleton.is_body:
            return cls(skeleton, normalisation, layouts, pose_prior(skeleton))
        return cls(skeleton, msgspec.structs.replace(normalisation, min_joint_share=1.0), layouts)

    def batch(
        self,
        pixels: ArrayLike,
        layout: str | None = None,
        scores: ArrayLike | None = None,
        camera: Camera | None = None,
        side: Side = None,
        min_score: float | None = None,
    ) -> LiftBatch:
        """Check the arguments, which are those of `Lifter.lift`."""
        points, scores, table = self._points(pixels, scores, layout, side)
        count = len(points)
        lens, left = self.lens(camera, count), self.left(side if count else "right", count)
        return LiftBatch(points, scores, table, lens, left, self.thresholds(min_score))

    def graph_batch(
        self, points: ArrayLike, camera: ArrayLike, left: ArrayLike | None, layout: str | None
    ) -> LiftBatch:
        """From the lift graph's inputs, of which only the shapes are checked."""
        triples, vectors = numbers(points, "points", np.float32), numbers(camera, "camera", np.float32)
        if triples.ndim != 3 or triples.shape[2] != 3:
            raise InputError(f"points has shape {triples.shape}; expected (people, points, 3), as x, y and score")
        count = len(triples)
        if vectors.shape != (count, 9):
            raise InputError(f"camera has shape {vectors.shape}; expected {(count, 9)}")
        side = None if left is None else np.where(numbers(left, "left", bool), "left", "right")
        batch = self.batch(triples, layout, None, None, side)
        lens = np.zeros((count, len(Lens._fields)), np.float32)
        lens[:, :9] = vectors
        return batch._replace(lens=lens)

    def table(self, layout: str | None, side: Side = None, points: int | None = None) -> LayoutTable:
        """The named layout, or with no name the only one that has this many points."""
        if layout is None:
            fitting = self._names_by_count.get(points, [])
            if len(fitting) != 1:
                names = ", ".join(fitting or self.layouts)
                raise InputError(f"{points} points do not tell the joint order; name the layout, one of: {names}")
            layout = fitting[0]
        elif not isinstance(layout, str) or layout not in self._tables:
            if f"{layout}-left" not in self._tables:
                names = ", ".join(self.layouts)
                raise InputError(
                    f"layout {layout!r} cannot feed a {self.skeleton.name} model; expected one of: {names}"
                )
            if not isinstance(side, str) or side not in _IS_LEFT:
                raise InputError(f"layout {layout} holds both hands; choose one with side='left' or side='right'")
            layout = f"{layout}-{side}"
        return self._tables[layout]

    @property
    def default_layout(self) -> str:
        """For the lift graph: COCO's if it feeds this model, else the model's own joints."""
        return "coco17" if "coco17" in self.layouts else self.skeleton.name

    @cached_property
    def table_rows(self) -> int:
        """The most points that any layout uses."""
        return max(map(_points_used, self.layouts.values()))

    def lens(self, camera: Camera | None, count: int | None = None) -> np.ndarray:
        """The fields of `Lens`, as float32 (1, 12) or, for a camera with rows, (count, 12)."""
        if camera is None:
            return _NO_CAMERA
        if not isinstance(camera, Camera):
            raise InputError(f"camera is a {type(camera).__name__}; expected a Camera, as from Camera.load(path)")
        if count is not None:
            camera.check_rows(count)
        return camera.lens_rows(self.normalisation.fov_deg)

    def left(self, side: Side, count: int) -> np.ndarray:
        """Who is mirrored for the model, as bool (1,) or (count,)."""
        if not self.skeleton.is_hand:
            return _IS_LEFT["right"]
        if isinstance(side, str) and side in _IS_LEFT:
            return _IS_LEFT[side]
        return left_hands(side, count).copy()

    def thresholds(self, min_score: float | None) -> Thresholds:
        """By default weak points are guesses. Below a score that the caller names, they are missing."""
        if min_score is None:
            return self._default_thresholds
        score = numbers(min_score, "min_score", np.float32)
        if score.ndim or np.isnan(score):
            raise InputError(f"min_score is {min_score!r}; expected a number, such as {MIN_SCORE}")
        return Thresholds.cut_at(float(score))

    def prepare(self, batch: LiftBatch) -> geometry.Prepared:
        with np.errstate(all="ignore"):  # missing points are NaN or worse until they are masked
            return geometry.prepare(
                self._used_points(batch),
                batch.table.weights.astype(self.dtype),
                Lens.of_rows(batch.lens.astype(self.dtype)),
                batch.left[:, None],
                batch.thresholds,
                self.skeleton,
                self.normalisation,
                self.prior,
                self._numpy,
            )

    def lift(self, batch: LiftBatch, network: Network, max_misfit: float = MAX_MISFIT) -> Lifts:
        """Lift at least one person. `network` is a runner's `run`."""
        prepared = self.prepare(batch)
        output = network(np.stack([prepared.input_x, prepared.input_y], axis=-1).astype(np.float32))
        check_finite(output)
        with np.errstate(all="ignore"):
            finished = geometry.finish(prepared, list(output.transpose(2, 0, 1)), max_misfit, self._numpy)
            return Lifts(
                poses=np.stack(finished.pose, axis=-1).astype(np.float32),
                roots=np.hstack(finished.root).astype(np.float32),
                valid=finished.valid[:, 0],
                seen=finished.seen,
                misfit=finished.misfit[:, 0].astype(np.float32),
            )

    def poses(self, batch: LiftBatch, network: Network, max_misfit: float) -> np.ndarray:
        return self.lift(batch, network, max_misfit).poses

    def lift_and_survey(self, batch: LiftBatch, network: Network, max_misfit: float) -> tuple[Lifts, np.ndarray]:
        """`lift`, and each person's extent for the tracker."""
        return self.lift(batch, network, max_misfit), self.survey(batch)[0]

    def locate(self, batch: LiftBatch, poses: np.ndarray) -> np.ndarray:
        """The roots (B, 3) that best put these poses (B, J, 3) on the batch's points."""
        prepared = self.prepare(batch)
        with np.errstate(all="ignore"):
            root = geometry.locate(prepared, list(poses.transpose(2, 0, 1)), self._numpy)
            return np.hstack(root).astype(np.float32)

    def survey(self, batch: LiftBatch) -> tuple[np.ndarray, np.ndarray]:
        """Each person's extent (B, 3) and `Fault` (B,), as in `geometry.Survey`."""
        with np.errstate(all="ignore"):
            extent, fault = geometry.survey(self._used_points(batch), batch.thresholds, self._numpy)
        return np.hstack(extent).astype(np.float32), fault[:, 0].astype(np.uint8)

    def refuse_wrong_units(self, batch: LiftBatch) -> None:
        """Raise if everybody has the same `Fault`. Beside people who have none, one such person is only NaN."""
        extents, faults = self.survey(batch)
        distinct = set(faults[extents[:, 2] > 0].tolist())
        if len(distinct) == 1 and (message := _FAULTS.get(distinct.pop())):
            raise InputError(message)

    def view(self, batch: LiftBatch) -> View:
        """The network's inputs as `lift` makes them, for training, calibrating and scoring."""
        prepared = self.prepare(batch)
        if not prepared.usable.any():
            self.refuse_wrong_units(batch)
        return View.of(prepared.input_x, prepared.input_y, prepared.turn, prepared.mirror, prepared.usable)

    def joints(
        self,
        pixels: ArrayLike,
        layout: str | None = None,
        scores: ArrayLike | None = None,
        side: Side = None,
        min_score: float | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The model's joints in pixels (B, J, 2), without guesses, and which are present (B, J)."""
        points, scores, table = self._points(pixels, scores, layout, side)
        present = present_points(points, scores, self.thresholds(min_score).seen)
        used, matrix = table.points, table.weights.T.astype(float)
        return geometry.gather_joints(points[:, used].astype(float), present[:, used], matrix)

    def _points(
        self, pixels: ArrayLike, scores: ArrayLike | None, layout: str | None, side: Side
    ) -> tuple[np.ndarray, np.ndarray | None, LayoutTable]:
        points = numbers(pixels, "pixels", None)
        shape = points.shape
        if shape[:1] == (0,):  # an empty frame, such as [], shows no layout and has no side
            table = self.table(layout or self.skeleton.name, "right")
            return np.empty((0, table.count, 2)), None, table
        table = self.table(layout, side, shape[1] if len(shape) == 3 else self.skeleton.joints)
        check_points_shape(shape, table.count, layout or self.skeleton.name, scores is not None)
        return points, points[..., 2] if shape[2] == 3 else _scores_of(points, scores), table

    def _used_points(self, batch: LiftBatch) -> geometry.Keypoints:
        used = batch.table.points
        pixels: np.ndarray = batch.pixels[:, used].astype(self.dtype)
        scores = np.inf if batch.scores is None else _as_float32(batch.scores[:, used])
        return geometry.Keypoints(pixels[..., 0], pixels[..., 1], scores)

    @property
    def _numpy(self) -> ArrayOperations:
        return ArrayOperations(np, np.zeros(0, self.dtype))

    @cached_property
    def _default_thresholds(self) -> Thresholds:
        seen = self.normalisation.min_score
        return Thresholds(float(np.float32(seen)), float(np.float32(min(seen, MIN_GUESS_SCORE))), SCORE_CEILING)

    @cached_property
    def _tables(self) -> dict[str, LayoutTable]:
        tables = {}
        for name, matrix in self.layouts.items():
            used = np.flatnonzero(matrix.any(axis=0)).astype(np.int32)
            tables[name] = LayoutTable(used, np.ascontiguousarray(matrix.T[used], np.float32), matrix.shape[1])
        return tables

    @cached_property
    def _names_by_count(self) -> dict[int | None, list[str]]:
        """The layouts that a number of points may stand for. The rarer ones must be named."""
        names: dict[int | None, list[str]] = {}
        for name, table in self._tables.items():
            if name not in FILE_LAYOUTS or name == self.skeleton.name:
                names.setdefault(table.count, []).append(name)
        return names


def with_file_layouts(layouts: dict[str, np.ndarray], skeleton: Skeleton) -> dict[str, np.ndarray]:
    """These layouts, and each of `FILE_LAYOUTS` that feeds the skeleton, made as the points of a file are."""
    added, most_points = {}, max(map(_points_used, layouts.values()))  # generated code has room for no more
    for name, point_names in FILE_LAYOUTS.items():
        matrix = None if skeleton.name in SKELETONS else layout_matrix(point_names, skeleton)
        if matrix is None and (named := layout_of_names(point_names, hands=False)) and named[0] in layouts:
            nearest, sources = named
            is_source = [[source == point for point in range(len(point_names))] for source in sources]
            matrix = layouts[nearest] @ np.array(is_source, float)
        if name not in layouts and matrix is not None and 0 < _points_used(matrix) <= most_points:
            added[name] = matrix
    return layouts | added


def _points_used(matrix: np.ndarray) -> int:
    return int(matrix.any(axis=0).sum())


def check_points_shape(shape: tuple[int, ...], count: int, layout: str | None, has_scores: bool) -> None:
    """Points are rows of x and y, or of x, y and score."""
    if shape[1:] not in ((count, 2), (count, 3)):
        expected = f"(people, {count}, 2) for layout {layout}, or (people, {count}, 3) with scores"
        raise InputError(f"pixels has shape {shape}; expected {expected}")
    if shape[2] == 3 and has_scores:
        raise InputError("pixels has a third column of scores, and scores= is given too; if it is z, give [..., :2]")


def present_points(points: np.ndarray, scores: ArrayLike | None, min_score: float | None = None) -> np.ndarray:
    """Which of (B, K, 2) points the detector saw."""
    present = geometry.is_point(points[..., 0], points[..., 1])
    if (confidence := _scores_of(points, scores)) is not None:
        present &= _as_float32(confidence) >= np.float32(MIN_SCORE if min_score is None else min_score)
    return present


def left_hands(side: Side, count: int) -> np.ndarray:
    """Which of `count` hands are left ones."""
    sides = np.asarray(side)
    if side is None or sides.shape not in ((), (count,)) or not np.isin(sides, ["left", "right"]).all():
        got = "none" if side is None else repr(side) if sides.ndim == 0 else "other values"
        raise InputError(f"a hand model needs the side, 'left' or 'right', once or for each hand; got {got}")
    return np.broadcast_to(sides == "left", (count,))


def check_finite(output: np.ndarray) -> np.ndarray:
    """The network's inputs are always small, so anything else is the fault of its arithmetic."""
    if not (is_short(output, np.inf) or np.isfinite(output).all()):
        raise CheckError(OVERFLOW)
    return output


def _scores_of(points: np.ndarray, scores: ArrayLike | None) -> np.ndarray | None:
    if scores is None:
        return None
    array = numbers(scores, "scores", None)
    if array.shape != points.shape[:-1]:
        raise InputError(f"scores has shape {array.shape}; expected {points.shape[:-1]}")
    return array


def _as_float32(scores: np.ndarray) -> np.ndarray:
    """Every interface compares scores in float32, so that one of exactly 0.3 is on the same side in all."""
    return numbers(scores, "scores", np.float32)
