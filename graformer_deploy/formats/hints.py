"""What the user says about a file. Each field is one flag."""

from dataclasses import dataclass

from graformer_deploy.pose.camera import Camera

FULL_SCALES = {"fractions": 1.0, "percent": 100.0, "permille": 1000.0}
"""The coordinate of the image's far edge, in each unit other than pixels."""


@dataclass(frozen=True)
class Hints:
    """Each overrides the file, except that a layout may not contradict it. docs/input-formats.md gives the values."""

    layout: str | None = None
    image_size: tuple[float, float] | None = None
    focal_px: float | None = None
    side: str | None = None
    camera: Camera | None = None
    axes: str | None = None
    side_labels: str | None = None
    fps: float | None = None
    min_score: float | None = None
    columns: tuple[str, ...] | None = None  # what stands around the points, in one run of numbers
    values: tuple[str, ...] | None = None  # of one point; in the plural where all the x come before all the y
    score_scale: str | None = None
    coordinates: str | None = None
    mirrored: bool | None = None
    rotate: int | None = None  # degrees clockwise
    levels: tuple[str, ...] | None = None  # what an array's or a tree's outer levels run over
    frames_by: str | None = None
    time_unit: str | None = None
    ids: str | None = None
    size_check: bool = True
