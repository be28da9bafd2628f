"""What `gfdeploy lift` is asked to make of the lifted poses."""

from dataclasses import dataclass, replace
from pathlib import Path

from graformer_deploy.errors import InputError
from graformer_deploy.motion.angles import check_has_angles
from graformer_deploy.motion.bones import check_height
from graformer_deploy.pose.skeleton import Skeleton


@dataclass(frozen=True)
class MotionOptions:
    smooth: bool = False
    height_m: float | None = None
    upright: bool = False
    angles: bool = False
    tilt_deg: float | None = None
    travel: str | None = None

    def for_output(self, out: Path) -> "MotionOptions":
        """With what the options and the format imply: BVH and TRC have a floor, and BVH has constant bones."""
        check_height(self.height_m)
        check_tilt_and_travel(self.tilt_deg, self.travel)
        suffix = out.suffix.lower()
        smooth = self.smooth or self.height_m is not None or self.travel == "feet" or suffix == ".bvh"
        upright = self.upright or self.tilt_deg is not None or self.travel is not None or suffix in (".bvh", ".trc")
        return replace(self, smooth=smooth, upright=upright)

    def check(self, skeleton: Skeleton) -> None:
        """Refuse, before any work, what this skeleton cannot give."""
        check_height(self.height_m, skeleton)
        if self.angles:
            check_has_angles(skeleton)


def check_tilt_and_travel(tilt_deg: float | None, travel: str | None) -> None:
    if tilt_deg is not None and not -90 <= tilt_deg <= 90:
        raise InputError(f"the camera's tilt is {tilt_deg:g}; expected degrees from -90 (looking up) to 90 (down)")
    if travel not in (None, "camera", "feet"):
        raise InputError(f"travel is {travel!r}; expected camera or feet")
