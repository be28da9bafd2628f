"""What the user says about a file."""

from dataclasses import dataclass
from typing import Literal

from graformer_deploy.formats.reading import Axes
from graformer_deploy.pose.camera import Camera


@dataclass(frozen=True)
class Hints:
    """Each overrides the file, except that a layout may not contradict it."""

    layout: str | None = None
    image_size: tuple[float, float] | None = None
    focal_px: float | None = None
    side: str | None = None
    camera: Camera | None = None
    axes: Axes | None = None
    side_labels: Literal["true", "swapped"] | None = None
    fps: float | None = None
    min_score: float | None = None
