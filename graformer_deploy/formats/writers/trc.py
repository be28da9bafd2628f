"""One person's joints as the markers of a TRC file, for OpenSim: metres, y up."""

import logging
from pathlib import Path

import numpy as np

from graformer_deploy.formats.writers.one_track import even_track, separated_rows
from graformer_deploy.motion.angles import named_joints
from graformer_deploy.motion.motion import Motion
from graformer_deploy.motion.twist import twist_about
from graformer_deploy.pose.skeleton import Skeleton
from graformer_deploy.system.files import printable, write_whole

_log = logging.getLogger(__name__)
_MAX_HEADING_DEG = 75  # OpenSim's standard models stop the pelvis at 90


def write_trc(motion: Motion, path: str | Path, face_x: bool = True) -> None:
    """Write one person's motion. Frames with no pose, beyond a short gap, get no row: OpenSim stops at an empty one.

    With `face_x`, a body that ever faces far from +x is turned about the y axis, to face that way on average.
    """
    path, track = Path(path), even_track(motion)
    names, numbers = motion.skeleton.joint_names, np.flatnonzero(track.known) + 1
    joints_m, frames = track.joints_m[track.known], len(numbers)
    facts = {
        "DataRate": f"{track.fps:.9g}",
        "CameraRate": f"{track.fps:.9g}",
        "NumFrames": frames,
        "NumMarkers": len(names),
        "Units": "m",
        "OrigDataRate": f"{track.fps:.9g}",
        "OrigDataStartFrame": 1,
        "OrigNumFrames": len(track.time_s),
    }
    header = [
        ["PathFileType", "4", "(X/Y/Z)", "_".join(printable(path.name).split())],
        list(facts),
        list(map(str, facts.values())),
        ["Frame#", "Time", *(cell for name in names for cell in ("_".join(name.split()), "", ""))],
        ["", "", *(f"{axis}{marker}" for marker in range(1, len(names) + 1) for axis in "XYZ")],
        [],
    ]
    if face_x and (turn_deg := _turn_to_face_x_deg(joints_m, motion.skeleton)):
        joints_m = joints_m @ twist_about(np.array([0, 1, 0]), np.radians(turn_deg)).T
        _log.warning(f"{printable(path.name)} is turned {turn_deg} degrees about y, to face +x as OpenSim's models do.")
    markers = joints_m.reshape(frames, 3 * len(names))
    rows = separated_rows(np.column_stack([track.time_s[track.known], markers]), b"\t")
    lines = ["\t".join(cells).encode() for cells in header]
    lines += [b"%d\t%b" % numbered for numbered in zip(numbers.tolist(), rows, strict=True)]
    write_whole(path, b"\n".join([*lines, b""]))


def _turn_to_face_x_deg(joints_m: np.ndarray, skeleton: Skeleton) -> int:
    if not skeleton.extends_body:
        return 0
    at = named_joints(joints_m, skeleton)
    x, _, z = at["right_hip"] - at["left_hip"]  # along +z for someone who faces +x
    if (abs(np.arctan2(x, z)) < np.radians(_MAX_HEADING_DEG)).all():
        return 0
    return -round(np.degrees(np.arctan2(x.sum(), z.sum())))
