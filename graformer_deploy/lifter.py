"""2D joints in, 3D poses out."""

import logging
import math
import os
import pickle
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.bundle.withdrawn import UPGRADE
from graformer_deploy.cache import open_model
from graformer_deploy.errors import InputError
from graformer_deploy.export.strip import strip
from graformer_deploy.pose.arguments import is_short, numbers, positive_misfit
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.frontend import LiftBatch, Lifts, Side, check_finite
from graformer_deploy.pose.geometry import MAX_INPUT, MAX_MISFIT
from graformer_deploy.pose.people import People
from graformer_deploy.runtime.backends import BACKENDS
from graformer_deploy.runtime.cuda.arrays import on_gpu
from graformer_deploy.runtime.cuda.session import GpuRunner
from graformer_deploy.runtime.frontends import fastest_frontend
from graformer_deploy.runtime.lift_gpu import GpuLift
from graformer_deploy.runtime.runner import describe, faults_as_unavailable, open_checked, runnable_artifacts

_log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 16_384  # keeps the memory for temporaries flat
_NUMBER_OR_NONE = (int, float, np.number, type(None))


class Lifter:
    """A model on one backend. It is safe to call from several threads, and can be pickled for worker processes.

    Poses are float32 metres in the camera's axes (x right, y down, z away), with the root at the origin.
    `joint_names` are their joints', and `bones` has a joint and its parent for each but the root, parents first.
    """

    def __init__(self, bundle: Bundle, artifact: Artifact, threads: int | None = None) -> None:
        self.runner = open_checked(bundle, artifact, threads)
        self.frontend = bundle.frontend
        self.joint_names = bundle.manifest.skeleton.joint_names
        self.bones = bundle.manifest.skeleton.bones
        self.backend, self.precision, self.device = str(artifact.backend), artifact.precision, self.runner.device
        self.description = describe(bundle, artifact, self.runner)
        self.processing = fastest_frontend(bundle)
        self._gpu_lift = GpuLift(bundle, self.runner) if isinstance(self.runner, GpuRunner) else None
        if self._gpu_lift is not None:
            # Rounding in the pre-processing can change each of the network's own roundings, on both paths.
            on_host, limit_mm = partial(self._lift_rows, max_misfit=MAX_MISFIT), 2 * artifact.probe_limit_mm
            with faults_as_unavailable(f"{self.backend} cannot lift GPU arrays"):
                self._gpu_lift.check(bundle.probes[0], on_host, limit_mm)
        _warn_if_gaps_go_unfilled(bundle)
        self._input_shape = (len(self.joint_names), 2)
        self._opened_from = (strip(bundle, [self.backend]), self.backend, self.precision, threads)

    def __repr__(self) -> str:
        return f"<Lifter: {self.description}>"

    def __reduce__(self) -> tuple:
        return _reopen, (pickle.dumps(self._opened_from),)

    @classmethod
    def load(cls, model: str | Path = "body", backend: str = "auto", threads: int | None = None) -> "Lifter":
        """Open a model on a backend that passes its probe poses.

        Args:
            model: A bundle's directory, or a built-in model or checkpoint, which is compiled once into a cache.
            backend: `auto` takes the first that passes. One that is asked for by name is never swapped.
            threads: How many share a large batch on the CPU. The default is every core that the process may use.
        """
        if not isinstance(model, str | os.PathLike):
            raise InputError(f"model is {model!r}; expected a path, or a built-in model's name such as 'body'")
        if not isinstance(backend, str):
            raise InputError(f"backend is {backend!r}; expected auto or one of: {', '.join(BACKENDS)}")
        if threads is not None and not (isinstance(threads, int | np.integer) and threads >= 1):
            raise InputError(f"threads is {threads!r}; expected a whole number, at least 1")
        lifter = open_model(model, backend, lambda bundle, artifact: cls(bundle, artifact, threads))
        _log.info("Running %s.", lifter.description)
        return lifter

    def run(self, x: Any, out: Any = None, stream: Any = None) -> Any:
        """The bare network: normalised joints (B, J, 2) to poses (B, J, 3).

        Args:
            x: An array on the host or, for the fused and TensorRT backends, on the GPU, where it is not checked.
            out: For GPU arrays, one to hold the poses.
            stream: For GPU arrays, a CUDA stream to queue the work on. With None, the result is complete on return.
        """
        if not isinstance(x, np.ndarray) and on_gpu(x):
            if not isinstance(self.runner, GpuRunner):
                raise self._needs_gpu_backend()
            return self.runner.run_on_device(x, out, stream)
        _refuse_gpu_arguments(out, stream)
        inputs = numbers(x, "the input", np.float32)
        if inputs.shape[1:] != self._input_shape:
            expected = f"(batch, {len(self.joint_names)}, 2)"
            raise InputError(
                f"the input has shape {inputs.shape}; expected {expected}. For a detector's points use lift()"
            )
        if not len(inputs):
            return np.empty((0, len(self.joint_names), 3), np.float32)
        _check_normalised(inputs)
        return check_finite(self.runner.run(np.ascontiguousarray(inputs)))

    def lift(
        self,
        pixels: Any,
        layout: str | None = None,
        image_size: ArrayLike | None = None,
        scores: Any = None,
        focal_px: ArrayLike | None = None,
        side: Side = None,
        min_score: float | None = None,
        *,
        camera: Camera | None = None,
        max_misfit: float = MAX_MISFIT,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """A detector's points to poses (B, J, 3). A person who cannot be lifted comes back as NaN.

        Args:
            pixels: (B, K, 2), or (B, K, 3) with a score for each point, or [] for nobody. NaN, (0, 0), sentinels such
                as (-1, -1) and masked values are missing points.
            layout: The order of the K points, such as `coco17`. It may be left out if only one layout has K.
            image_size: (width, height), once or for each person. Short for `camera=Camera(image_size, focal_px)`.
            scores: (B, K), the detector's confidence from 0 to 1.
            focal_px: Once or for each person.
            side: For hands, `left` or `right`, once or for each.
            min_score: A point scored below this is missing. By default one below 0.3 is used if it is a likely guess.
            camera: What took the picture. With none, each person is taken to be on the camera's axis.
            max_misfit: The largest reprojection error of a valid pose, as a share of the person's size.
            out, stream: As for `run`, if the pixels are on the GPU. Then `camera` and `side` may be there too.
        """
        camera, max_misfit = _chosen_camera(camera, image_size, focal_px), positive_misfit(max_misfit)
        if not isinstance(pixels, np.ndarray) and on_gpu(pixels):
            if self._gpu_lift is None:
                raise self._needs_gpu_backend()
            return self._gpu_lift.lift(pixels, layout, scores, camera, side, min_score, max_misfit, out, stream)
        _refuse_gpu_arguments(out, stream)
        batch = self.frontend.batch(pixels, layout, scores, camera, side, min_score)
        if not 0 < len(batch.pixels) <= _ROWS_AT_ONCE:
            return self._lift(batch, max_misfit).poses
        # A live loop need not pay for the other results.
        poses = self.processing.poses(batch, self.runner.run, max_misfit)
        if math.isnan(poses[0, 0, 0]) and np.isnan(poses[:, 0, 0]).all():
            self.frontend.refuse_wrong_units(batch)
        return poses

    def lift_in_full(
        self,
        pixels: ArrayLike,
        layout: str | None = None,
        image_size: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        focal_px: ArrayLike | None = None,
        side: Side = None,
        min_score: float | None = None,
        *,
        camera: Camera | None = None,
        max_misfit: float = MAX_MISFIT,
    ) -> Lifts:
        """`lift`, with each person's root, validity, seen joints and misfit from the same pass."""
        camera = _chosen_camera(camera, image_size, focal_px)
        batch = self.checked_batch(pixels, layout, scores, camera, side, min_score)
        return self._lift(batch, max_misfit)

    def lift_people(self, people: People, min_score: float | None = None, max_misfit: float = MAX_MISFIT) -> Lifts:
        """`lift_in_full` for a set of people, as a file gives them."""
        if people.keypoints_px is None:
            raise InputError(f"{people.name} holds no 2D points (keypoints_px)")
        arguments = (people.keypoints_px, people.layout, people.scores, people.camera, people.side, min_score)
        return self._lift(self.frontend.batch(*arguments), max_misfit)

    def lift_graph_inputs(
        self, points: ArrayLike, camera: ArrayLike, left: ArrayLike | None = None, layout: str | None = None
    ) -> Lifts:
        """What the lift graph gives for its own inputs. As there, a bad value spoils only its own person.

        Args:
            points: (B, K, 3), as x, y and score.
            camera: (B, 9), as `Camera.vector` gives them, or zeros for no camera.
            left: (B,), for hands.
            layout: The order of the K points.
        """
        return self._lift_rows(self.frontend.graph_batch(points, camera, left, layout), MAX_MISFIT)

    def locate(
        self,
        poses: ArrayLike,
        pixels: ArrayLike,
        layout: str | None = None,
        image_size: ArrayLike | None = None,
        scores: ArrayLike | None = None,
        focal_px: ArrayLike | None = None,
        side: Side = None,
        min_score: float | None = None,
        *,
        camera: Camera | None = None,
    ) -> np.ndarray:
        """Each root's position (B, 3) in the camera's frame, from `lift`'s poses and the arguments it was given.

        The model gives people an average size, so one who is 10% taller is placed 10% nearer.
        """
        camera = _chosen_camera(camera, image_size, focal_px)
        batch = self.checked_batch(pixels, layout, scores, camera, side, min_score)
        if camera is None or camera.focal_px is None:
            raise InputError("placing a person needs both image_size and focal_px, or a camera with a focal length")
        poses, shape = numbers(poses, "poses"), (len(batch.pixels), len(self.joint_names), 3)
        if poses.shape != shape and not poses.size == len(batch.pixels) == 0:
            raise InputError(f"poses has shape {poses.shape}; expected {shape}, as lift() gives")
        if not len(batch.pixels):
            return np.empty((0, 3), np.float32)
        return self.processing.locate(batch, poses)

    def checked_batch(
        self,
        pixels: ArrayLike,
        layout: str | None,
        scores: ArrayLike | None,
        camera: Camera | None,
        side: Side,
        min_score: float | None,
    ) -> LiftBatch:
        """`lift`'s arguments, which must be on the host."""
        if not isinstance(pixels, np.ndarray) and on_gpu(pixels):
            raise InputError("pixels is on a GPU, where only lift() and run() work; copy it to the host")
        return self.frontend.batch(pixels, layout, scores, camera, side, min_score)

    def lift_and_survey(self, batch: LiftBatch, max_misfit: float) -> tuple[Lifts, np.ndarray]:
        """For a `Pipeline`: one frame's lifts, and each person's extent (B, 3)."""
        if not len(batch.pixels):
            return Lifts.empty(0, len(self.joint_names)), np.empty((0, 3))
        lifts, extents = self.processing.lift_and_survey(batch, self.runner.run, max_misfit)
        if not (lifts.valid[0] or lifts.valid.any()):
            self.frontend.refuse_wrong_units(batch)
        return lifts, extents

    def _lift(self, batch: LiftBatch, max_misfit: float) -> Lifts:
        lifts = self._lift_rows(batch, positive_misfit(max_misfit))
        if not lifts.valid.any():
            self.frontend.refuse_wrong_units(batch)
        return lifts

    def _lift_rows(self, batch: LiftBatch, max_misfit: float) -> Lifts:
        count = len(batch.pixels)
        if 0 < count <= _ROWS_AT_ONCE:
            return self.processing.lift(batch, self.runner.run, max_misfit)
        lifts = Lifts.empty(count, len(self.joint_names))
        for start in range(0, count, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            parts = self.processing.lift(batch.rows(rows), self.runner.run, max_misfit)
            for whole, part in zip(lifts, parts, strict=True):
                whole[rows] = part
        return lifts

    def _needs_gpu_backend(self) -> InputError:
        return InputError(f"the input is on a GPU, which needs the fused or tensorrt backend, not {self.backend}")


def _warn_if_gaps_go_unfilled(bundle: Bundle) -> None:
    """A stored bundle keeps its results, even these."""
    manifest = bundle.manifest
    if manifest.format_version < 3 and manifest.normalisation.kind == "image":
        upgrade = UPGRADE.format(precision=manifest.precision)
        _log.warning("This bundle's model gives wrong poses for people with hidden joints; %s.", upgrade)


def _chosen_camera(camera: Camera | None, image_size: Any, focal_px: Any) -> Camera | None:
    if image_size is None and focal_px is None:
        return camera
    if camera is not None:
        raise InputError("camera= takes the place of image_size and focal_px; give one or the other")
    if isinstance(image_size, np.ndarray) and image_size.ndim == 1:
        image_size = image_size.tolist()
    match image_size:  # a live loop gives the same few numbers on every frame
        case [int() | float() as width, int() | float() as height] if isinstance(focal_px, _NUMBER_OR_NONE):
            return _remembered_camera((width, height), focal_px)
    return Camera.of(image_size, focal_px)


_remembered_camera = lru_cache(maxsize=64)(Camera.of)  # checking a camera takes longer than lifting a person


def _refuse_gpu_arguments(out: Any, stream: Any) -> None:
    if out is not None or stream is not None:
        raise InputError("out= and stream= are for GPU arrays; leave them out for arrays on the host")


def _check_normalised(inputs: np.ndarray) -> None:
    if is_short(inputs, MAX_INPUT):
        return
    if not -MAX_INPUT <= inputs.min() <= inputs.max() <= MAX_INPUT:
        if not np.isfinite(inputs).all():
            raise InputError("the input holds NaN or infinity; run() needs finite values, lift() fills gaps")
        raise InputError(f"the input reaches {np.abs(inputs).max():g}, like pixels; for those use lift()")


@lru_cache(maxsize=4)  # a pool of workers is sent the same Lifter with every task
def _reopen(pickled: bytes) -> Lifter:
    bundle, backend, precision, threads = pickle.loads(pickled)
    artifacts = runnable_artifacts(bundle, backend)
    return Lifter(bundle, next((each for each in artifacts if each.precision == precision), artifacts[0]), threads)
