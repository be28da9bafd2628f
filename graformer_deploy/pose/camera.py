"""The camera that saw the people."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import InputError
from graformer_deploy.pose.arguments import numbers
from graformer_deploy.pose.calibration import read_calibration
from graformer_deploy.pose.lens import Lens, distort

MAX_VIEW_DEG = 150.0
"""No lens that OpenCV's standard model describes is wider than this."""

# The shape of each field when it is given once. With a row for each person it has one more axis, in front.
_SHAPES = {"image_size": (2,), "focal_px": (2,), "centre_px": (2,), "distortion": (8,), "world_to_camera": (3, 4)}


@dataclass(frozen=True, init=False, eq=False)
class Camera:
    """A pinhole camera with OpenCV's lens distortion. Each argument is given once, or with a row for each person.

    Args:
        image_size: The width and height in pixels.
        focal_px: The focal length in pixels, as one number or (fx, fy). None if it is unknown.
        centre_px: The principal point. The default is the image's centre.
        distortion: OpenCV's k1, k2, p1, p2, and optionally k3, or k3 to k6.
        world_to_camera: The (3, 4) matrix [R | t] from a world with z up, in metres, to the camera's axes.
    """

    image_size: np.ndarray
    focal_px: np.ndarray | None
    centre_px: np.ndarray | None
    distortion: np.ndarray | None
    world_to_camera: np.ndarray | None

    def __init__(
        self,
        image_size: ArrayLike,
        focal_px: ArrayLike | None = None,
        centre_px: ArrayLike | None = None,
        distortion: ArrayLike | None = None,
        world_to_camera: ArrayLike | None = None,
    ) -> None:
        if focal_px is not None and numbers(focal_px, "focal_px").ndim == 0:
            focal_px = np.full(2, focal_px)
        self._set(
            image_size=_field(image_size, "image_size"),
            focal_px=None if focal_px is None else _field(focal_px, "focal_px"),
            centre_px=None if centre_px is None else _field(centre_px, "centre_px"),
            distortion=None if distortion is None else _field(_eight_coefficients(distortion), "distortion"),
            world_to_camera=None if world_to_camera is None else _field(_rigid(world_to_camera), "world_to_camera"),
        )
        if len(counts := {len(rows) for rows in self._per_person().values()}) > 1:
            raise InputError(f"the camera's values have different numbers of rows: {sorted(counts)}")
        self._check_possible()

    @classmethod
    def from_opencv(
        cls,
        matrix: ArrayLike,
        distortion: ArrayLike | None = None,
        image_size: ArrayLike | None = None,
        world_to_camera: ArrayLike | None = None,
    ) -> "Camera":
        """A camera from what `cv2.calibrateCamera` returns.

        Args:
            matrix: The (3, 3) camera matrix, or one for each person.
            distortion: Its distortion coefficients.
            image_size: The width and height in pixels. The default is twice the principal point.
            world_to_camera: As for `Camera`.
        """
        matrix = numbers(matrix, "the camera matrix")
        if matrix.ndim not in (2, 3) or matrix.shape[-2:] != (3, 3):
            raise InputError(f"the camera matrix has shape {matrix.shape}; expected (3, 3)")
        focal_px, centre_px = matrix[..., [0, 1], [0, 1]], matrix[..., :2, 2]
        if not np.allclose(matrix[..., 2, :], [0, 0, 1], rtol=0, atol=1e-6):
            raise InputError("the camera matrix must end with the row 0, 0, 1; if it is MATLAB's, transpose it")
        skew = np.abs(matrix[..., [0, 1], [1, 0]])
        if not (np.nan_to_num(skew, nan=np.inf) <= 0.005 * np.nan_to_num(np.abs(focal_px))).all():
            raise InputError(f"the camera matrix has a skew of {skew.max():g}; expected fx, 0, cx and 0, fy, cy")
        size = 2 * centre_px if image_size is None else image_size
        return cls(size, focal_px, centre_px, distortion, world_to_camera)

    @classmethod
    def load(cls, path: str | Path, name: str | None = None) -> "Camera":
        """Read a calibration from OpenCV, ROS, Kalibr, Pose2Sim, Anipose, RealSense or Open3D, or an npz.

        `name` picks one of several cameras, by its section or its own name.
        """
        try:
            return cls.from_opencv(*read_calibration(Path(path), name))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def of(cls, image_size: ArrayLike | None, focal_px: ArrayLike | None, count: int | None = None) -> "Camera | None":
        """From a size and one focal length, each given once or for each person. None if neither is given.

        With `count`, the camera has that many rows.
        """
        if image_size is None:
            if focal_px is not None:
                raise InputError("a focal length needs the image size too, to place the camera's axis")
            return None
        if focal_px is not None:
            focal_px = numbers(focal_px, "focal_px")
            if focal_px.ndim > 1:
                raise InputError(f"focal_px has shape {focal_px.shape}; expected one number, or one for each person")
            focal_px = np.stack([focal_px, focal_px], axis=-1)
        camera = cls(image_size, focal_px)
        return camera if count is None else camera.for_people(count)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], count: int) -> "Camera | None":
        """The camera of `count` people in a plain npz file, or None if it holds none. `arrays` is the reverse."""
        size, distortion, placement = (arrays.get(key) for key in ("image_size", "distortion", "world_to_camera"))
        if "camera_matrix" in arrays:
            return cls.from_opencv(arrays["camera_matrix"], distortion, size, placement).for_people(count)
        camera = cls.of(size, arrays.get("focal_px"), count)
        if camera is not None:
            return cls(camera.image_size, camera.focal_px, None, distortion, placement).for_people(count)
        if distortion is not None or placement is not None:
            raise InputError("distortion and world_to_camera need a camera_matrix, or an image_size, beside them")
        return None

    @classmethod
    def join(cls, cameras: Sequence["Camera"], counts: Sequence[int] | None = None) -> "Camera":
        """The rows of several cameras, one after another. `counts` says how many people each one saw.

        A calibration or a place in the world is kept only if every camera has one.
        """
        if counts is None:
            counts = [1 if camera.rows is None else camera.rows for camera in cameras]
        cameras = [camera.for_people(count) for camera, count in zip(cameras, counts, strict=True)]
        joined = {}
        for name in ("image_size", "focal_px", "world_to_camera"):
            if all(getattr(camera, name) is not None for camera in cameras):
                joined[name] = np.concatenate([getattr(camera, name) for camera in cameras])
        if "focal_px" in joined and any(camera.centre_px is not None for camera in cameras):
            joined["centre_px"] = np.concatenate([camera.principal_point for camera in cameras])
        if "focal_px" in joined and any(camera.distortion is not None for camera in cameras):
            joined["distortion"] = np.concatenate([camera.lens_numbers()[:, 4:] for camera in cameras])
        return cls(**joined)

    @property
    def principal_point(self) -> np.ndarray:
        """`centre_px`, or the image's centre where that is not given."""
        return self.image_size / 2 if self.centre_px is None else self.centre_px

    @cached_property
    def rows(self) -> int | None:
        """How many people this has a row for, or None if it is one camera for everybody."""
        return next((len(values) for values in self._per_person().values()), None)

    def check_rows(self, count: int) -> None:
        if self.rows not in (None, 1, count):
            raise InputError(f"the camera has a row for each of {self.rows} people, but there are {count}")

    def for_people(self, count: int) -> "Camera":
        """The same, with `count` rows in every field."""
        self.check_rows(count)
        given = self._given()
        return self._with({name: np.broadcast_to(given[name], (count, *_SHAPES[name])) for name in given})

    def __getitem__(self, rows: slice | np.ndarray) -> "Camera":
        return self._with({name: values[rows] for name, values in self._per_person().items()})

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Camera):
            return NotImplemented
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in _SHAPES)

    def lens_numbers(self, fov_deg: float = 60.0) -> np.ndarray:
        """The fields of `Lens`, as (12,) or (rows, 12). An unknown focal length is that of a `fov_deg` view."""
        assumed_px = self.image_size.max(axis=-1, keepdims=True) / (2 * math.tan(math.radians(fov_deg) / 2))
        lens = np.zeros(12 if self.rows is None else (self.rows, 12))
        lens[..., :2] = assumed_px if self.focal_px is None else self.focal_px
        lens[..., 2:4] = self.principal_point
        if self.distortion is not None:
            lens[..., 4:] = self.distortion
        return lens

    def lens_rows(self, fov_deg: float) -> np.ndarray:
        """`lens_numbers` as float32 (1, 12) or (rows, 12). It is kept, since a live loop asks on every frame."""
        if fov_deg not in self._lens_rows:
            self._lens_rows[fov_deg] = np.atleast_2d(self.lens_numbers(fov_deg)).astype(np.float32)
        return self._lens_rows[fov_deg]

    def vector(self) -> np.ndarray:
        """The lift graph's `camera`: fx, fy, cx, cy, k1, k2, p1, p2, k3, as float32 (9,) or (rows, 9)."""
        lens = self.lens_numbers()
        if lens[..., 9:].any():
            raise InputError("nine numbers cannot hold a rational lens (k4 to k6); undistort the points first")
        return lens[..., :9].astype(np.float32)

    def project(self, points_m: ArrayLike) -> np.ndarray:
        """The pixels (N, K, 2) at which points (N, K, 3) in the camera's axes are seen."""
        points, lens = numbers(points_m, "points_m"), Lens.of_rows(self.lens_numbers())
        x, y = distort(points[..., 0] / points[..., 2], points[..., 1] / points[..., 2], lens)
        return np.stack([x * lens.fx + lens.cx, y * lens.fy + lens.cy], axis=-1)

    def arrays(self) -> dict[str, np.ndarray]:
        """The camera under the keys of a plain npz file."""
        arrays = self._given()
        arrays.pop("centre_px", None)
        if self.focal_px is None:
            return arrays
        arrays["focal_px"] = self.focal_px.mean(axis=-1)
        if self.centre_px is not None or (self.focal_px[..., 0] != self.focal_px[..., 1]).any():
            lens = self.lens_numbers()
            matrix = np.zeros((*lens.shape[:-1], 3, 3))
            matrix[..., [0, 1, 0, 1], [0, 1, 2, 2]] = lens[..., :4]
            matrix[..., 2, 2] = 1
            arrays["camera_matrix"] = matrix
        return arrays

    @cached_property
    def _lens_rows(self) -> dict[float, np.ndarray]:
        return {}

    def _given(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in _SHAPES if getattr(self, name) is not None}

    def _per_person(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in self._given().items() if values.ndim > len(_SHAPES[name])}

    def _set(self, **fields: np.ndarray | None) -> None:
        for name, values in fields.items():
            object.__setattr__(self, name, values)

    def _with(self, changes: dict[str, np.ndarray]) -> "Camera":
        """A copy with other rows of the same values, which need no new check."""
        camera = object.__new__(Camera)
        camera._set(**{name: changes.get(name, getattr(self, name)) for name in _SHAPES})
        return camera

    def _check_possible(self) -> None:
        for name in ("image_size", "focal_px"):
            if (values := getattr(self, name)) is not None and (values <= 0).any():
                raise InputError(f"{name} must be positive, got {values.min():g}")
        if self.focal_px is None:
            if self.centre_px is not None or self.distortion is not None:
                raise InputError("a principal point or a distortion needs the focal length too")
            return
        if self.rows == 0:
            return
        half_view = self.image_size / 2 / self.focal_px  # on the plane z = 1
        if (view_deg := 2 * math.degrees(math.atan(half_view.max()))) > MAX_VIEW_DEG:
            raise InputError(
                f"no camera has a focal length of {self.focal_px.min():g} px at this image size: it would see "
                f"{view_deg:.0f} degrees. If that is millimetres, multiply by the image's width over the sensor's"
            )
        if (stretch := (self.focal_px.max(axis=-1) / self.focal_px.min(axis=-1)).max()) > 4:
            raise InputError(f"one focal length is {stretch:.3g} times the other; expected fx and fy to be alike")
        if (np.abs(self.principal_point / self.image_size - 0.5) > 1.5).any():
            raise InputError("the principal point is far outside the image; expected it in the same pixels as the size")
        if self.centre_px is not None and (np.abs(self.centre_px).max(axis=-1) <= 1).any():
            raise InputError("the principal point is at the image's corner; expected pixels, near the image's centre")
        if self.distortion is not None:
            self._check_unfolded(half_view)

    def _check_unfolded(self, half_view: np.ndarray) -> None:
        """Real calibrations often turn back on themselves near the image's corners, but never near its middle."""
        lens = Lens.of_rows(self.lens_numbers())
        reach = np.reshape(half_view.min(axis=-1), (-1, 1)) * np.linspace(0, 0.5, 6)
        with np.errstate(all="ignore"):
            seen_at, _ = distort(reach, 0.0, lens)
            growth = np.diff(seen_at) / np.diff(reach)
        if not ((growth > 0) & (growth < 10)).all():
            raise InputError("no lens has this distortion, which tears the image apart; expected k1, k2, p1, p2, k3")


def _field(values: ArrayLike, name: str) -> np.ndarray:
    """A read-only copy, so that a camera stays as it was checked."""
    array, shape = numbers(values, name).copy(), _SHAPES[name]
    if shape not in (array.shape, array.shape[1:]):
        raise InputError(f"{name} has shape {array.shape}; expected {shape}, or a row of that for each person")
    if not (np.abs(array) < 1e9).all():
        raise InputError(f"{name} must be finite and below 1e9, got {np.abs(array).max():g}")
    array.flags.writeable = False
    return array


def _eight_coefficients(distortion: ArrayLike) -> np.ndarray:
    """k1, k2, p1, p2, k3, k4, k5, k6, from any of the lengths and shapes that OpenCV gives."""
    given = np.atleast_1d(numbers(distortion, "distortion"))
    if given.ndim == 2 and 1 in given.shape:
        given = given.ravel()
    if given.shape[-1] not in (0, 4, 5, 8, 12, 14):
        raise InputError(f"distortion has {given.shape[-1]} coefficients; expected OpenCV's 4, 5 or 8")
    if given[..., 8:].any():
        raise InputError("the thin prism and tilted sensor models are not supported; undistort the points first")
    coefficients = np.zeros((*given.shape[:-1], 8))
    coefficients[..., : given.shape[-1]] = given[..., :8]
    return coefficients


def _rigid(world_to_camera: ArrayLike) -> np.ndarray:
    """[R | t], from that or from the (4, 4) matrix that holds it."""
    matrix = numbers(world_to_camera, "world_to_camera")
    if matrix.shape[-2:] not in ((3, 4), (4, 4)):
        raise InputError(f"world_to_camera has shape {matrix.shape}; expected (3, 4)")
    rotation = matrix[..., :3, :3]
    if (
        not np.allclose(rotation @ rotation.swapaxes(-1, -2), np.eye(3), atol=0.01)
        or (np.linalg.det(rotation) < 0).any()
    ):
        raise InputError("the first three columns of world_to_camera must be a rotation")
    return matrix[..., :3, :]
