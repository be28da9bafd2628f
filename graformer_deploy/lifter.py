"""2D joints in, 3D poses out."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.cache import bundle_for
from graformer_deploy.errors import CheckError, InputError, UnavailableError
from graformer_deploy.pose.arguments import numbers
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.geometry import MAX_INPUT, locate_roots
from graformer_deploy.runtime.cuda.arrays import on_gpu
from graformer_deploy.runtime.cuda.session import GpuRunner
from graformer_deploy.runtime.runner import backend_name, open_checked, worth_running

_log = logging.getLogger(__name__)


class Lifter:
    """A model on one backend. It is safe to call from several threads.

    Poses are float32 metres in the camera's axes (x right, y down, z away), with the root at the origin.
    """

    def __init__(self, bundle: Bundle, artifact: Artifact, threads: int | None = None) -> None:
        self.runner = open_checked(bundle, artifact, threads)
        self.frontend = bundle.frontend
        self.joint_names = bundle.manifest.skeleton.joint_names
        self.backend, self.precision, self.device = str(artifact.backend), artifact.precision, self.runner.device
        self.description = f"{self.backend} {self.precision} on {self.device}"
        if self.precision == "fp32" != bundle.manifest.precision:
            self.description += f" (the bundle is {bundle.manifest.precision}, but a CPU runs the FP32 graph faster)"

    def __repr__(self) -> str:
        return f"<Lifter: {self.description}>"

    @classmethod
    def load(cls, model: str | Path = "body", backend: str = "auto", threads: int | None = None) -> "Lifter":
        """Open a bundle, or a built-in model or checkpoint, which is compiled once into the user's cache.

        `auto` takes the first backend that passes the probe poses; one asked for by name is never swapped.
        `threads` is for ONNX Runtime, which by default uses every core that the process may.
        """
        if threads is not None and threads < 1:
            raise InputError(f"threads is {threads}; expected at least 1")
        bundle = bundle_for(model, None if backend == "auto" else backend_name(backend))
        *earlier, last = bundle.manifest.backend_order if backend == "auto" else [backend_name(backend)]
        for name in earlier:
            try:
                return cls._on(bundle, name, threads)
            except (UnavailableError, CheckError) as error:
                _log.log(logging.WARNING if isinstance(error, CheckError) else logging.INFO, "Not %s: %s", name, error)
        return cls._on(bundle, last, threads)

    @classmethod
    def _on(cls, bundle: Bundle, backend: str, threads: int | None) -> "Lifter":
        lifter = cls(bundle, worth_running(bundle, backend)[0], threads)
        _log.info("Running %s.", lifter.description)
        return lifter

    def run(self, x: Any, out: Any = None) -> Any:
        """The bare network: normalised joints (B, J, 2) to poses (B, J, 3).

        The fused and TensorRT backends also take a GPU array and give one back, in `out` if that is given.
        Its values stay on the GPU and so are not checked.
        """
        if not isinstance(x, np.ndarray) and on_gpu(x):
            if not isinstance(self.runner, GpuRunner):
                raise InputError(
                    f"the input is on a GPU, which needs the fused or tensorrt backend, not {self.backend}"
                )
            return self.runner.run_on_device(x, out)
        if out is not None:
            raise InputError("out= is for GPU arrays; leave it out for arrays on the host")
        inputs, joints = numbers(x, "the input", None), len(self.joint_names)
        if inputs.ndim != 3 or inputs.shape[1:] != (joints, 2):
            raise InputError(
                f"the input has shape {inputs.shape}; expected (batch, {joints}, 2). For a detector's points use lift()"
            )
        if inputs.size and not -MAX_INPUT <= inputs.min() <= inputs.max() <= MAX_INPUT:
            if not np.isfinite(inputs).all():
                raise InputError("the input holds NaN or infinity; run() needs finite values, lift() fills gaps")
            raise InputError(f"the input reaches {np.abs(inputs).max():g}, like pixels; for those use lift()")
        return self._network(inputs)

    def lift(
        self,
        pixels: ArrayLike,
        layout: str | None = None,
        image_size: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        focal_px: ArrayLike | None = None,
        side: str | Sequence[str] | np.ndarray | None = None,
        min_score: float | None = None,
    ) -> np.ndarray:
        """A detector's points (B, K, 2) to poses (B, J, 3). A person with too few joints comes back as NaN.

        NaN, (0, 0) or a score below `min_score` (0.3) marks a missing point. `image_size` is (width, height);
        without it each person is taken to be on the camera's axis. Hands need `side`, `left` or `right`.
        """
        joints, found = self.frontend.joints(pixels, layout, scores, side, min_score)
        view = self.frontend.view(joints, found, Camera.of(image_size, focal_px, len(joints)), side)
        if view.valid.all():
            return self._network(view.inputs) @ view.rotation.astype(np.float32)
        poses = np.full((*found.shape, 3), np.nan, np.float32)
        poses[view.valid] = self._network(view.inputs[view.valid]) @ view.rotation[view.valid].astype(np.float32)
        return poses

    def locate(
        self,
        poses: ArrayLike,
        pixels: ArrayLike,
        layout: str | None = None,
        image_size: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        focal_px: ArrayLike | None = None,
        side: str | Sequence[str] | np.ndarray | None = None,
        min_score: float | None = None,
    ) -> np.ndarray:
        """Each root's position (B, 3) in the camera's frame, from `lift`'s poses and the arguments it was given.

        The model gives people an average size, so one who is 10% taller is placed 10% nearer.
        """
        if image_size is None or focal_px is None:
            raise InputError("placing a person needs both image_size and focal_px")
        joints, found = self.frontend.joints(pixels, layout, scores, side, min_score)
        if (poses := numbers(poses, "poses")).shape != (*found.shape, 3):
            raise InputError(f"poses has shape {poses.shape}; expected {(*found.shape, 3)}, as lift() gives")
        camera = Camera.of(image_size, focal_px, len(joints))
        assert camera is not None
        return locate_roots(poses, self.frontend.image_plane(joints, camera), found)

    def _network(self, inputs: np.ndarray) -> np.ndarray:
        if not len(inputs):
            return np.empty((0, len(self.joint_names), 3), np.float32)
        poses = self.runner.run(np.ascontiguousarray(inputs, np.float32))
        if not np.isfinite(poses).all():
            raise CheckError(f"{self.backend} overflowed {self.precision} on this input; compile with --precision fp32")
        return poses
