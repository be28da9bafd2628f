"""What `gfdeploy lift` is asked to make of the lifted poses."""

from dataclasses import dataclass, replace
from pathlib import Path

from graformer_deploy.motion.angles import check_has_angles
from graformer_deploy.motion.bones import check_height
from graformer_deploy.pose.skeleton import Skeleton


@dataclass(frozen=True)
class MotionOptions:
    smooth: bool = False
    height_m: float | None = None
    upright: bool = False
    angles: bool = False

    def for_output(self, out: Path) -> "MotionOptions":
        """With what the options and the format imply: BVH and TRC have a floor, and BVH has constant bones."""
        check_height(self.height_m)
        suffix = out.suffix.lower()
        smooth = self.smooth or self.height_m is not None or suffix == ".bvh"
        return replace(self, smooth=smooth, upright=self.upright or suffix in (".bvh", ".trc"))

    def check(self, skeleton: Skeleton) -> None:
        """Refuse, before any work, what this skeleton cannot give."""
        check_height(self.height_m, skeleton)
        if self.angles:
            check_has_angles(skeleton)
