"""Draw the README's picture from a generated walk.

python docs/make_walk.py docs/walk.gif
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from graformer_deploy.pose.skeleton import BODY16
from graformer_deploy.pose.synthetic.rotations import X, Z, turn
from graformer_deploy.pose.synthetic.scenes import project

FRAMES = 60


def walk() -> np.ndarray:
    """Four strides while turning once: z up, the left hip along x."""
    phase, bones = np.linspace(0, 8 * np.pi, FRAMES, endpoint=False), {}
    bones |= {"spine": [0, 0.01, 0.26], "thorax": [0, -0.02, 0.26], "head": [0, -0.03, 0.19]}
    for side, sign in (("left", 1), ("right", -1)):
        swing, bend = sign * np.sin(phase), np.maximum(sign * np.cos(phase + 0.5), 0)
        bones |= {f"{side}_hip": [0.1 * sign, 0, 0], f"{side}_shoulder": [0.18 * sign, 0, -0.03]}
        bones[f"{side}_knee"] = turn(X, -24 * swing - 10) @ [0, 0, -0.43]
        bones[f"{side}_ankle"] = turn(X, -24 * swing + 50 * bend) @ [0, 0, -0.43]
        bones[f"{side}_elbow"] = turn(X, 25 * swing + 5) @ [0.04 * sign, 0, -0.29]
        bones[f"{side}_wrist"] = turn(X, 35 * swing - 35) @ [0, 0, -0.22]
    poses = np.zeros((FRAMES, BODY16.joints, 3))
    for joint, parent in BODY16.bones:
        poses[:, joint] = poses[:, parent] + bones[BODY16.joint_names[joint]]
    return poses @ (turn(X, np.full(FRAMES, 98)) @ turn(Z, np.degrees(phase) / 4)).swapaxes(1, 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        np.save(path := Path(directory, "walk.npy"), project(walk() + [0, 0, 5], (1000, 1000), 1145))
        options = ["--image-size", "1000x1000", "--fps", "12", "--plot", sys.argv[1], "--out", f"{directory}/out.npz"]
        subprocess.run([sys.executable, "-m", "graformer_deploy", "lift", path, *options], check=True)
