"""The numbers in a camera's calibration file. It is here, and not among the formats, because `Camera.load` needs it."""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graformer_deploy.errors import InputError, first_line, require

MAX_BYTES = 1 << 20
_MAX_NUMBERS = 16  # in any one value: a 4 x 4 matrix
_EXPECTED = "expected OpenCV's YAML or JSON, ROS's camera_info, or an npz"

# Keys are compared in lower case, and without punctuation.
_MATRIX = ("cameramatrix", "intrinsicmatrix", "intrinsics", "mtx", "k", "matrix")
_DISTORTION = re.compile(r"d|dist|distortions?|dist(ortion)?(coef|param)[a-z]*")
_SIZE = ("imagesize", "resolution", "size")
_STANDARD_MODELS = ("plumbbob", "rationalpolynomial", "radtan", "opencv", "brownconrady", "pinhole", "none", "")


class Calibration(NamedTuple):
    matrix: np.ndarray
    distortion: np.ndarray | None
    image_size: np.ndarray | None
    world_to_camera: np.ndarray | None


def read_calibration(path: Path) -> Calibration:
    fields = {_plain(key): value for key, value in _read_fields(path).items()}
    key = next((key for key in _MATRIX if key in fields), None)
    if key is None:
        raise InputError(f"it holds no camera_matrix; {_EXPECTED}")
    matrix = _numbers(fields[key], "the camera matrix", sizes=(9,)).reshape(3, 3)
    return Calibration(matrix, _distortion(fields), _image_size(fields), _world_to_camera(fields))


def _read_fields(path: Path) -> dict:
    """The named values of a YAML, JSON or npz file, as it holds them."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"it is over {MAX_BYTES >> 20} MB, too large for a calibration file")
    fields = _parse_npz(content) if content.startswith(b"PK") else _parse_text(content)
    if not isinstance(fields, dict):
        raise InputError(f"it holds no named values; {_EXPECTED}")
    return fields


def _parse_npz(content: bytes) -> dict:
    """The small arrays. The others are a calibration's views and corners."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            small = [member for member in archive.infolist() if member.file_size < 512]
            return {Path(member.filename).stem: np.load(archive.open(member)).tolist() for member in small}
    except Exception as error:  # zipfile, zlib and NumPy each have their own
        raise InputError(f"it is not a readable npz: {first_line(error)}") from None


def _parse_text(content: bytes) -> Any:
    text = content.decode("utf-8-sig", errors="replace").strip()
    if text.startswith("<"):
        raise InputError("it is XML; have OpenCV save it under a name that ends in .yaml or .json")
    yaml = require("yaml", "pip install pyyaml")
    try:
        if text.startswith("{"):
            return json.loads(re.sub(r"(?m)^[ \t]*//.*", "", text))  # OpenCV writes comments in it
        # OpenCV's first line is not valid YAML. The base loader ignores its tags, and builds only text and containers.
        documents = yaml.load_all(re.sub(r"^%YAML.*", "", text), yaml.BaseLoader)
        return next(documents, None)  # an echoed ROS topic repeats itself
    except yaml.MarkedYAMLError as error:
        cause = f"line {error.problem_mark.line + 1}: {error.problem}"
        raise InputError(f"it cannot be parsed ({cause}); {_EXPECTED}") from None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"it cannot be parsed ({first_line(error)}); {_EXPECTED}") from None


def _distortion(fields: dict) -> np.ndarray | None:
    model = fields.get("distortionmodel", "")
    if _plain(fields.get("fisheyemodel", fields.get("fisheye", 0))) not in ("0", "false"):
        model = "fisheye"
    if _plain(model) not in _STANDARD_MODELS:
        raise InputError(f"its lens model, {_plain(model)}, is not supported; undistort the points first")
    key = next((key for key in fields if _DISTORTION.fullmatch(key)), None)
    if key is None:
        if unread := [key for key in fields if re.fullmatch(r"[kp][12]|.*(dist|coef).*(?<!model)", key)]:
            raise InputError(f"it has {unread[0]!r}; expected the distortion as one list, distortion_coefficients")
        return None
    coefficients = _numbers(fields[key], "the distortion", sizes=(0, 4, 5, 8, 12, 14))
    if len(coefficients) == 4 and coefficients.any() and not model and "fisheyemodel" not in fields:
        raise InputError(
            "it has four distortion coefficients, as OpenCV's fisheye model does, which is not supported; "
            "if they are k1, k2, p1, p2, add a 0 for k3"
        )
    return coefficients


def _image_size(fields: dict) -> np.ndarray | None:
    for width, height in (("imagewidth", "imageheight"), ("width", "height")):
        if width in fields and height in fields:
            return _numbers([fields[width], fields[height]], "the image size", sizes=(2,))
    key = next((key for key in _SIZE if key in fields), None)
    if key is None:
        return None
    if isinstance(fields[key], dict) and "data" not in fields[key]:
        return _image_size({_plain(name): value for name, value in fields[key].items() if _plain(name) not in _SIZE})
    return _numbers(fields[key], "the image size", sizes=(2,))


def _world_to_camera(fields: dict) -> np.ndarray | None:
    """`R` and `T` are left alone: in stereo and ROS files they do not place the camera in the world."""
    if "worldtocamera" in fields:
        return _numbers(fields["worldtocamera"], "world_to_camera", sizes=(12, 16)).reshape(-1, 4)
    if "rvec" not in fields or "tvec" not in fields:
        return None
    axis, shift = (_numbers(fields[key], key, sizes=(3,)) for key in ("rvec", "tvec"))
    angle = np.linalg.norm(axis)
    cross = np.cross(np.eye(3), axis / (angle or 1.0))  # Rodrigues's formula
    return np.column_stack([np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross, shift])


def _numbers(value: Any, name: str, sizes: tuple[int, ...]) -> np.ndarray:
    """The numbers in a list, a list of rows, or a matrix as OpenCV and ROS write one."""
    rows = value.get("data") if isinstance(value, dict) else value
    if not isinstance(rows, list) or len(rows) > _MAX_NUMBERS:
        raise InputError(f"{name} must be a list of {' or '.join(map(str, sizes))} numbers")
    cells = [cell for row in rows for cell in (row if isinstance(row, list) else [row])]
    if len(cells) not in sizes:
        raise InputError(f"{name} has {len(cells)} numbers; expected {' or '.join(map(str, sizes))}")
    try:
        return np.array([float(cell) for cell in cells])
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} holds something that is not a number") from None


def _plain(name: object) -> str:
    return re.sub(r"[^a-z0-9]", "", str(name).lower())[:60] if isinstance(name, str | int | float) else "unknown"
