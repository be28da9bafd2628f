"""Human3.6M as VideoPose3D and SemGCN prepare it: `data_3d_h36m.npz` beside `data_2d_h36m_KIND.npz`."""

from pathlib import Path

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.arrays import read_arrays
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.people import People, join
from graformer_deploy.pose.synthetic.rotations import X, Z, turn

_SUBJECTS = {"train": ("S1", "S5", "S6", "S7", "S8"), "test": ("S9", "S11")}
_H36M17 = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]  # of the 32 stored joints
_IMAGE_SIZES = [(1000, 1002), (1000, 1000), (1000, 1000), (1000, 1002)]
_FOCALS_PX = [1144.4, 1148.6, 1149.0, 1145.1]
# Each camera's roll, tilt and pan in degrees, from the data set's calibration, which the prepared files do not hold.
# Poses are scored relative to their root, so the cameras' positions are not needed.
CAMERAS = {
    "S1": [(1.502, 100.709, -156.021), (0.132, 102.354, -21.82), (-2.683, 102.374, 155.646), (3.693, 106.008, 24.684)],
    "S5": [(1.225, 101.148, -154.507), (0.72, 102.289, -22.585), (-3.622, 102.267, 157.293), (4.985, 104.699, 23.515)],
    "S6": [(0.47, 101.284, -156.111), (1.087, 102.492, -22.854), (-4.018, 101.88, 155.914), (5.45, 104.55, 24.123)],
    "S7": [(0.861, 101.115, -154.748), (0.95, 102.583, -22.664), (-3.818, 101.936, 157.101), (5.373, 104.749, 23.454)],
    "S8": [(1.18, 101.085, -155.522), (0.735, 102.346, -21.238), (-3.668, 102.263, 156.546), (5.042, 104.738, 22.689)],
    "S9": [(2.409, 100.544, -154.264), (-0.429, 101.872, -21.403), (-2.269, 102.705, 157.569), (3.783, 105.36, 24.466)],
    "S11": [(2.259, 100.778, -154.614), (-0.083, 101.672, -22.846), (-2.41, 103.239, 154.557), (3.872, 105.18, 24.163)],
}


def world_to_cameras(subject: str) -> np.ndarray:
    roll, tilt, pan = np.transpose(CAMERAS[subject])
    return (turn(Z, roll) @ turn(X, tilt) @ turn(Z, pan)).astype(np.float32)


def read(directory: Path, split: str, detections: str) -> People:
    worlds = read_arrays(directory / "data_3d_h36m.npz")["positions_3d"].item()
    views = read_arrays(directory / f"data_2d_h36m_{detections}.npz")["positions_2d"].item()
    parts = []
    for subject in (subject for subject in _SUBJECTS[split] if subject in worlds):
        for action, world in worlds[subject].items():
            joints = np.asarray(world[:, _H36M17] if world.shape[1] == 32 else world, np.float32)
            count = len(joints)
            rotations = world_to_cameras(subject)
            for camera, pixels in enumerate(views[subject][action]):
                if pixels is None:  # one video of S11 is damaged
                    continue
                if len(pixels) < count:  # some videos run a little longer than the capture, and none is shorter
                    raise InputError(f"{subject} {action} has {count} 3D frames and only {len(pixels)} 2D ones")
                parts.append(
                    People(
                        "",
                        keypoints_px=np.asarray(pixels[:count, :, :2], np.float32),
                        layout="body16" if pixels.shape[1] == 16 else "h36m17",
                        positions_m=(joints - joints[:, :1]) @ rotations[camera].T,
                        camera=Camera.of(_IMAGE_SIZES[camera], _FOCALS_PX[camera], count),
                        groups=np.full(count, action.split()[0]),
                    )
                )
    return join(f"Human3.6M's {split} split ({', '.join(_SUBJECTS[split])})", parts)
