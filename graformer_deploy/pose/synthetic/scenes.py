"""Generated poses in front of a camera."""

from dataclasses import replace

import numpy as np

from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.examples import make_examples
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import Skeleton
from graformer_deploy.pose.synthetic.bodies import generate_bodies
from graformer_deploy.pose.synthetic.hands import generate_hands
from graformer_deploy.pose.synthetic.rotations import X, Z, any_rotation, turn

# Like Human3.6M's cameras, which official checkpoints expect.
_IMAGE_SIZE, _FOCAL_PX = (1000.0, 1000.0), 1145.0


def project(positions_m: np.ndarray, image_size: tuple[float, float], focal_px: float) -> np.ndarray:
    return positions_m[..., :2] / positions_m[..., 2:] * focal_px + np.array(image_size) / 2


def synthetic_poses(skeleton: Skeleton, count: int, seed: int = 0) -> People:
    """Exact 2D and 3D pairs. For a user's own skeleton, whose anatomy is unknown, the bones point anywhere."""
    rng = np.random.default_rng(seed)
    distance = rng.uniform(4.0, 6.5, (count, 1))
    if skeleton.is_hand:
        poses, distance = generate_hands(count, rng) @ any_rotation(count, rng), distance / 9
    elif skeleton.is_body:
        upright = People("", positions_m=generate_bodies(count, rng)).positions_for(skeleton)
        camera = turn(X, rng.normal(100, 10, count)) @ turn(Z, rng.uniform(0, 360, count))  # 90 degrees is level
        poses = upright @ camera.swapaxes(1, 2)
    else:
        poses = np.zeros((count, skeleton.joints, 3))
        for joint, parent in skeleton.bones:
            poses[:, joint] = poses[:, parent] + rng.normal(0, 0.6 / skeleton.joints**0.5, (count, 3))
    poses += (distance * np.column_stack([rng.uniform(-0.16, 0.16, (count, 2)), np.ones(count)]))[:, None]
    return People(
        "synthetic poses",
        keypoints_px=project(poses, _IMAGE_SIZE, _FOCAL_PX),
        layout=skeleton.name,
        positions_m=poses,
        camera=Camera.of(_IMAGE_SIZE, _FOCAL_PX, count),
        side=np.full(count, "right"),
    )


def synthetic_inputs(frontend: Frontend, count: int, seed: int = 0) -> np.ndarray:
    """Network inputs as they come in use: half exact, and half through `lift` with noise and gaps."""
    rng = np.random.default_rng(seed)
    poses = synthetic_poses(frontend.skeleton, 2 * count, seed)
    exact, rough = poses[:count], poses[count:]
    assert rough.keypoints_px is not None
    noise = rng.normal(0, 1, rough.keypoints_px.shape) * rng.uniform(0, 4, (count, 1, 1))
    if frontend.normalisation.kind == "person":  # a whole-image model was never shown a gap
        noise[rng.random(noise.shape[:2]) < 0.03] = np.nan
    rough = replace(rough, keypoints_px=rough.keypoints_px + noise)
    lifted = make_examples(rough, frontend, as_lifted=True).inputs[: count // 2]
    return rng.permutation(np.concatenate([lifted, make_examples(exact, frontend).inputs])[:count])
