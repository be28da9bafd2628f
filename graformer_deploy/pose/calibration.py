"""The numbers in a camera's calibration file. It is here, and not among the formats, because `Camera.load` needs it."""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import msgspec
import numpy as np

from graformer_deploy.errors import InputError, first_line, require

MAX_BYTES = 1 << 20
_MAX_NUMBERS = 16  # in any one value: a 4 x 4 matrix
_EXPECTED = "expected a calibration from OpenCV, ROS, Kalibr, Pose2Sim, Anipose, RealSense or Open3D"

# The keys of each value, best first, in lower case and without punctuation. `a+b` is a list with a key for each number.
_KEYS = {
    "matrix": "intrinsics cameramatrix intrinsicmatrix mtx k matrix fx+fy+cx+cy fx+fy+ppx+ppy",
    "distortion": "distortioncoefficients distortioncoeffs distortionparameters distortionparams distortioncoefs "
    "distcoeffs distcoeff distcoefs distcoef distcoefficients distortions distortion dist d coeffs "
    "k1+k2+p1+p2+k3+k4+k5+k6 k1+k2+p1+p2+k3 k1+k2+p1+p2",
    "size": "imagewidth+imageheight width+height imagesize resolution size",
    "lens": "distortionmodel model",
    "fisheye": "fisheyemodel fisheye",
}
# How the names of OpenCV's standard lens end. RealSense's Brown-Conrady models differ from it only in second order.
_STANDARD_LENSES = ("plumbbob", "rationalpolynomial", "radtan", "opencv", "brownconrady", "pinhole", "none")
_OTHER_PROJECTIONS = ("omni", "ds", "eucm", "fisheye", "opencvfisheye")  # the same key may name the camera's make


class Calibration(NamedTuple):
    matrix: np.ndarray
    distortion: np.ndarray | None
    image_size: np.ndarray | None
    world_to_camera: np.ndarray | None


def read_calibration(path: Path, name: str | None = None) -> Calibration:
    """`name` picks one of several cameras, by its section or its `name`."""
    fields = _chosen_camera(_read_fields(path), name)
    return Calibration(_matrix(fields), _distortion(fields), _image_size(fields), _world_to_camera(fields))


def _read_fields(path: Path) -> dict:
    """The named values of a file, as it holds them."""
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
    text = content.decode(json.detect_encoding(content), errors="replace").strip()
    yaml = require("yaml", "pip install pyyaml")
    try:
        if text.startswith("<"):
            return _from_xml(ElementTree.fromstring(text))
        if text.startswith("{"):
            return json.loads(re.sub(r"(?m)^[ \t]*//.*", "", text))  # OpenCV writes comments in it
        if re.search(r"(?m)^[ \t]*\w+[ \t]*=", text):
            return msgspec.toml.decode(text)
        # OpenCV's first line is not valid YAML. The base loader ignores its tags, and builds only text and containers.
        documents = yaml.load_all(re.sub(r"^%YAML.*", "", text), yaml.BaseLoader)
        return next(documents, None)  # an echoed ROS topic repeats itself
    except yaml.MarkedYAMLError as error:
        cause = f"line {error.problem_mark.line + 1}: {error.problem}"
        raise InputError(f"it cannot be parsed ({cause}); {_EXPECTED}") from None
    except (ValueError, RecursionError, ElementTree.ParseError, msgspec.DecodeError, yaml.YAMLError) as error:
        raise InputError(f"it cannot be parsed ({first_line(error)}); {_EXPECTED}") from None


def _from_xml(element: ElementTree.Element) -> Any:
    """OpenCV's XML as its YAML would be parsed. Spaces separate the numbers of a list."""
    if len(element):
        return {child.tag: _from_xml(child) for child in element}
    words = (element.text or "").split()
    return words[0] if len(words) == 1 else words


def _chosen_camera(document: dict, name: str | None) -> dict:
    """The fields of the file's only camera, or of the named one. A camera's section inherits what stands outside it."""
    sections = {key: _plain_keys(value) for key, value in document.items() if isinstance(value, dict)}
    cameras = {key: fields for key, fields in sections.items() if _find(fields, "matrix") is not None}
    outer = _plain_keys({key: value for key, value in document.items() if key not in cameras})
    if _find(outer, "matrix") is not None:
        return outer
    if not cameras:
        raise InputError(f"it holds no camera_matrix; {_EXPECTED}")
    chosen = [name] if name in cameras else [key for key in cameras if name in (None, cameras[key].get("name"))]
    if len(chosen) != 1:
        listed = ", ".join(map(repr, cameras))[:200]
        raise InputError(f"its cameras are {listed}; pick one with --camera-name, or with name= in Python")
    return outer | cameras[chosen[0]]


def _find(fields: dict, value: str) -> Any:
    """What stands under the first of a value's keys that the file has; None if it has none."""
    for spelling in _KEYS[value].split():
        keys = spelling.split("+")
        if all(key in fields for key in keys):
            return [fields[key] for key in keys] if len(keys) > 1 else fields[spelling]
    return None


def _matrix(fields: dict) -> np.ndarray:
    if (projection := _plain(fields.get("cameramodel", ""))) in _OTHER_PROJECTIONS:
        raise InputError(f"its camera model, {projection}, is not supported; undistort the points first")
    values = _numbers(_find(fields, "matrix"), "the camera matrix", sizes=(9, 4))
    if len(values) == 4:
        fx, fy, cx, cy = values
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    by_columns = "intrinsicmatrix" in fields and values[6:8].any()  # as Open3D and MATLAB store it
    return values.reshape((3, 3), order="F" if by_columns else "C")


def _distortion(fields: dict) -> np.ndarray | None:
    lens, fisheye = _plain(_find(fields, "lens") or ""), _find(fields, "fisheye")
    if "distortionmodel" not in fields and "coeffs" not in fields:
        lens = ""  # `model` is the lens only in RealSense's files
    if fisheye is not None and _plain(fisheye) not in ("0", "false"):
        lens = "fisheye"
    if lens and not lens.endswith(_STANDARD_LENSES):
        raise InputError(f"its lens model, {lens}, is not supported; undistort the points first")
    if (given := _find(fields, "distortion")) is None:
        if unread := [key for key in fields if re.fullmatch(r"[kp][12]|.*(dist|coef).*(?<!model)", key)]:
            raise InputError(f"it has {unread[0]!r}; expected the distortion as one list, distortion_coefficients")
        return None
    coefficients = _numbers(given, "the distortion", sizes=(0, 4, 5, 8, 12, 14))
    if coefficients.any() and (coefficients == np.rint(coefficients)).all():
        raise InputError("its distortion is all whole numbers; write decimals with a point, not a comma")
    if len(coefficients) == 4 and coefficients.any() and not lens and fisheye is None and "p1" not in fields:
        raise InputError(
            "it has four distortion coefficients, as OpenCV's fisheye model does, which is not supported; "
            "if they are k1, k2, p1, p2, add a 0 for k3"
        )
    return coefficients


def _image_size(fields: dict) -> np.ndarray | None:
    size = _find(fields, "size")
    if isinstance(size, dict) and "data" not in size:
        size = _find(_plain_keys(size), "size")
    return None if size is None else _numbers(size, "the image size", sizes=(2,))


def _world_to_camera(fields: dict) -> np.ndarray | None:
    """`R`, `T`, `rotation` and `translation` are left alone: their world often has no z up, or is another camera."""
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
    shape = [value.get("rows", len(cells)), value.get("cols", 1)] if isinstance(value, dict) else [len(cells), 1]
    if len(cells) not in sizes:
        raise InputError(f"{name} has {len(cells)} numbers; expected {' or '.join(map(str, sizes))}")
    try:
        *numbers, height, width = (float(cell) for cell in (*cells, *shape))
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} holds something that is not a number") from None
    if height * width != len(numbers):
        raise InputError(
            f"{name} has {len(numbers)} numbers for {height:g} x {width:g}; write decimals with a point, not a comma"
        )
    return np.array(numbers)


def _plain_keys(fields: dict) -> dict:
    return {_plain(key): value for key, value in fields.items()}


def _plain(name: object) -> str:
    return re.sub(r"[^a-z0-9]", "", str(name).lower())[:60] if isinstance(name, str | int | float) else "unknown"
