"""Pre- and post-processing: `prepare` goes from pixels to the network's input, and `finish` from its output to poses.

Both are written in `Operations`, with no branch on data. So the same lines run on NumPy, train on torch, and are
traced into the lift graph and into the CPU's and the GPU's code.
"""

from collections.abc import Sequence
from enum import IntEnum
from types import ModuleType
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from graformer_deploy.errors import InputError
from graformer_deploy.pose.lens import Lens, undistort
from graformer_deploy.pose.operations import Array, ArrayOperations, Operations
from graformer_deploy.pose.prior import can_fill, likeliest
from graformer_deploy.pose.skeleton import Skeleton

MIN_SCORE = 0.3
"""From this score a point counts as seen."""
MIN_GUESS_SCORE = 0.05
"""Above this score, a point that was not seen may still be used as a guess."""
MAX_MISFIT = 0.15
"""A person is not valid if their pose, projected back, misses their joints by more than this share of their size."""
MAX_PIXEL = 1e6
MIN_PIXEL = 3.0
"""Points that stay below this are fractions of the image. MediaPipe's pass 1 for joints that are out of view."""
SCORE_CEILING = 2.0
"""Scores that are mostly above this are on another scale. Some detectors' pass 1 by a little."""
MAX_INPUT = 20.0
"""No normalised coordinate is this large, and pixels nearly always are."""

_TINY = 1e-30
_HIGH_SENTINEL = 9999.0
_MAX_SCORE = 1e30
_MIN_FRACTIONS_SPREAD = 1e-10  # below this the points are one placeholder
_MAX_RAY = 1e3  # on the plane z = 1
_MIN_DEPTH = 0.05  # a point more than 87 degrees from a person's centre is no part of that person
_MIN_RADIUS = 1e-7  # radians: below this the joints are one point
_MIN_RADIUS_PX = 1.0  # fractions of the image, given in place of pixels, stay below this
_NOISE_PX = 1.0  # no detector is more exact, which the misfit of a distant person must allow for
_MIN_SEEN = 3  # any pose fits two joints
_WHOLE = 0.99  # of a joint's weight in the layout
_FRAME_SHARE = 0.98  # some detectors pin what is out of view to the frame's edge
# How far a guess may be from the nearest seen joint above it, in the person's radii: this much, and more for each bone.
_REACH, _REACH_PER_BONE = 1.0, 0.6


class Normalisation(Struct, frozen=True, forbid_unknown_fields=True):
    """How a model's input is made from pixels. Checkpoints and bundles record it."""

    kind: Literal["image", "person"]
    """What the model was trained on: whole-image coordinates, or each person centred and rescaled."""
    radius: float
    """The size `lift` gives a person: the root mean square distance of their joints from their centre."""
    centre: tuple[float, float] = (0.0, 0.0)
    """Where `lift` puts that centre."""
    missing: Literal["parent"] = "parent"
    """A missing joint takes its parent's place, and a missing root the person's centre."""
    min_score: float = MIN_SCORE
    min_joint_share: float = 0.5
    fov_deg: float = 60.0
    """The field of view across the image's longer side that is assumed when no focal length is given."""
    two_conventions: bool = False
    """Whether the model knows both a detector's joints and markers', and a missing spine tells it of a detector's."""

    def __post_init__(self) -> None:
        if not (0 < self.radius <= 10 and 0 < self.fov_deg < 180 and 0 < self.min_joint_share <= 1):
            raise InputError(f"expected a radius in (0, 10], a view in (0, 180) and a share in (0, 1]; got {self}")


class Keypoints(NamedTuple):
    """A detector's output, in pixels."""

    x: Array
    y: Array
    score: Array


class Thresholds(NamedTuple):
    """A point is seen from one score, and a guess above the other. If they are equal there are no guesses."""

    seen: Array
    guess: Array
    ceiling: Array

    @classmethod
    def cut_at(cls, min_score: Array) -> "Thresholds":
        """A caller's own threshold, which may be on any scale."""
        return cls(min_score, min_score, np.inf)

    @property
    def min_score(self) -> float:
        """As generated code takes them: the caller's one threshold, or NaN for the model's own two."""
        return self.seen if self.ceiling == np.inf else np.nan


class Joints(NamedTuple):
    """Each joint's place, and how much of its weight in the layout was present. With none, it is at (0, 0)."""

    x: Array
    y: Array
    weight: Array


class Turn(NamedTuple):
    """The pan, and then the tilt, that point a camera at a person."""

    cos_pan: Array
    sin_pan: Array
    cos_tilt: Array
    sin_tilt: Array

    @classmethod
    def towards(cls, x: Array, y: Array, xp: Operations) -> "Turn":
        """Onto the ray (x, y, 1)."""
        flat = xp.sqrt(1 + x * x)
        length = xp.sqrt(1 + x * x + y * y)
        return cls(1 / flat, x / flat, flat / length, y / length)

    def apply(self, x: Array, y: Array, z: Array) -> tuple[Array, Array, Array]:
        """From the real camera's axes to the turned camera's."""
        right = x * self.cos_pan - z * self.sin_pan
        ahead = x * self.sin_pan + z * self.cos_pan
        return right, y * self.cos_tilt - ahead * self.sin_tilt, y * self.sin_tilt + ahead * self.cos_tilt

    def undo(self, x: Array, y: Array, z: Array) -> tuple[Array, Array, Array]:
        down = y * self.cos_tilt + z * self.sin_tilt
        ahead = z * self.cos_tilt - y * self.sin_tilt
        return x * self.cos_pan + ahead * self.sin_pan, down, ahead * self.cos_pan - x * self.sin_pan


class Prepared(NamedTuple):
    """The network's input, and what `finish` needs afterwards."""

    input_x: Array
    input_y: Array
    turn: Turn
    mirror: Array  # -1 for a left hand, else 1
    usable: Array  # whether there was enough of the person to lift
    joints: Joints  # on the real camera's plane z = 1
    seen: Array
    has_camera: Array
    radius_px: Array


class Fault(IntEnum):
    """Points that are in the wrong units. Generated code gives these numbers."""

    NONE = 0
    FRACTIONS = 1
    HIGH_SCORES = 2


class Survey(NamedTuple):
    """What a person's seen points show by themselves."""

    extent: tuple[Array, Array, Array]  # in pixels: their centre's x and y, and their radius, which is 0 with no points
    fault: Array


class Finished(NamedTuple):
    """Poses and roots are x, y and z in the real camera's axes, and NaN for a person who is not valid."""

    pose: tuple[Array, ...]
    root: tuple[Array, ...]
    valid: Array
    seen: Array
    misfit: Array


def prepare(
    points: Keypoints,
    weights: Array,
    lens: Lens,
    left: Array,
    thresholds: Thresholds,
    skeleton: Skeleton,
    norm: Normalisation,
    prior: np.ndarray | None,
    xp: Operations,
) -> Prepared:
    """From pixels to the network's input, which is finite and small whatever the pixels are.

    `weights` (K, J) is the layout. `left` is a mask of the left hands, which the model sees mirrored. With a
    `prior`, missing joints are filled in from it.
    """
    has_camera = ~(lens.fx == 0)
    x, y, has_ray = _rays(points, lens, has_camera, xp)
    is_seen = has_ray & (points.score >= thresholds.seen)
    is_guess = has_ray & ~is_seen & (points.score > thresholds.guess) & _in_frame(points, lens, has_camera)

    joints = gather(x, y, is_seen, weights, xp)
    # Any of the face's points places the head, but half of a pair does not place the joint between them.
    whole = xp.per_joint([0.0 if name == "head" else _WHOLE for name in skeleton.joint_names])
    seen = joints.weight > whole
    usable = (_count(seen, xp) >= min(_MIN_SEEN, skeleton.joints)) & ~_scores_too_high(points, is_seen, thresholds, xp)

    def add_guesses(*seen_joints: Array) -> Joints:
        return _within_reach(gather(x, y, is_seen | is_guess, weights, xp), Joints(*seen_joints), skeleton, xp)

    joints = Joints(*xp.only_if(_count(is_guess, xp) > 0, add_guesses, joints))
    present = joints.weight > 0

    # With no camera there is no telling where a person is, so they are put on its axis.
    centre_x, centre_y, _ = _centre_and_spread(joints.x, joints.y, _mean_weights(present, xp), xp)
    off_axis = xp.number(~has_camera)
    joints = Joints(joints.x - off_axis * centre_x, joints.y - off_axis * centre_y, joints.weight)

    x, y = joints.x, joints.y
    if prior is not None:
        missing = ~(joints.weight > whole)
        x, y = _filled_in(joints, missing, prior, xp)
        usable, present = usable & can_fill(missing, skeleton, xp), present | missing
    if norm.two_conventions:  # a layout that has no spine of its own is a detector's
        is_spine = xp.per_joint([float(name == "spine") for name in skeleton.joint_names]) > 0
        present = present & ~(is_spine & (xp.concentration(weights) < _WHOLE))

    mirror = 1 - 2 * xp.number(left)
    input_x, input_y, turn, enough, radius = normalise(x * mirror, y, present, skeleton, norm, xp)
    radius_px = radius * xp.where(has_camera, lens.fx, MAX_PIXEL)
    usable = usable & enough & (radius_px > _MIN_RADIUS_PX)
    return Prepared(input_x, input_y, turn, mirror, usable, joints, seen, has_camera, radius_px)


def finish(prepared: Prepared, output: Sequence[Array], max_misfit: Array, xp: Operations) -> Finished:
    """From the network's x, y and z to the real camera's axes, with each pose checked against its points."""
    x, y, z = prepared.turn.undo(*output)
    pose = (x * prepared.mirror, y, z)
    root, misfit = fit(pose, prepared.joints, prepared.seen, xp)
    # The focal length may be a guess, and a network allows for little perspective. So a pose may fit without any.
    _, flat_misfit = fit(_flattened(pose, prepared, xp), prepared.joints, prepared.seen, xp)
    misfit = xp.where(flat_misfit < misfit, flat_misfit, misfit)
    noise = _NOISE_PX / xp.at_least(prepared.radius_px, _MIN_RADIUS_PX)
    noise = xp.where(noise < max_misfit, noise, max_misfit)
    valid = prepared.usable & (misfit * misfit <= max_misfit * max_misfit + noise * noise)
    return Finished(
        pose=tuple(xp.where(valid, axis, np.nan) for axis in pose),
        root=tuple(xp.where(valid & prepared.has_camera, axis, np.nan) for axis in root),
        valid=valid,
        seen=prepared.seen,
        misfit=xp.where(prepared.usable, misfit, np.nan),
    )


def locate(prepared: Prepared, pose: Sequence[Array], xp: Operations) -> tuple[Array, ...]:
    """The root's x, y and z that best put a pose on the prepared points."""
    root, _ = fit(pose, prepared.joints, prepared.seen, xp)
    return tuple(xp.where(prepared.usable & prepared.has_camera, axis, np.nan) for axis in root)


def survey(points: Keypoints, thresholds: Thresholds, xp: Operations) -> Survey:
    """Where a person is, for the tracker; and, for an error's message, whether their points are in the wrong units."""
    is_seen = is_point(points.x, points.y) & (points.score >= thresholds.seen)
    x, y = xp.where(is_seen, points.x, 0.0), xp.where(is_seen, points.y, 0.0)
    centre_x, centre_y, spread = _centre_and_spread(x, y, _mean_weights(is_seen, xp), xp)
    radius = xp.where(_count(is_seen, xp) > 0, xp.sqrt(xp.at_least(spread, _MIN_RADIUS_PX**2)), 0.0)

    like_pixels = (abs(x) >= MIN_PIXEL) | (abs(y) >= MIN_PIXEL)
    like_fractions = (_count(like_pixels, xp) == 0) & (spread > _MIN_FRACTIONS_SPREAD)
    high_scores = xp.number(_scores_too_high(points, is_seen, thresholds, xp)) * float(Fault.HIGH_SCORES)
    return Survey((centre_x, centre_y, radius), xp.where(like_fractions, float(Fault.FRACTIONS), high_scores))


def is_point(x: Array, y: Array) -> Array:
    """False for the ways to write a point that was not found: NaN, (0, 0), (-1, -1), (9999, 9999) and their like."""
    sentinel = (x == y) & ((x <= 0) | (x >= _HIGH_SENTINEL))
    return (abs(x) < MAX_PIXEL) & (abs(y) < MAX_PIXEL) & ~sentinel


def gather(x: Array, y: Array, present: Array, weights: Array, xp: Operations) -> Joints:
    """Each joint as the weighted mean of its points that are present."""
    weight = xp.mix(xp.number(present), weights)
    total_x, total_y = (xp.mix(xp.where(present, axis, 0.0), weights) for axis in (x, y))
    return Joints(total_x / (weight + _TINY), total_y / (weight + _TINY), weight)


def normalise(
    x: Array, y: Array, present: Array, skeleton: Skeleton, norm: Normalisation, xp: Operations
) -> tuple[Array, Array, Turn, Array, Array]:
    """Turn a camera to each person, whose joints are on the plane z = 1, and bring them to the model's size.

    Returns the network's x and y, the turn, whether enough joints are present, and the person's radius in radians.
    """
    mean_weights = _mean_weights(present, xp)
    turn = Turn.towards(xp.total(mean_weights * x), xp.total(mean_weights * y), xp)
    right, down, ahead = turn.apply(x, y, 1.0)
    depth = xp.at_least(ahead, _MIN_DEPTH)
    x, y = right / depth, down / depth

    centre_x, centre_y, spread = _centre_and_spread(x, y, mean_weights, xp)
    radius = xp.sqrt(spread)
    enough = (_count(present, xp) >= norm.min_joint_share * skeleton.joints) & (radius > _MIN_RADIUS)
    scale = xp.number(enough) * norm.radius / xp.at_least(radius, _MIN_RADIUS)
    x, y = _fill_gaps([(x - centre_x) * scale, (y - centre_y) * scale], present, skeleton, xp)
    return x + norm.centre[0], y + norm.centre[1], turn, enough, radius


def fit(pose: Sequence[Array], joints: Joints, seen: Array, xp: Operations) -> tuple[tuple[Array, ...], Array]:
    """The root's place that best puts a pose on the rays through its seen joints, and the misfit that remains.

    The misfit is the reprojection error (root mean square) at those joints, over their radius.
    """
    x, y, z = pose
    mean_weights = _mean_weights(seen, xp)
    centre_x, centre_y, spread = _centre_and_spread(joints.x, joints.y, mean_weights, xp)
    # Each joint asks that: its ray * the root's depth - the root's x or y = its offset. This is least squares.
    offset_x, offset_y = x - joints.x * z, y - joints.y * z
    agreement = (joints.x - centre_x) * offset_x + (joints.y - centre_y) * offset_y
    root_z = xp.total(mean_weights * agreement) / (spread + _TINY)
    root_x = centre_x * root_z - xp.total(mean_weights * offset_x)
    root_y = centre_y * root_z - xp.total(mean_weights * offset_y)

    depth = xp.at_least(z + root_z, 1e-6)  # a joint behind the camera misses by far
    miss_x, miss_y = (x + root_x) / depth - joints.x, (y + root_y) / depth - joints.y
    misfit = xp.sqrt(xp.total(mean_weights * (miss_x * miss_x + miss_y * miss_y)) / (spread + _TINY))
    return (root_x, root_y, root_z), misfit


def _scores_too_high(points: Keypoints, is_seen: Array, thresholds: Thresholds, xp: Operations) -> Array:
    """On a scale of 0 to 100, hidden points would pass for seen ones. With no scores, each is infinite."""
    is_high = is_seen & (points.score > thresholds.ceiling) & (points.score < _MAX_SCORE)
    return 2 * _count(is_high, xp) > _count(is_seen, xp)


def _flattened(pose: Sequence[Array], prepared: Prepared, xp: Operations) -> tuple[Array, Array, float]:
    """The pose, pressed along the ray through the person's centre onto the plane z = 0."""
    x, y, z = pose
    mean_weights = _mean_weights(prepared.seen, xp)
    return x - z * xp.total(mean_weights * prepared.joints.x), y - z * xp.total(mean_weights * prepared.joints.y), 0.0


def _rays(points: Keypoints, lens: Lens, has_camera: Array, xp: Operations) -> tuple[Array, Array, Array]:
    """Pixels as points on the plane z = 1, and a mask of the real ones. With no camera they are seen from far away."""
    x = xp.where(has_camera, (points.x - lens.cx) / lens.fx, points.x / MAX_PIXEL)
    y = xp.where(has_camera, (points.y - lens.cy) / lens.fy, points.y / MAX_PIXEL)

    def straighten(x: Array, y: Array, real: Array) -> tuple[Array, Array, Array]:
        x, y, solved = undistort(x, y, lens, xp)
        return x, y, real & solved

    x, y, real = xp.only_if(lens.distorts, straighten, (x, y, is_point(points.x, points.y)))
    # A graph or a GPU may be given any numbers for a camera, and has no way to refuse them.
    return x, y, real & (abs(x) + abs(y) < _MAX_RAY) & (lens.fx >= 0) & (lens.fy >= 0)


def _in_frame(points: Keypoints, lens: Lens, has_camera: Array) -> Array:
    """The lift graph is not told the image's size, so the frame is taken to be centred on the principal point."""
    across = abs(points.x - lens.cx) < _FRAME_SHARE * lens.cx
    down = abs(points.y - lens.cy) < _FRAME_SHARE * lens.cy
    return (points.x > 0) & (points.y > 0) & ((across & down) | ~has_camera)


def _within_reach(guessed: Joints, seen: Joints, skeleton: Skeleton, xp: Operations) -> Joints:
    """The joints with their guesses, except where a guess is further from what was seen than bones could reach."""
    present = seen.weight > 0
    centre_x, centre_y, spread = _centre_and_spread(seen.x, seen.y, _mean_weights(present, xp), xp)
    levels = xp.per_joint([depth + 1.0 for depth in _depths(skeleton)])  # the centre, above the root, is level 0
    anchor_x, anchor_y, anchor_level = _fill_gaps([seen.x - centre_x, seen.y - centre_y, levels], present, skeleton, xp)
    step_x, step_y = guessed.x - centre_x - anchor_x, guessed.y - centre_y - anchor_y
    reach = _REACH + _REACH_PER_BONE * (levels - anchor_level)
    near = step_x * step_x + step_y * step_y < reach * reach * spread
    return Joints(*(xp.where(near, with_guess, without) for with_guess, without in zip(guessed, seen, strict=True)))


def _filled_in(joints: Joints, missing: Array, prior: np.ndarray, xp: Operations) -> tuple[Array, ...]:
    """The joints' x and y, with the missing ones where the prior puts them."""

    def fill(*axes: Array) -> tuple[Array, ...]:
        filled = []
        for values, precision in zip(axes, prior, strict=True):
            centre = xp.total(_mean_weights(~missing, xp) * values)  # float32 needs small numbers here
            offsets = likeliest(xp.where(missing, 0.0, values - centre), missing, precision, xp)
            filled.append(xp.where(missing, centre + offsets, values))
        return tuple(filled)

    return xp.only_if(_count(missing, xp) > 0, fill, (joints.x, joints.y))


def _fill_gaps(values: list[Array], present: Array, skeleton: Skeleton, xp: Operations) -> list[Array]:
    """Give each missing joint the values of the nearest present joint on its way to the root, or 0 if there is none."""
    gap = xp.number(~present)
    values = [xp.where(present, value, 0.0) for value in values]
    parents = dict(skeleton.bones)
    ancestors = [parents.get(joint, 0) for joint in range(skeleton.joints)]
    for _ in range(max(_depths(skeleton)).bit_length()):  # each round looks twice as far up
        values = [value + gap * xp.take(value, ancestors) for value in values]
        gap = gap * xp.take(gap, ancestors)
        ancestors = [ancestors[ancestor] for ancestor in ancestors]
    return values


def _depths(skeleton: Skeleton) -> list[int]:
    """How many bones lie between each joint and the root."""
    depths = [0] * skeleton.joints
    for joint, parent in skeleton.bones:
        depths[joint] = depths[parent] + 1
    return depths


def _count(mask: Array, xp: Operations) -> Array:
    return xp.total(xp.number(mask))


def _mean_weights(mask: Array, xp: Operations) -> Array:
    """Weights that take the mean over the joints of a mask."""
    ones = xp.number(mask)
    return ones / xp.at_least(xp.total(ones), 1.0)


def _centre_and_spread(x: Array, y: Array, mean_weights: Array, xp: Operations) -> tuple[Array, Array, Array]:
    """The joints' centre, and their mean square distance from it."""
    centre_x, centre_y = xp.total(mean_weights * x), xp.total(mean_weights * y)
    x, y = x - centre_x, y - centre_y
    return centre_x, centre_y, xp.total(mean_weights * (x * x + y * y))


# The same pre-processing on whole (B, J, 2) arrays, NumPy's or torch's, for training and scoring.


class View(NamedTuple):
    """People as a camera that faces each of them would see them."""

    inputs: Array  # (B, J, 2), for the network
    rotation: Array  # (B, 3, 3), from the real camera's axes to the facing camera's; `poses @ rotation` turns back
    valid: Array  # (B,), whether enough joints are present

    @classmethod
    def of(cls, x: Array, y: Array, turn: Turn, mirror: Array, valid: Array, library: ModuleType = np) -> "View":
        zero = library.zeros_like(turn.cos_pan)
        axes = [(zero + mirror, zero, zero), (zero, zero + 1, zero), (zero, zero, zero + 1)]
        columns = [library.hstack(turn.apply(*axis)) for axis in axes]
        return cls(library.stack([x, y], -1), library.stack(columns, -1), valid[:, 0])


def gather_joints(points: Array, present: Array, matrix: Array, library: ModuleType = np) -> tuple[Array, Array]:
    """`gather` for points (B, K, 2) and a (J, K) matrix: the joints (B, J, 2), and which are present (B, J)."""
    xp = ArrayOperations(library, matrix)
    joints = gather(points[..., 0], points[..., 1], present, matrix.T, xp)
    return library.stack([joints.x, joints.y], -1), joints.weight > 0


def normalised_view(
    joints: Array, present: Array, skeleton: Skeleton, norm: Normalisation, library: ModuleType = np
) -> View:
    """`normalise` for joints (B, J, 2) on the plane z = 1."""
    xp = ArrayOperations(library, joints)
    x, y, turn, enough, _ = normalise(joints[..., 0], joints[..., 1], present, skeleton, norm, xp)
    return View.of(x, y, turn, 1.0, enough, library)


def whole_image(pixels: np.ndarray, image_size: np.ndarray) -> np.ndarray:
    """The official normalisation: x spans -1 to 1 and y keeps the aspect. `image_size` is (2,) or (B, 2)."""
    size = np.reshape(image_size, (-1, 1, 2))
    return ((2 * pixels - size) / size[..., :1]).astype(np.float32)
