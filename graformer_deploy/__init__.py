"""GraFormer, from 2D joints to 3D poses: `compile` a checkpoint to a bundle, and run it with `Lifter`."""

import importlib
from typing import TYPE_CHECKING

from graformer_deploy.errors import CheckError, GraformerError, InputError, UnavailableError

if TYPE_CHECKING:
    from graformer_deploy.compiler import compile
    from graformer_deploy.formats.writers.bvh import write_bvh
    from graformer_deploy.formats.writers.trc import write_trc
    from graformer_deploy.lifter import Lifter
    from graformer_deploy.model.options import ImportOptions
    from graformer_deploy.motion.motion import Motion
    from graformer_deploy.motion.smoothing import Smoother
    from graformer_deploy.motion.tracks import Tracker
    from graformer_deploy.pipeline import Pipeline
    from graformer_deploy.pose.camera import Camera

__version__ = "0.3.0"
__all__ = [
    "Camera",
    "CheckError",
    "GraformerError",
    "ImportOptions",
    "InputError",
    "Lifter",
    "Motion",
    "Pipeline",
    "Smoother",
    "Tracker",
    "UnavailableError",
    "compile",
    "write_bvh",
    "write_trc",
]

# Imported on first use, so that the command line starts quickly and only compiling needs torch.
_HOMES = {
    "Camera": "pose.camera",
    "compile": "compiler",
    "ImportOptions": "model.options",
    "Lifter": "lifter",
    "Motion": "motion.motion",
    "Pipeline": "pipeline",
    "Smoother": "motion.smoothing",
    "Tracker": "motion.tracks",
    "write_bvh": "formats.writers.bvh",
    "write_trc": "formats.writers.trc",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
