"""Options that several commands share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from graformer_deploy.errors import InputError
from graformer_deploy.runtime.backends import BACKENDS, backend_name

if TYPE_CHECKING:
    from graformer_deploy.formats.hints import Hints

Json = Annotated[bool, Option("--json", help="Print only JSON.")]
BundlePath = Annotated[Path, Argument(help="A bundle's directory.")]
Model = Annotated[str, Argument(help="body, body-small, hand, a checkpoint (ours or official) or a bundle.")]
Backend = Annotated[str | None, Option(help=f"One of {', '.join(BACKENDS)}.")]
Threads = Annotated[int | None, Option(min=1, help="CPU threads. By default, every core.")]

Layout = Annotated[str | None, Option(help="The file's joint order, such as coco17, where it does not say.")]
ImageSize = Annotated[str | None, Option(metavar="WxH", help="The size in pixels of the file's images.")]
Focal = Annotated[float | None, Option("--focal-px", help="The camera's focal length in pixels.")]
CameraFile = Annotated[
    Path | None, Option("--camera", help="A calibration: OpenCV's YAML or JSON, ROS's camera_info, or an npz.")
]
Axes = Annotated[
    str | None, Option(help="xy (x, then y down), yx (as MoveNet has them) or y-up, where the file does not say.")
]
Side = Annotated[str | None, Option(help="left or right, for hands.")]

Heads = Annotated[int | None, Option(min=1, help="Official checkpoints: attention heads (4).")]
SkeletonName = Annotated[
    str | None, Option("--skeleton", help="Official checkpoints: body16, h36m17, hand21 or edges like 0-1,1-2.")
]
Units = Annotated[str | None, Option(help="Official checkpoints: m or mm, the units they give.")]
Normalisation = Annotated[str | None, Option(help="Official checkpoints: image or pixels:WxH, what they take.")]
PoseRadius = Annotated[float | None, Option(help="Official checkpoints: the size of their training poses (0.2).")]


def hints(
    layout: str | None,
    image_size: str | None,
    focal_px: float | None,
    side: str | None,
    camera: Path | None = None,
    axes: str | None = None,
) -> "Hints":
    """The options that describe a file of 2D points, checked."""
    from graformer_deploy.formats.hints import Hints
    from graformer_deploy.pose.camera import Camera

    size = re.fullmatch(r"(\d{1,9})\s*[x\N{MULTIPLICATION SIGN},]\s*(\d{1,9})", (image_size or "").strip().lower())
    if image_size is not None and size is None:
        raise InputError(f"the image size is {image_size!r}; expected WxH, such as 1920x1080")
    return Hints(
        layout=layout and layout.lower(),
        image_size=(int(size[1]), int(size[2])) if size else None,
        focal_px=focal_px,
        side=side and side.lower(),
        camera=None if camera is None else Camera.load(camera),
        axes=one_of("--axes", axes, ("xy", "yx", "y-up")),
    )


def one_of(option: str, value: str | None, choices: tuple[str, ...]) -> Any:
    if value is not None and value.lower() not in choices:
        raise InputError(f"{option} is {value!r}; expected {' or '.join(choices)}")
    return value and value.lower()


def positive(option: str, value: float | None) -> Any:
    if value is not None and not value > 0:
        raise InputError(f"{option} is {value}; expected a positive number")
    return value


def one_backend(name: str | None) -> str | None:
    """None for every backend."""
    return None if name in (None, "auto") else backend_name(str(name))
