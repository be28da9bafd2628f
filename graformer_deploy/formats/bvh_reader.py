"""Motion capture in BVH, a file or a folder, as a skeleton's joints in metres with z up."""

import math
import re
import tempfile
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from graformer_deploy.errors import InputError, naming, parsing
from graformer_deploy.formats.arrays import check_size
from graformer_deploy.formats.bvh_joints import END, Rig, side_and_part
from graformer_deploy.pose.people import People, join
from graformer_deploy.pose.skeleton import Skeleton
from graformer_deploy.pose.synthetic.rotations import turn

SETTINGS_FILE = "bvh.toml"

_MAX_FPS = 30  # frames any closer are near twins
_LEG_M, _LEG_TOLERANCE = 0.85, 1.3  # an adult's thigh and shin, and the factor by which people differ from that
_UNITS_M = (1.0, 0.01, 0.001, 0.0254, 0.0254 / 0.45)  # the last is the CMU database's
_TO_Z_UP = {
    "x": [[0, 1, 0], [0, 0, 1], [1, 0, 0]],
    "y": [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
    "z": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
}


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What cannot be told from the files, in a `bvh.toml` in their folder."""

    metres_per_unit: Annotated[float, msgspec.Meta(gt=0)] | None = None
    up: Literal["x", "y", "z", "-x", "-y", "-z"] | None = None
    side: Literal["left", "right"] | None = None
    """For a hand."""
    joints: dict[str, str | list[str]] = {}


def is_bvh(path: Path) -> bool:
    """Whether this is a BVH file, or a folder with some in it or below it."""
    return bool(_bvh_files(path))


def read_bvh(path: Path, skeleton: Skeleton) -> People:
    """Motion alone, at no more than 30 frames a second.

    Args:
        path: A BVH file, or a folder whose BVH files are read in the order of their paths.
        skeleton: The joints to find on each file's rig.
    """
    settings = _read_settings((path if path.is_dir() else path.parent) / SETTINGS_FILE)
    clips = []
    for file in _bvh_files(path):
        check_size(file, file.stat().st_size)
        with naming(file), np.errstate(all="ignore"):
            clips.append(_motion_of(_read_rig(file, settings), skeleton, settings))
    return join(path.name, clips)


def _bvh_files(path: Path) -> list[Path]:
    candidates = path.rglob("[!.]*.[bB][vV][hH]") if path.is_dir() else [path]
    return sorted(file for file in candidates if file.suffix.lower() == ".bvh" and file.is_file())


def _read_settings(path: Path) -> Settings:
    if not path.exists():
        return Settings()
    try:
        return msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=Settings)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {error}") from None


def _read_rig(file: Path, settings: Settings) -> Rig:
    from pymotion.io.bvh import BVH

    capture = BVH()
    with tempfile.TemporaryDirectory() as folder:
        tidy = Path(folder, "tidy.bvh")  # the library takes only a path
        tidy.write_text(_tidied(file.read_text(encoding="utf-8-sig", errors="replace")), errors="replace")
        try:
            with parsing("it is not valid BVH", ValueError, IndexError, TypeError, UnboundLocalError):
                capture.load(str(tidy))
        except KeyError:
            raise InputError("each joint needs three rotation channels, after its three positions if any") from None
    data = capture.data
    names, parents = data["names"].tolist(), data["parents"].tolist()

    _restore_thorax_bone(names, parents, data["positions"])

    positions: list[np.ndarray] = []
    axes: list[np.ndarray] = []
    for joint, parent in enumerate(parents):
        origin, rotation = (positions[parent], axes[parent]) if joint else (0.0, np.eye(3))
        positions.append(origin + (rotation @ data["positions"][:, joint, :, None])[..., 0])
        for axis, degrees in zip(data["rot_order"][joint], data["rotations"][:, joint].T, strict=True):
            rotation = rotation @ turn("xyz".index(axis), degrees)
        axes.append(rotation)
    for parent, offset in zip(data["end_sites_parents"].tolist(), data["end_sites"], strict=True):
        names.append(names[parent] + END)
        parents.append(parent)
        positions.append(positions[parent] + axes[parent] @ offset)
    stacked = np.stack(positions, axis=1)
    if not np.isfinite(stacked).all():
        raise InputError("its motion holds NaN or infinity")
    return Rig(names, parents, stacked, settings.joints)


def _restore_thorax_bone(names: list[str], parents: list[int], offsets: np.ndarray) -> None:
    """The usual BVH conversion of CMU's database drops the top bone of the back, which lowers the head and arms 12 cm.

    It is as long as the one below it, and its rotation is there. `offsets` (frames, joints, 3) are from the parents.
    """
    if not {"LHipJoint", "LowerBack", "Spine1"} <= set(names):
        return
    thorax = names.index("Spine1")
    neck_and_collars = [joint for joint, parent in enumerate(parents) if joint and parent == thorax]
    if not offsets[:, neck_and_collars].any():
        offsets[:, neck_and_collars] = offsets[:, thorax, None]


def _tidied(text: str) -> str:
    """The file with only the frames to keep, checked against its header.

    The library would stop at a blank line, cut a name at its first space, and pad a truncated file with zeros.
    """
    found = re.search(r"^\s*Frames:\s*(\d+)\s+Frame Time:\s*(\S+)", text, re.MULTILINE)
    if found is None or "ROOT" not in text[: found.start()]:
        raise InputError("it is not BVH: expected a ROOT, and then `Frames:` and `Frame Time:`")
    hierarchy = text[: found.start()]
    channels = [int(count) for count in re.findall(r"CHANNELS\s+(\d+)", hierarchy)]
    if not set(channels) <= {3, 6} or len(re.findall(r"^\s*ROOT\s", hierarchy, re.MULTILINE)) != 1:
        raise InputError("expected one ROOT, and 3 or 6 channels for each joint")
    rows = [row for row in text[found.end() :].splitlines() if row.strip()]
    if len(rows) != int(found[1]) or not rows:
        raise InputError(f"it declares {found[1]} frames and holds {len(rows)}")
    with parsing("its Frame Time is no number", ValueError):
        frame_s = float(found[2])
    kept = rows[:: max(1, math.ceil(0.99 / (frame_s * _MAX_FPS)))] if frame_s > 1e-9 else rows
    for row in (*kept, rows[-1]):
        if len(row.split()) != sum(channels):
            raise InputError(f"frame {rows.index(row) + 1} has {len(row.split())} values for {sum(channels)} channels")

    def one_word(joint: re.Match) -> str:
        return f"{joint[1]} {'_'.join(joint[2].split())}"

    hierarchy = re.sub(r"^[ \t]*(ROOT|JOINT)[ \t]+(.+)", one_word, hierarchy, flags=re.MULTILINE)
    hierarchy = re.sub(r"(?im)^\s*end\s+site", "End Site", hierarchy)
    return "\n".join([hierarchy, f"Frames: {len(kept)}", f"Frame Time: {frame_s}", *kept])


def _motion_of(rig: Rig, skeleton: Skeleton, settings: Settings) -> People:
    places = {joint: rig.place(joint) for joint in skeleton.joint_names}
    found = [place for place in places.values() if place is not None]
    if lost := [joint for joint, place in places.items() if place is None]:
        raise InputError(
            f"none of its joints is known as {', '.join(lost)}; map each under [joints] in a {SETTINGS_FILE} in its "
            f'folder, as {lost[0]} = "NAME", with the name of the joint at that place: {", ".join(rig.names)[:400]}'
        )
    unit_m = settings.metres_per_unit or _guess_unit_m(rig)
    up = settings.up or _guess_up(rig, unit_m)
    positions_m = np.stack(found, axis=1) @ np.transpose(_TO_Z_UP[up[-1]]) * unit_m
    if up.startswith("-"):
        positions_m *= [1, -1, -1]
    side = np.full(len(positions_m), settings.side or _side_of_hand(rig)) if skeleton.is_hand else None
    return People("", positions_m=positions_m.astype(np.float32), side=side)


def _guess_unit_m(rig: Rig) -> float:
    """The usual unit in which the rig has an adult's legs."""
    advice = f"give metres_per_unit in a {SETTINGS_FILE} in its folder"
    leg = [place for part in ("hip", "knee", "ankle") if (place := rig.place(f"left_{part}")) is not None]
    if len(leg) < 3:
        raise InputError(f"it has no legs to tell its unit by; {advice}")
    length = np.linalg.norm(np.diff(leg, axis=0), axis=2).sum(axis=0).mean()
    for unit_m in _UNITS_M:
        if _LEG_M / _LEG_TOLERANCE < length * unit_m < _LEG_M * _LEG_TOLERANCE:
            return unit_m
    raise InputError(f"its legs are {length:.3g} long, which is no adult's in any usual unit; {advice}")


def _guess_up(rig: Rig, unit_m: float) -> str:
    """y, as is usual in BVH, unless the person stands along z and does not lie on the floor y = 0."""
    ankles, shoulders = rig.between("ankle"), rig.between("shoulder")
    if ankles is None or shoulders is None:
        return "y"
    _, along_y, along_z = (shoulders - ankles).mean(axis=0)
    _, lowest_y, lowest_z = np.median(rig.positions.min(axis=1), axis=0) * unit_m
    on_floor_y, on_floor_z = (-0.05 < lowest < 0.2 for lowest in (lowest_y, lowest_z))
    return "z" if along_z > abs(along_y) and (on_floor_z or not on_floor_y) else "y"


def _side_of_hand(rig: Rig) -> str:
    side, _ = side_and_part(rig.names[rig.node("wrist") or 0])
    if not side:
        raise InputError(f'its names do not say which hand it is; give side = "left" or "right" in {SETTINGS_FILE}')
    return side
