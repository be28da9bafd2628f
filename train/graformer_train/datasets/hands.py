"""ObMan, First-Person Hand Action (FHAD) and GANerated Hands."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.unpickle import unpickle
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.people import People, join

# FHAD stores the wrist, the five knuckles, then each finger's other three joints.
_FHAD_ORDER = [0, *(joint for finger in range(5) for joint in (1 + finger, *range(6 + 3 * finger, 9 + 3 * finger)))]
# Its colour camera, from the data set's calibration. Lengths are millimetres.
FHAD_ROTATION = np.array(
    [[0.999988, -0.004688, 0.000983], [0.004691, 0.999985, -0.002738], [-0.00097, 0.002743, 0.999996]]
)
FHAD_SHIFT_MM = (25.7, 1.22, 3.902)
FHAD_FOCAL_PX = 1395.749
FHAD_CENTRE_PX = (935.733, 540.681)
_GANERATED_TEST_SETS = 11


def _hands(
    name: str, pixels: object, positions_m: object, side: object, size: tuple[int, int], focal: float | None
) -> People:
    points = np.array(pixels, np.float32).reshape(-1, 21, 2)
    count = len(points)
    poses = People(
        name,
        keypoints_px=points,
        layout="hand21",
        positions_m=np.array(positions_m, np.float32).reshape(count, 21, 3),
        camera=Camera.of(size, focal, count),
        side=np.broadcast_to(np.array(side), count),
    )
    return join(name, [poses] if count else [])


def read_obman(directory: Path, split: str) -> People:
    """`SPLIT/meta/*.pkl`, in metres, with y up and z towards the viewer."""
    pixels, positions, sides = [], [], []
    for path in sorted((directory / split / "meta").glob("*.pkl")):
        record = unpickle(path.read_bytes(), path)
        pixels.append(record["coords_2d"])
        positions.append(np.asarray(record["coords_3d"]) * [1, -1, -1])
        sides.append(record["side"])
    return _hands(f"ObMan ({split}/meta/*.pkl)", pixels, positions, sides, (256, 256), 480.0)


def read_fhad(directory: Path, split: str) -> People:
    """The action split. Where the object poses are there too, only their sequences are used, as in the paper."""
    annotations = _folder(directory, "Hand_pose_annotation")
    if annotations is None:
        raise InputError("it has no folder Hand_pose_annotation_v1 or Hand_pose_annotation_v1_1")
    objects = _folder(directory, "Object_6D_pose_annotation")
    sequences = [np.empty((0, 21, 3))]
    for name in _fhad_sequences(directory / "data_split_action_recognition.txt", split):
        if objects is None or (objects / name).is_dir():
            values = (annotations / name / "skeleton.txt").read_text(encoding="utf-8-sig").split()
            rows = np.array(values, float).reshape(-1, 64)  # the frame's number, then 21 joints
            sequences.append(rows[:, 1:].reshape(-1, 21, 3)[:, _FHAD_ORDER])
    seen_mm = np.concatenate(sequences) @ FHAD_ROTATION.T + FHAD_SHIFT_MM
    pixels = seen_mm[..., :2] / seen_mm[..., 2:] * FHAD_FOCAL_PX + FHAD_CENTRE_PX
    return _hands(f"FHAD's {split} split", pixels, seen_mm / 1000, "right", (1920, 1080), FHAD_FOCAL_PX)


def _folder(directory: Path, prefix: str) -> Path | None:
    """The latest version of a folder. The zip that it came in may lie beside it."""
    return max((path for path in directory.glob(f"{prefix}*") if path.is_dir()), default=None)


def _fhad_sequences(listing: Path, split: str) -> Iterator[str]:
    """The sequences under the listing's `Training` or `Test` heading."""
    section = ""
    for line in listing.read_text(encoding="utf-8-sig").splitlines():
        name = next(iter(line.split()), "")
        if name in ("Training", "Test"):
            section = name.lower()
        elif name and section.startswith(split):
            yield name


def read_ganerated(directory: Path, split: str) -> People:
    """`data/noObject/SET/FRAME_joint2D.txt` and `FRAME_joint_pos_global.txt`: left hands, cropped, in millimetres."""
    sets = sorted(directory.glob("data/noObject/[0-9]*"))
    pixels, positions = [], []
    for folder in sets[-_GANERATED_TEST_SETS:] if split == "test" else sets[:-_GANERATED_TEST_SETS]:
        for path in sorted(folder.glob("*_joint2D.txt")):
            pixels.append(np.loadtxt(path, delimiter=","))
            positions.append(
                np.loadtxt(path.with_name(path.name.replace("joint2D", "joint_pos_global")), delimiter=",")
            )
    name = f"GANerated's {split} split (the last {_GANERATED_TEST_SETS} sets of data/noObject are the test)"
    return _hands(name, pixels, np.array(positions) / 1000, "left", (256, 256), None)
