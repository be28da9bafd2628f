"""Options that several commands share."""

import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from graformer_deploy.errors import InputError
from graformer_deploy.runtime.backends import BACKENDS, backend_name

if TYPE_CHECKING:
    from graformer_deploy.formats.hints import Hints

Json = Annotated[bool, Option("--json", help="Print only JSON.")]
BundlePath = Annotated[Path, Argument(help="A bundle's directory.")]
Model = Annotated[str, Argument(help="body, body-small, body-feet, hand, a checkpoint (ours or official) or a bundle.")]
Backend = Annotated[str | None, Option(help=f"One of {', '.join(BACKENDS)}.")]
Threads = Annotated[int | None, Option(min=1, help="CPU threads. By default, every core.")]

Heads = Annotated[int | None, Option(min=1, help="Official checkpoints: attention heads (4).")]
SkeletonName = Annotated[
    str | None, Option("--skeleton", help="Official checkpoints: body16, body20, h36m17, hand21 or edges like 0-1,1-2.")
]
Units = Annotated[str | None, Option(help="Official checkpoints: m or mm, the units they give.")]
Normalisation = Annotated[str | None, Option(help="Official checkpoints: image or pixels:WxH, what they take.")]
PoseRadius = Annotated[float | None, Option(help="Official checkpoints: the size of their training poses (0.2).")]


def hints(
    layout: Annotated[str | None, Option(help="The file's joint order, such as coco17, where it does not say.")] = None,
    image_size: Annotated[str | None, Option(metavar="WxH", help="The size in pixels of the file's images.")] = None,
    focal_px: Annotated[float | None, Option(help="The camera's focal length in pixels.")] = None,
    side: Annotated[
        str | None, Option(help="Hands: left or right; left,right for a frame's in order; or by id, as 7=left,9=right.")
    ] = None,
    camera: Annotated[
        Path | None, Option(help="A calibration from OpenCV, ROS, Kalibr, Pose2Sim, Anipose, RealSense or Open3D.")
    ] = None,
    axes: Annotated[str | None, Option(help="xy (x, then y down), yx (as MoveNet has them) or y-up.")] = None,
    camera_name: Annotated[str | None, Option(help="Which of the calibration's cameras, if it has several.")] = None,
    size_check: Annotated[bool, Option(help="Stop where the points clearly do not suit the image size.")] = True,
    coordinates: Annotated[str | None, Option(help="pixels, or fractions, percent or permille of the image.")] = None,
    mirrored: Annotated[
        bool | None, Option(help="Whether x was flipped after detection, as for a selfie view.")
    ] = None,
    rotate: Annotated[
        int | None, Option(metavar="DEGREES", help="Turn the picture upright, clockwise: 90, 180 or 270.")
    ] = None,
    values: Annotated[
        str | None, Option(help="A point's values, such as x,y,z,score or x,y,skip; xs,ys or x,y,scores for blocks.")
    ] = None,
    score_scale: Annotated[str | None, Option(help="The highest score, such as 1 or 255; logit; or none.")] = None,
    columns: Annotated[
        str | None, Option(help="What an unnamed row holds, such as frame,id,points,skip. `time` is one too.")
    ] = None,
    levels: Annotated[
        str | None, Option(help="What an array's or a tree's outer levels are, such as frames,people or videos,frames.")
    ] = None,
    frames_by: Annotated[
        str | None, Option(help="What starts a frame: a new time, each row, or a person's repeat: time, row or repeat.")
    ] = None,
    time_unit: Annotated[str | None, Option(help="s, ms, us or ns; or none, to leave the file's times out.")] = None,
    ids: Annotated[str | None, Option(help="keep the file's ids, or ignore them and link people by place.")] = None,
    side_labels: Annotated[
        str | None, Option(help="Whether hands appear as their labels say: true or swapped; or z, to go by depth.")
    ] = None,
) -> "Hints":
    """The options that describe a file of 2D points, checked."""
    from graformer_deploy.formats.hints import Hints
    from graformer_deploy.pose.camera import Camera

    size = _matched("--image-size", image_size, r"\d{1,9}[x\N{MULTIPLICATION SIGN},]\d{1,9}", "WxH, such as 1920x1080")
    sides = r"(([^,=]+=)?(left|right)(,|$))+(?<!,)"
    if rotate is not None and rotate % 90:
        raise InputError(f"--rotate is {rotate}; expected 90, 180 or 270")
    if camera_name is not None and camera is None:
        raise InputError("--camera-name picks a camera of a calibration file; add --camera FILE")
    return Hints(
        layout=layout and layout.lower(),
        image_size=size and tuple(map(int, re.findall(r"\d+", size))),
        focal_px=focal_px,
        side=_matched("--side", side, sides, "left or right, or a list such as left,right"),
        camera=None if camera is None else Camera.load(camera, camera_name),
        axes=one_of("--axes", axes, ("xy", "yx", "y-up")),
        size_check=size_check,
        coordinates=one_of("--coordinates", coordinates, ("pixels", "fractions", "percent", "permille")),
        mirrored=mirrored,
        rotate=rotate and rotate % 360,
        values=_listed("--values", values, "(x|y|z|score|skip)s?", once=("xs?", "ys?")),
        score_scale=_matched("--score-scale", score_scale, r"logit|none|[1-9]\d{0,8}", "a whole number, logit or none"),
        columns=_listed("--columns", columns, "frame|id|time|points|skip", once=("points",)),
        levels=_listed("--levels", levels, "videos|frames|people"),
        frames_by=one_of("--frames-by", frames_by, ("time", "row", "repeat")),
        time_unit=one_of("--time-unit", time_unit, ("s", "ms", "us", "ns", "none")),
        ids=one_of("--ids", ids, ("keep", "ignore")),
        side_labels=one_of("--side-labels", side_labels, ("true", "swapped", "z")),
    )


def with_hints(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command every option of `hints`, in place of its keyword parameter of that name."""
    options = inspect.signature(hints).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in options}
        command(**arguments, hints=hints(**given))

    parameters = [*inspect.signature(command).parameters.values(), *options.values()]
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters if each.name != "hints"]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def one_of(option: str, value: str | None, choices: tuple[str, ...]) -> Any:
    return _matched(option, value, "|".join(choices), " or ".join(choices))


def positive(option: str, value: float | None) -> Any:
    if value is not None and not value > 0:
        raise InputError(f"{option} is {value}; expected a positive number")
    return value


def one_backend(name: str | None) -> str | None:
    """None for every backend."""
    return None if name in (None, "auto") else backend_name(str(name))


def _matched(option: str, value: str | None, pattern: str, expected: str) -> Any:
    """The value in lower case, and with no spaces around its punctuation."""
    plain = value and re.sub(r"(?<=[\d,])\s+|\s+(?=[\d,])", "", value.strip().lower())
    if plain is not None and not re.fullmatch(pattern, plain):
        raise InputError(f"{option} is {value!r}; expected {expected}")
    return plain


def _listed(option: str, value: str | None, word: str, once: tuple[str, ...] = ()) -> tuple[str, ...] | None:
    """Words that match a pattern, among which some must come exactly once."""
    if value is None:
        return None
    words = tuple(part.strip() for part in value.lower().split(","))
    is_whole = all(sum(bool(re.fullmatch(needed, part)) for part in words) == 1 for needed in once)
    if not is_whole or not all(re.fullmatch(word, part) for part in words):
        raise InputError(f"{option} is {value!r}; expected a list of {', '.join(re.findall(r'(?<![)])[a-z]+', word))}")
    return words
