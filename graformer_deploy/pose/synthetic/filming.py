"""Generated poses in front of a camera, from the usual viewpoints and from awkward ones."""

from dataclasses import replace

import numpy as np

from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.metrics import root_relative
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import BODY16, BODY20, Skeleton
from graformer_deploy.pose.synthetic.bodies import generate_bodies, with_feet
from graformer_deploy.pose.synthetic.hands import generate_hands
from graformer_deploy.pose.synthetic.rotations import X, Y, Z, any_rotation, turn

# Like Human3.6M's cameras, which official checkpoints expect.
_IMAGE_SIZE, _FOCAL_PX = (1000.0, 1000.0), 1145.0


def project(positions_m: np.ndarray, image_size: tuple[float, float], focal_px: float) -> np.ndarray:
    """The pixels (..., 2) at which an ideal camera sees positions (..., 3) in its own axes."""
    return positions_m[..., :2] / positions_m[..., 2:] * focal_px + np.array(image_size) / 2


def film(positions_m: np.ndarray, skeleton: Skeleton) -> People:
    """People at these positions (N, J, 3) in the camera's axes, with their exact 2D joints."""
    count = len(positions_m)
    return People(
        "synthetic poses",
        keypoints_px=project(positions_m, _IMAGE_SIZE, _FOCAL_PX),
        layout=skeleton.name,
        positions_m=positions_m,
        camera=Camera.of(_IMAGE_SIZE, _FOCAL_PX, count),
        side=np.full(count, "right"),
    )


def usual_positions(skeleton: Skeleton, count: int, rng: np.random.Generator) -> np.ndarray:
    """Generated upright bodies a few metres away, or hands at arm's length, in the camera's axes."""
    distance = _distances(skeleton, count, rng)
    return _in_view(_generate(skeleton, count, rng), distance, skeleton, rng)


def film_motion(motion: People, skeleton: Skeleton, rng: np.random.Generator) -> People:
    """Motion capture, in world axes with z up, with each pose seen from a usual viewpoint of its own."""
    poses = root_relative(motion.positions_for(skeleton))
    filmed = film(_in_view(poses, _distances(skeleton, len(poses), rng), skeleton, rng), skeleton)
    return replace(filmed, name=motion.name, side=filmed.side if motion.side is None else motion.side)


def _generate(skeleton: Skeleton, count: int, rng: np.random.Generator) -> np.ndarray:
    """Poses with the root at the origin. The anatomy of a user's own skeleton is unknown: its bones point anywhere."""
    if skeleton.is_hand:
        return generate_hands(count, rng)
    if skeleton == BODY20:
        return with_feet(_generate(BODY16, count, rng), rng)
    if skeleton.is_body:
        return People("", positions_m=generate_bodies(count, rng)).positions_for(skeleton)
    poses = np.zeros((count, skeleton.joints, 3))
    for joint, parent in skeleton.bones:
        poses[:, joint] = poses[:, parent] + rng.normal(0, 0.6 / skeleton.joints**0.5, (count, 3))
    return poses


def _distances(skeleton: Skeleton, count: int, rng: np.random.Generator) -> np.ndarray:
    body_distances = rng.uniform(4.0, 6.5, (count, 1))
    return body_distances / 9 if skeleton.is_hand else body_distances


def _in_view(poses: np.ndarray, distance: np.ndarray, skeleton: Skeleton, rng: np.random.Generator) -> np.ndarray:
    """Poses in the axes of cameras that are about level, or for hands at any angle, and `distance` (N, 1) away."""
    count = len(poses)
    if skeleton.is_hand:
        turned = poses @ any_rotation(count, rng)
    else:
        camera = turn(X, rng.normal(100, 10, count)) @ turn(Z, rng.uniform(0, 360, count))  # 90 degrees is level
        turned = poses @ camera.swapaxes(1, 2)
    direction = np.column_stack([rng.uniform(-0.16, 0.16, (count, 2)), np.ones(count)])
    return turned + (distance * direction)[:, None]


def close_up(positions_m: np.ndarray, skeleton: Skeleton, rng: np.random.Generator) -> np.ndarray:
    """So near that perspective enlarges the nearer limbs."""
    centre = positions_m.mean(axis=1, keepdims=True)
    reach = np.linalg.norm(positions_m - centre, axis=2, keepdims=True).max(axis=1, keepdims=True)
    distance = reach * rng.uniform(2, 3.5, reach.shape)
    return positions_m - centre + centre * distance / centre[..., 2:]


def side_on(positions_m: np.ndarray, skeleton: Skeleton, rng: np.random.Generator) -> np.ndarray:
    """With one shoulder, or one knuckle, behind the other."""
    ends = ("index_1", "little_1") if skeleton.is_hand else ("left_shoulder", "right_shoulder")
    first, last = (positions_m[:, skeleton.joint_names.index(name)] for name in ends)
    across = last - first
    heading = np.degrees(np.arctan2(across[:, X], across[:, Z]))
    wanted = rng.choice([0, 180], len(across)) + rng.normal(0, 8, len(across))
    return _turned(positions_m, turn(Y, wanted - heading))


def lying(positions_m: np.ndarray, skeleton: Skeleton, rng: np.random.Generator) -> np.ndarray:
    """On the floor, with the head in any direction, seen from its level or from above."""
    count = len(positions_m)
    laid_down = turn(Y, rng.uniform(0, 360, count)) @ turn(Z, np.full(count, 90))
    return _turned(positions_m, turn(X, rng.uniform(0, 60, count)) @ laid_down)


def any_angle(positions_m: np.ndarray, skeleton: Skeleton, rng: np.random.Generator) -> np.ndarray:
    """From overhead, from below or upside down, as likely as upright."""
    return _turned(positions_m, any_rotation(len(positions_m), rng))


def _turned(positions_m: np.ndarray, rotations: np.ndarray) -> np.ndarray:
    """Each pose rotated about its root."""
    root = positions_m[:, :1]
    return root + (positions_m - root) @ rotations.swapaxes(1, 2)
