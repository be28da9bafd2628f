"""The joints of a skeleton's feet."""

from graformer_deploy.pose.skeleton import FOOT_JOINTS, Skeleton

SIDES = ("right", "left")
"""The order of the feet, wherever there is something for each."""


def ankles_of(skeleton: Skeleton) -> list[int]:
    """Both ankles, or none."""
    return [skeleton.joint_names.index(f"{side}_ankle") for side in SIDES if skeleton.extends_body]


def soles_of(skeleton: Skeleton) -> list[list[int]]:
    """Each foot's heel and toe, or none."""
    if not (skeleton.extends_body and set(FOOT_JOINTS) <= set(skeleton.joint_names)):
        return []
    return [[skeleton.joint_names.index(f"{side}_{part}") for part in ("heel", "toe")] for side in SIDES]


def joints_below(skeleton: Skeleton, joint: int) -> list[int]:
    """All that hang from a joint."""
    below = [joint]
    for child, parent in skeleton.bones:
        if parent in below:
            below.append(child)
    return below[1:]
