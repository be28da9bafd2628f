"""Settling what a file leaves open, from its own hints and the user's flags: the layout, the units and the sides."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.detections import Detections
from graformer_deploy.formats.readers import read_raw, reading
from graformer_deploy.pose.arguments import per_person
from graformer_deploy.pose.frontend import MIN_PIXEL
from graformer_deploy.pose.layouts import LAYOUTS
from graformer_deploy.pose.names import layout_of_names
from graformer_deploy.pose.skeleton import HAND21, Skeleton


@dataclass(frozen=True)
class Hints:
    """What the user says about a file. Each overrides the file, except that a layout may not contradict it."""

    layout: str | None = None
    image_size: tuple[float, float] | None = None
    focal_px: float | None = None
    side: str | None = None


def read_detections(path: Path, skeleton: Skeleton, hints: Hints) -> Detections:
    """A file's people in pixels, in a named layout, sorted by frame."""
    found = resolve(read_raw(path, skeleton.is_hand), path, skeleton, hints)
    return found if (np.diff(found.frame) >= 0).all() else found[np.argsort(found.frame, kind="stable")]


def resolve(found: Detections, path: Path, skeleton: Skeleton, hints: Hints) -> Detections:
    with reading(path):
        found = _with_layout(found, skeleton, hints.layout)
        if found.scores is not None and not np.nan_to_num(found.scores).any():  # MediaPipe's hands leave it at 0
            found = replace(found, scores=None)
        found = _in_pixels(found, hints)
        return _with_sides(found, hints.side) if skeleton.is_hand else replace(found, side=None)


def _with_layout(found: Detections, skeleton: Skeleton, asked: str | None) -> Detections:
    count, known = found.points.shape[1], LAYOUTS | {skeleton.name: skeleton.joint_names}
    for name in (asked, found.layout):
        if name is not None and name not in known:
            raise InputError(f"there is no layout {name!r}; expected one of: {', '.join(known)}")
        if name is not None and len(known[name]) != count:
            raise InputError(f"it has {count} points for each person, and layout {name} has {len(known[name])}")
    if found.point_names is not None and len(found.point_names) != count:
        raise InputError(f"it names {len(found.point_names)} points and holds {count}")
    if found.point_names and (named := layout_of_names(found.point_names, skeleton.is_hand)):
        layout, sources = named
        theirs = layout_of_names(known[asked], skeleton.is_hand) if asked else named
        if theirs is None or theirs[0] != layout:
            raise InputError(f"its joint names are {layout}'s, not {asked}'s; leave out --layout")
        columns, absent = [n or 0 for n in sources], np.array([n is None for n in sources])
        points = np.where(absent[:, None], np.nan, found.points[:, columns])
        found = replace(found, points=points, scores=None if found.scores is None else found.scores[:, columns])
    elif asked and found.layout not in (None, asked):
        raise InputError(f"it says that its layout is {found.layout}, not {asked}; leave out --layout")
    else:
        layout = asked or found.layout or _only_layout(found, known)
    for_hands = layout in ("hand21", "wholebody133", "halpe136")
    if (skeleton.is_hand and not for_hands) or (skeleton.is_body and layout == "hand21"):
        other = "body" if skeleton.is_hand else "hand"
        raise InputError(f"its layout is {layout}, which a {skeleton.name} model cannot use; add --model {other}")
    return replace(found, layout=layout)


def _only_layout(found: Detections, known: dict[str, tuple[str, ...]]) -> str:
    count = found.points.shape[1]
    fitting = [name for name in found.layouts or known if len(known[name]) == count]
    if len(fitting) == 1 and not found.point_names:
        return fitting[0]
    if fitting := fitting or [name for name in known if len(known[name]) == count]:
        cause = f"the joint names ({', '.join(found.point_names[:3])}, ...) are unknown" if found.point_names else ""
        raise InputError(
            f"{cause or f'{count} points do not tell the joint order'}; add --layout {' or '.join(fitting)}"
        )
    sizes = ", ".join(f"{name} ({len(names)})" for name, names in known.items())
    raise InputError(f"no layout has its {count} points; name them like left_shoulder, or use one of: {sizes}")


def _in_pixels(found: Detections, hints: Hints) -> Detections:
    if hints.image_size is not None:
        found = replace(found, image_size=per_person(hints.image_size, "the image size", len(found), 2))
    if hints.focal_px is not None:
        found = replace(found, focal_px=per_person(hints.focal_px, "the focal length", len(found)))
    if found.focal_px is not None and found.image_size is None:
        raise InputError("a focal length needs the image size too; add --image-size WxH")
    sample = found.points[:: max(1, len(found) // 10_000)]
    sample = sample[np.isfinite(sample) & (sample != 0)]
    small = sample.size > 0 and np.mean(np.abs(sample) < MIN_PIXEL) > 0.9
    if not (found.fractions or small):
        return found
    if not found.fractions and np.mean(sample < 0) > 0.2:
        raise InputError("its points lie around zero, like metres or a network's input; expected pixels or 0 to 1")
    if found.image_size is None:
        raise InputError("its points are fractions of the image's width and height; add --image-size WxH")
    return replace(found, points=found.points * found.image_size[:, None].astype(np.float32), fractions=False)


def _with_sides(found: Detections, asked: str | None) -> Detections:
    """A row for each hand. Where the file tells the sides, `asked` picks one; otherwise it supplies it."""
    if asked not in (None, "left", "right"):
        raise InputError(f"the side is {asked!r}; expected left or right")
    if found.layout != "hand21":
        names = LAYOUTS[str(found.layout)]
        columns = [names.index(f"{side}_hand_{name}") for side in ("left", "right") for name in HAND21.joint_names]
        found = replace(
            found[np.arange(len(found)).repeat(2)],
            points=found.points[:, columns].reshape(-1, HAND21.joints, 2),
            scores=None if found.scores is None else found.scores[:, columns].reshape(-1, HAND21.joints),
            side=np.tile(["left", "right"], len(found)),
            layout="hand21",
        )
    side = np.full(len(found), "") if found.side is None else found.side
    if asked is None and ((side == "") & np.isfinite(found.points).any(axis=(1, 2))).any():
        raise InputError("it does not say which hands are left and which right; add --side left or --side right")
    side = np.where(side == "", asked or "right", side)
    found = replace(found, side=side, empty_frames=found.all_frames.tolist())
    if asked and asked not in side:
        raise InputError(f"it holds no {asked} hand; leave out --side")
    return found[side == asked] if asked else found
