"""Real takes: a detector's points from several calibrated cameras, with a truth triangulated from them.

docs/training.md gives the file's arrays.
"""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graformer_deploy.errors import InputError, naming, parsing
from graformer_deploy.formats.arrays import read_arrays
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.layouts import LAYOUTS
from graformer_deploy.pose.metrics import LIMB_JOINTS, scaled_limbs
from graformer_deploy.pose.skeleton import Skeleton

_MISSING = -32768
_MAX_POSES = 10**6


class Clip(NamedTuple):
    """One camera's view of a take."""

    keypoints_px: np.ndarray  # (N, K, 2)
    scores: np.ndarray  # (N, K)
    layout: str
    camera: Camera
    fps: float
    up: np.ndarray | None
    """(3,), the world's up in the camera's axes, if the file has it."""
    limbs_m: np.ndarray
    """(N, 12, 3), the true `LIMB_JOINTS` in the camera's axes. NaN where they are not known."""
    detector_limbs_m: np.ndarray | None
    """The same by the detector's own 3D, if it gives any."""


def files_in(path: Path) -> list[Path]:
    """The file, if it holds takes, or the files in this folder that do."""
    candidates = sorted(path.glob("*.npz")) if path.is_dir() else [path]
    return [file for file in candidates if zipfile.is_zipfile(file) and zipfile.Path(file, "clip_takes.npy").exists()]


def read_takes(files: list[Path]) -> dict[str, list[Clip]]:
    """Each take's clips, under the names of its file and its own."""
    takes: dict[str, list[Clip]] = {}
    for file in files:
        with naming(file), parsing("it lacks an array of real takes, or one has another shape", KeyError, IndexError):
            arrays = read_arrays(file, _MAX_POSES)
            for index, take in enumerate(arrays["clip_takes"].tolist()):
                takes.setdefault(f"{file.stem} {take}", []).append(_clip(arrays, index))
    return takes


def scaled_take(
    clips: list[Clip], lift: Callable[[Clip], np.ndarray], skeleton: Skeleton
) -> tuple[np.ndarray, np.ndarray]:
    """The `scaled_limbs` of all of a take's clips. `lift` gives a clip's poses (N, J, 3), as this skeleton."""
    if not set(LIMB_JOINTS) <= set(skeleton.joint_names):
        raise InputError(f"real takes are scored on a body's limbs, which a {skeleton.name} model lacks")
    limbs = [skeleton.joint_names.index(name) for name in LIMB_JOINTS]
    predicted, true = zip(*(scaled_limbs(lift(clip)[:, limbs], clip.limbs_m) for clip in clips), strict=True)
    return np.concatenate(predicted), np.concatenate(true)


def errors_mm(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The distance of each joint that was lifted and has a truth, in one flat array."""
    errors = 1000 * np.linalg.norm(predicted - true, axis=-1)
    return errors[np.isfinite(errors)]


def detector_error_mm(clips: list[Clip]) -> float | None:
    """The mean error of the detector's own 3D on a take, if it gives any."""
    scaled = [scaled_limbs(clip.detector_limbs_m, clip.limbs_m) for clip in clips if clip.detector_limbs_m is not None]
    return float(np.concatenate([errors_mm(*pair) for pair in scaled]).mean()) if scaled else None


def _clip(arrays: dict[str, np.ndarray], index: int) -> Clip:
    rows, layout = arrays["clip"] == index, str(arrays["layout"])
    if not set(LIMB_JOINTS) <= set(LAYOUTS.get(layout, ())):
        raise InputError(f"its layout is {layout!r}; expected a body's, such as coco17")
    limbs = [LAYOUTS[layout].index(name) for name in LIMB_JOINTS]

    def limbs_m(key: str) -> np.ndarray:
        millimetres = arrays[key][rows][:, limbs]
        return np.where(millimetres == _MISSING, np.nan, millimetres / 1000)

    matrix, distortion, size = (arrays[key][index] for key in ("camera_matrix", "distortion", "image_size"))
    return Clip(
        keypoints_px=arrays["keypoints_px"][rows],
        scores=arrays["scores"][rows],
        layout=layout,
        camera=Camera.from_opencv(matrix, distortion, image_size=size),
        fps=float(arrays["clip_fps"][index]),
        up=arrays["world_to_camera"][index][:3, 2] if "world_to_camera" in arrays else None,
        limbs_m=limbs_m("positions_mm"),
        detector_limbs_m=limbs_m("mediapipe_world_mm") if "mediapipe_world_mm" in arrays else None,
    )
