"""A ROS 2 node that lifts a detector's 2D keypoints to tracked 3D poses. docs/ros2.md describes its topics.

python examples/ros2_node.py --ros-args -p model:=graformer-bundle -p layout:=coco17
"""

from contextlib import suppress

import numpy as np
import rclpy
from geometry_msgs.msg import Point
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, PointCloud2, PointField
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from graformer_deploy import Camera, GraformerError, InputError, Lifter, Pipeline
from graformer_deploy.pipeline import Tracked

JOINT = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("track", "<i4"), ("seen", "u1")], align=True)
FIELD_TYPES = {"float32": PointField.FLOAT32, "int32": PointField.INT32, "uint8": PointField.UINT8}
BONE_COLOUR, BONE_WIDTH_M = ColorRGBA(r=0.1, g=0.7, b=1.0, a=1.0), 0.02
WARNING_INTERVAL_S = 5.0


class LiftNode(Node):
    def __init__(self) -> None:
        super().__init__("graformer")
        self._lifter = Lifter.load(self.declare_parameter("model", "graformer-bundle").value)
        self._layout = self.declare_parameter("layout", "coco17").value
        self._side = self.declare_parameter("side", "").value or None
        self._rectified = self.declare_parameter("rectified", False).value
        self._new_pipeline(camera=None)  # so that a wrong parameter stops the node now
        self._pipeline: Pipeline | None = None
        self._calibration: CameraInfo | None = None

        self._poses = self.create_publisher(PointCloud2, "poses", 10)
        self._skeletons = self.create_publisher(MarkerArray, "skeletons", 10)
        self.create_subscription(CameraInfo, "camera_info", self._on_camera_info, qos_profile_sensor_data)
        self.create_subscription(PointCloud2, "keypoints", self._on_keypoints, qos_profile_sensor_data)
        self.get_logger().info(f"Running {self._lifter.description}")

    def _new_pipeline(self, camera: Camera | None) -> Pipeline:
        return Pipeline(self._lifter, self._layout, camera, side=self._side)

    def _on_camera_info(self, info: CameraInfo) -> None:
        info.header = Header()  # drivers repeat the calibration with every image, and only a new one ends the tracks
        if info == self._calibration:
            return
        self._calibration, self._pipeline = info, None
        try:
            self._pipeline = self._new_pipeline(camera_of(info, self._rectified))
        except InputError as error:
            self.get_logger().error(f"camera_info is refused: {error}")

    def _on_keypoints(self, cloud: PointCloud2) -> None:
        try:
            if self._pipeline is None:
                raise InputError("there is no usable camera_info yet")
            time_s = cloud.header.stamp.sec + cloud.header.stamp.nanosec / 1e9
            people = self._pipeline.update(keypoints_of(cloud), time_s)
        except GraformerError as error:
            self.get_logger().warning(f"A frame is dropped: {error}", throttle_duration_sec=WARNING_INTERVAL_S)
            return
        joints_m = people.poses + people.roots[:, None]
        self._poses.publish(cloud_of(cloud.header, people, joints_m))
        if self._skeletons.get_subscription_count():
            self._skeletons.publish(markers_of(cloud.header, people.tracks, joints_m, self._lifter.bones))


def camera_of(info: CameraInfo, rectified: bool) -> Camera:
    image_size = info.width, info.height
    if not info.k.any():
        raise InputError("the camera is not calibrated, so nobody can be placed")
    if max(info.binning_x, info.binning_y) > 1 or (info.roi.width, info.roi.height) not in ((0, 0), image_size):
        raise InputError("it has binning or a region of interest; expected the whole image")
    if rectified:
        return Camera.from_opencv(info.p.reshape(3, 4)[:, :3], None, image_size)
    if info.distortion_model not in ("", "plumb_bob", "rational_polynomial"):
        raise InputError(f"its lens is {info.distortion_model}; detect in the rectified image, and set rectified:=true")
    return Camera.from_opencv(info.k.reshape(3, 3), info.d, image_size)


def keypoints_of(cloud: PointCloud2) -> np.ndarray:
    """(people, points, 3) as x, y and score, from a cloud with a row for each person."""
    if not cloud.height * cloud.width:
        return np.empty(0)
    offsets = {field.name: field.offset for field in cloud.fields if field.datatype == PointField.FLOAT32}
    if missing := [name for name in ("x", "y", "score") if name not in offsets]:
        raise InputError(f"the cloud has no FLOAT32 field {missing[0]}")
    shape, strides = (cloud.height, cloud.width), (cloud.row_step, cloud.point_step)
    dtype = ">f4" if cloud.is_bigendian else "<f4"
    try:
        columns = [np.ndarray(shape, dtype, cloud.data, offsets[name], strides) for name in ("x", "y", "score")]
    except (TypeError, ValueError):
        raise InputError(f"the cloud's {len(cloud.data)} bytes are too few for {shape} points") from None
    return np.stack(columns, axis=-1)


def cloud_of(header: Header, people: Tracked, joints_m: np.ndarray) -> PointCloud2:
    joints = np.zeros(joints_m.shape[:2], JOINT)
    joints["x"], joints["y"], joints["z"] = np.moveaxis(joints_m, -1, 0)
    joints["track"], joints["seen"] = people.tracks[:, None], people.seen
    fields = [
        PointField(name=name, offset=offset, datatype=FIELD_TYPES[dtype.name], count=1)
        for name, (dtype, offset) in JOINT.fields.items()
    ]
    return PointCloud2(
        header=header,
        height=joints.shape[0],
        width=joints.shape[1],
        fields=fields,
        point_step=JOINT.itemsize,
        row_step=JOINT.itemsize * joints.shape[1],
        data=joints.tobytes(),
        is_dense=bool(np.isfinite(joints_m).all()),
    )


def markers_of(header: Header, tracks: np.ndarray, joints_m: np.ndarray, bones: tuple) -> MarkerArray:
    """A list of lines for each person, in place of the last frame's."""
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    for track, joints in zip(tracks.tolist(), joints_m, strict=True):
        if np.isfinite(joints).all():
            ends = [Point(x=x, y=y, z=z) for x, y, z in joints[np.ravel(bones)].tolist()]
            marker = Marker(header=header, ns="people", id=track, type=Marker.LINE_LIST, points=ends, color=BONE_COLOUR)
            marker.scale.x = BONE_WIDTH_M
            markers.append(marker)
    return MarkerArray(markers=markers)


if __name__ == "__main__":
    rclpy.init()
    try:
        with suppress(KeyboardInterrupt, ExternalShutdownException):
            rclpy.spin(LiftNode())
    except GraformerError as error:
        raise SystemExit(f"error: {error}") from None
    finally:
        rclpy.try_shutdown()
