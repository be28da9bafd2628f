"""The picture that a file's points are in: its camera, and the points as its pixels with x to the right and y down."""

from dataclasses import replace

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.hints import FULL_SCALES
from graformer_deploy.formats.readers.labels import as_numbers
from graformer_deploy.formats.readers.rows import Rows
from graformer_deploy.formats.schema import FLAG, Schema
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.frontend import present_points

MIRROR = np.array([-1, 1, 1], np.float32)
_MAX_OFF_CENTRE = 0.15  # of the image's width or height
_UNKNOWN_SIZE = (4096, 4096)  # any will do to flip points about, since with no camera only their shape counts


def camera_of(rows: Rows, schema: Schema) -> Camera | None:
    """From the flags and the file, for the picture once it is turned upright."""
    own, size = own_camera(rows), schema.image_size if schema.sources.get("image_size") == FLAG else None
    if schema.camera is not None:
        if schema.focal_px is not None:
            raise InputError("--camera takes the place of --focal-px; give one or the other")
        if own is not None and size is None:
            _check_calibrated_size(schema.camera, np.reshape(own.image_size, (-1, 2))[0])
        own = schema.camera
    if own is None:
        if schema.focal_px is not None and size is None:
            raise InputError("a focal length needs the image size too; add --image-size WxH")
        own = Camera.of(size, schema.focal_px)
    elif schema.focal_px is not None:
        own = Camera(size or own.image_size, schema.focal_px, world_to_camera=own.world_to_camera)
    elif size is not None:
        _check_calibrated_size(own, np.array(size))
        own = replace(own, image_size=np.array(size))
    for _ in range((schema.rotate or 0) // 90):
        own = own and _turned(own)
    return own


def own_camera(rows: Rows) -> Camera | None:
    """What the file itself says."""
    width, height = (as_numbers(rows.labels[role]) if role in rows.labels else None for role in ("width", "height"))
    if rows.camera is not None or width is None or height is None:
        return rows.camera
    sizes = np.column_stack([width, height])
    known = (sizes > 0).all(axis=1)
    if not known.any():
        return None
    if (sizes[known] == sizes[known][0]).all():
        return Camera(sizes[known][0])
    return Camera(sizes if rows.somebody is None else np.where(rows.somebody[:, None], sizes, sizes[known][0]))


def in_pixels(points: np.ndarray, camera: Camera | None, schema: Schema) -> np.ndarray:
    """`camera` is `camera_of`'s. A sentinel becomes NaN first, since it would be none afterwards."""
    full_scale, quarters = FULL_SCALES.get(schema.coordinates or ""), (schema.rotate or 0) // 90
    if not (full_scale or quarters or schema.mirrored or schema.axes in ("yx", "y-up")):
        return points
    if full_scale and camera is None:
        raise InputError(f"its points are {schema.coordinates} of the image's width and height; add --image-size WxH")
    size = np.reshape(_UNKNOWN_SIZE if camera is None else camera.image_size, (-1, 1, 2)).astype(np.float32)
    size = size[..., ::-1] if quarters % 2 else size
    present = present_points(points, None)[..., None]
    points = np.where(present, points[..., ::-1] if schema.axes == "yx" else points, np.float32(np.nan))
    if full_scale:
        points *= size / np.float32(full_scale)
    for axis, is_flipped in enumerate([schema.mirrored, schema.axes == "y-up"]):
        if is_flipped:
            points[..., axis] = size[..., axis] - points[..., axis]
    for _ in range(quarters):
        points, size = np.stack([size[..., 1] - points[..., 1], points[..., 0]], axis=-1), size[..., ::-1]
    return points


def turn_matrix(degrees: int) -> np.ndarray:
    """From the camera's axes to those of its picture turned clockwise."""
    return np.linalg.matrix_power(np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]], np.float32), degrees // 90)


def _turned(camera: Camera) -> Camera:
    """The camera of the picture turned a quarter clockwise."""
    size, focal, centre, lens, placement = (
        camera.image_size, camera.focal_px, camera.centre_px, camera.distortion, camera.world_to_camera
    )  # fmt: skip
    return Camera(
        size[..., ::-1],
        None if focal is None else focal[..., ::-1],
        None if centre is None else np.stack(np.broadcast_arrays(size[..., 1] - centre[..., 1], centre[..., 0]), -1),
        None if lens is None else lens[..., [0, 1, 3, 2, 4, 5, 6, 7]] * [1, 1, 1, -1, 1, 1, 1, 1],  # p1 and p2 turn too
        None if placement is None else turn_matrix(90) @ placement,
    )


def _check_calibrated_size(camera: Camera, size: np.ndarray) -> None:
    """A calibration holds only for images of its own size. Where it states none, its centre must be near theirs."""
    if camera.centre_px is None or (camera.image_size == size).all():
        return
    states_no_size = np.allclose(camera.image_size, 2 * camera.centre_px)
    if not states_no_size or np.abs(camera.centre_px / size - 0.5).max() > _MAX_OFF_CENTRE:
        width, height = np.reshape(camera.image_size, (-1, 2))[0]
        raise InputError(
            f"the calibration is for images of {width:.0f}x{height:.0f}, not {size[0]:.0f}x{size[1]:.0f}; "
            "scale its matrix and its size to the images that the detector saw"
        )
