"""The ROS 2 node, with rclpy and Fast DDS, in a network namespace that has only the loopback."""

import os
import subprocess

import numpy as np
import pytest
from helpers import ROOT, unavailable

from graformer_deploy import Camera, Lifter, Pipeline

pytestmark = pytest.mark.ros
ROS_PYTHON = ROOT / ".venv/ros/bin/python"
ON_LOOPBACK_ALONE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def test_the_node_publishes_the_pipelines_people_and_drops_damaged_frames(compiled, tmp_path):
    if not ROS_PYTHON.exists():
        unavailable("needs rclpy; run `make test-ros`")
    bundle = compiled("body-cpu", "--target", "fused-cpu")
    clip = np.load(ROOT / "examples/balance.npz")
    person = np.dstack([clip["keypoints_px"], clip["scores"]])[:20]
    points = np.stack([person - [200, 0, 0], person + [200, 0, 0]], axis=1).astype(np.float32)
    times_s = 1000 + np.arange(len(points)) / 50
    lens = {"camera_matrix": clip["camera_matrix"], "distortion": [0.1, 0, 0, 0, 0], "image_size": clip["image_size"]}
    np.savez(tmp_path / "clip.npz", points=points, times_s=times_s, **lens)

    detector = [ROS_PYTHON, ROOT / "tests/examples/ros2_detector.py", ROOT / "examples/ros2_node.py", bundle]
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT), "ROS_HOME": str(tmp_path)}
    environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    command = [*ON_LOOPBACK_ALONE, *detector, "clip.npz", "published.npz"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "A frame is dropped" in done.stderr and "Traceback" not in done.stderr

    lifter = Lifter.load(bundle)
    pipeline = Pipeline(lifter, "mediapipe33", Camera.from_opencv(*lens.values()))
    frames = [pipeline.update(people, time_s) for people, time_s in zip(points, times_s, strict=True)]
    expected_m = np.array([frame.poses + frame.roots[:, None] for frame in frames])
    published = np.load(tmp_path / "published.npz")
    assert np.isfinite(expected_m).all()
    np.testing.assert_allclose(np.stack([published[axis] for axis in "xyz"], axis=-1), expected_m, atol=1e-5)
    np.testing.assert_array_equal(published["seen"], [frame.seen for frame in frames])
    assert (published["track"] == [[0], [1]]).all()
    np.testing.assert_allclose(published["last_lines"], expected_m[-1][:, np.ravel(lifter.bones)], atol=1e-5)
