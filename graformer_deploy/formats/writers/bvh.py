"""One person as a BVH animation, for Blender or Unity: centimetres, y up."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.formats.writers.one_track import even_track, separated_rows
from graformer_deploy.motion.euler import euler_zxy_deg
from graformer_deploy.motion.motion import Motion
from graformer_deploy.motion.rig import Node, build_rig
from graformer_deploy.pose.skeleton import FOOT_JOINTS, H36M17, Skeleton
from graformer_deploy.system.files import write_whole

_CM = 100

# The names that retargeting tools know from MotionBuilder and the CMU library. A `*` stands for the side.
_BODY_NAMES = {
    **{"pelvis": "Hips", "spine": "Spine", "thorax": "Spine1", "neck_nose": "Neck1", "head": "Head"},
    **{"hip": "*UpLeg", "knee": "*Leg", "ankle": "*Foot", "shoulder": "*Arm", "elbow": "*ForeArm", "wrist": "*Hand"},
    "toe": "*ToeBase",
}
_BODY_HELPERS = {"hip": "*HipJoint", "spine": "LowerBack", "neck_nose": "Neck", "head": "Neck", "shoulder": "*Shoulder"}


def write_bvh(motion: Motion, path: str | Path, clock_s: ArrayLike = ()) -> None:
    """Write one person's motion. BVH's bones are constant, so only `smoothed` motion keeps its joints' places.

    Args:
        motion: One track.
        path: The file.
        clock_s: The times of the whole recording, so that several people's files play together. Before a person
            comes and after they go, their nearest pose is held.
    """
    track = even_track(motion, clock_s)
    nodes = build_rig(track.joints_m, track.fps, motion.skeleton)
    channels = [_CM * track.joints_m[:, 0]]
    for node in nodes:
        local = node.rotation if node.parent is None else nodes[node.parent].rotation.swapaxes(1, 2) @ node.rotation
        channels.append(euler_zxy_deg(local))
    head = ["HIERARCHY", *_hierarchy(nodes, 0, motion.skeleton)]
    head += ["MOTION", f"Frames: {len(track.time_s)}", f"Frame Time: {1 / track.fps:.9f}"]
    rows = separated_rows(np.hstack(channels).round(3), b" ")
    write_whole(Path(path), b"\n".join([*(line.encode() for line in head), *rows, b""]))


def _hierarchy(nodes: list[Node], place: int, skeleton: Skeleton) -> list[str]:
    """The lines of this node and of all below it. `build_rig` lists the nodes in the same order."""
    node, name = nodes[place], _name(nodes[place], skeleton)
    is_root = node.parent is None
    channels = "6 Xposition Yposition Zposition" if is_root else "3"
    inside = [_offset(node.offset_m), f"CHANNELS {channels} Zrotation Xrotation Yrotation"]
    children = [child for child, other in enumerate(nodes) if other.parent == place]
    for child in children:
        inside += _hierarchy(nodes, child, skeleton)
    if not children:
        # A stub, so that tools have a bone to draw. It shows nothing that was measured.
        stub_m = (
            np.array([0, 0, np.linalg.norm(node.offset_m)]) if name.endswith(("Foot", "ToeBase")) else node.offset_m
        )
        inside += ["End Site", "{", f"\t{_offset(stub_m / 3)}", "}"]
    return [f"{'ROOT' if is_root else 'JOINT'} {name}", "{", *(f"\t{line}" for line in inside), "}"]


def _offset(metres: np.ndarray) -> str:
    return "OFFSET " + " ".join(f"{value:.4f}" for value in _CM * metres + 0.0)


def _name(node: Node, skeleton: Skeleton) -> str:
    name = skeleton.joint_names[node.joint]
    side = next((side for side in ("left", "right") if name.startswith(side)), "")
    usual = (_BODY_HELPERS if node.helper else _BODY_NAMES).get(name.removeprefix(f"{side}_"))
    if skeleton.extends_body and name in (*H36M17.joint_names, *FOOT_JOINTS) and usual:
        return usual.replace("*", side.title())
    return "_".join(name.split()) + ("_base" if node.helper else "")
