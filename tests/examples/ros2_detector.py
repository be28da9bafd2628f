"""For test_ros2.py, in ROS's environment: start the example node, play it a clip, and save what it publishes.

python ros2_detector.py NODE BUNDLE CLIP.npz OUT.npz
"""

import signal
import socket
import subprocess
import sys
import time

import numpy as np
import rclpy
from sensor_msgs.msg import CameraInfo, PointCloud2, PointField
from visualization_msgs.msg import Marker, MarkerArray

DTYPES = {PointField.FLOAT32: "<f4", PointField.INT32: "<i4", PointField.UINT8: "u1"}


def keypoint_cloud(people, time_s):
    """With the score first and padding after it, so that the node must go by the fields' offsets."""
    points = np.zeros((*people.shape[:2], 4), "<f4")
    points[..., 0], points[..., 2:] = people[..., 2], people[..., :2]
    offsets = {"score": 0, "x": 8, "y": 12}
    fields = [PointField(name=name, offset=at, datatype=PointField.FLOAT32, count=1) for name, at in offsets.items()]
    height, width, _ = points.shape
    cloud = PointCloud2(height=height, width=width, fields=fields, point_step=16, row_step=16 * width)
    cloud.data = points.tobytes()
    cloud.header.frame_id = "camera_optical"
    cloud.header.stamp.sec, cloud.header.stamp.nanosec = divmod(round(time_s * 1e9), 10**9)
    return cloud


def read_field(cloud, name):
    (field,) = (field for field in cloud.fields if field.name == name)
    strides = cloud.row_step, cloud.point_step
    return np.ndarray((cloud.height, cloud.width), DTYPES[field.datatype], cloud.data, field.offset, strides)


def play(clip):
    node, clouds, skeletons = rclpy.create_node("detector"), [], []
    keypoints = node.create_publisher(PointCloud2, "keypoints", 10)
    camera = node.create_publisher(CameraInfo, "camera_info", 10)
    node.create_subscription(PointCloud2, "poses", clouds.append, 10)
    node.create_subscription(MarkerArray, "skeletons", skeletons.append, 10)
    width, height = clip["image_size"].tolist()
    info = CameraInfo(width=width, height=height, distortion_model="plumb_bob", d=clip["distortion"].tolist())
    info.k = clip["camera_matrix"].ravel()

    def wait_until(condition, meanwhile=lambda: None):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "the node does not answer"
            meanwhile()
            rclpy.spin_once(node, timeout_sec=0.1)

    def send(cloud):
        info.header = cloud.header
        camera.publish(info)
        keypoints.publish(cloud)

    # Discovery is over when an empty frame is answered on both topics.
    wait_until(lambda: clouds and skeletons, lambda: send(keypoint_cloud(clip["points"][0, :0], 0)))
    for people, time_s in zip(clip["points"], clip["times_s"], strict=True):
        cut_short, cloud = keypoint_cloud(people, time_s), keypoint_cloud(people, time_s)
        cut_short.data = cut_short.data[:-8]
        keypoints.publish(cut_short)
        send(cloud)
        wait_until(lambda cloud=cloud: clouds[-1].header == skeletons[-1].markers[0].header == cloud.header)

    answers = [cloud for cloud in clouds if cloud.height]
    results = {name: [read_field(cloud, name) for cloud in answers] for name in ("x", "y", "z", "track", "seen")}
    lines = [marker.points for marker in skeletons[-1].markers if marker.type == Marker.LINE_LIST]
    return results | {"last_lines": [[(end.x, end.y, end.z) for end in ends] for ends in lines]}


def main(example, bundle, clip, out):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "DDS must have no network but the loopback"
    lifting = subprocess.Popen(
        [sys.executable, example, "--ros-args", "-p", f"model:={bundle}", "-p", "layout:=mediapipe33"]
    )
    try:
        rclpy.init(args=[])
        np.savez(out, **play(np.load(clip)))
        lifting.send_signal(signal.SIGINT)
        assert lifting.wait(30) == 0
    finally:
        lifting.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
