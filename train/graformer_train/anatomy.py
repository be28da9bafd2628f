"""Bones, axes and rotations of bodies (B, J, 3), for a skeleton that `has_body`."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from graformer_deploy.pose.skeleton import Skeleton

SIDES = (("left", 1), ("right", -1))
"""Each side, with its sign along a torso's first axis."""


def part_of(name: str) -> str:
    return name.removeprefix("left_").removeprefix("right_")


def among(skeleton: Skeleton, parts: tuple[str, ...], device: torch.device) -> Tensor:
    """Which joints (J,) are one of these parts, on either side."""
    return torch.tensor([part_of(name) in parts for name in skeleton.joint_names], device=device)


def beyond(skeleton: Skeleton, joint: int) -> list[int]:
    """The joints that hang from this one."""
    reached = [joint]
    for child, parent in skeleton.bones:
        if parent in reached:
            reached.append(child)
    return reached[1:]


def bones_of(poses: Tensor, skeleton: Skeleton) -> Tensor:
    """Each joint from its parent. The root's bone is zero."""
    parents = [0] + [parent for _, parent in sorted(skeleton.bones)]
    return poses - poses[:, parents]


def poses_of(bones: Tensor, skeleton: Skeleton) -> Tensor:
    """The poses that have these bones, with the root at the origin."""
    poses = torch.zeros_like(bones)
    for joint, parent in skeleton.bones:
        poses[:, joint] = poses[:, parent] + bones[:, joint]
    return poses


def torso_axes(poses: Tensor, skeleton: Skeleton, across: str = "shoulder") -> Tensor:
    """(B, 3, 3) whose rows point left, up and forward, from the line of the shoulders or the hips."""
    at = skeleton.joint_names.index
    up = unit(poses[:, at("thorax")] - poses[:, 0])
    side = poses[:, at(f"left_{across}")] - poses[:, at(f"right_{across}")]
    forward = unit(torch.linalg.cross(side, up))
    return torch.stack([torch.linalg.cross(up, forward), up, forward], dim=1)


def unit(vectors: Tensor) -> Tensor:
    return normalize(vectors, dim=-1)


def length(vectors: Tensor) -> Tensor:
    return vectors.norm(dim=-1, keepdim=True)


def dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(dim=-1, keepdim=True)


def rotated(vectors: Tensor, rotation: Tensor) -> Tensor:
    """By Rodrigues' formula. `rotation` is the axis times the angle, and broadcasts with the vectors."""
    axis, angle = unit(rotation).expand_as(vectors), length(rotation)
    along = axis * dot(axis, vectors)
    return along + (vectors - along) * angle.cos() + torch.linalg.cross(axis, vectors) * angle.sin()


def rotation_between(start: Tensor, end: Tensor) -> Tensor:
    """The shortest rotation from one direction to another, as the axis times the angle."""
    normal = torch.linalg.cross(start, end)
    return unit(normal) * torch.atan2(length(normal), dot(start, end))


def turn(bones: Tensor, joint: int, rotation: Tensor, skeleton: Skeleton) -> None:
    """Rotate the bone that ends at a joint, with all that hangs from it."""
    moved = [joint, *beyond(skeleton, joint)]
    bones[:, moved] = rotated(bones[:, moved], rotation[:, None])


def aim(bones: Tensor, joint: int, direction: Tensor, chosen: Tensor, skeleton: Skeleton) -> None:
    """Point the chosen (B, 1) people's bone along a direction."""
    turn(bones, joint, chosen * rotation_between(bones[:, joint], direction), skeleton)
