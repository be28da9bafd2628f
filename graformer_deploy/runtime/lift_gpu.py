"""`lift` on GPU arrays: one launch on the fused backend, and one before and one after any other's network.

All that comes from the host goes by value in the launch, so a call copies nothing and can be captured in a CUDA graph.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.gpu_kernel import PRE_POST_PTX, TABLE, WARP
from graformer_deploy.errors import CheckError, InputError, UnavailableError
from graformer_deploy.pose.frontend import LiftBatch, Lifts, check_points_shape
from graformer_deploy.pose.geometry import MAX_MISFIT
from graformer_deploy.pose.lift_probes import lift_errors_mm, lift_probes, widest_layout
from graformer_deploy.runtime.cuda.arrays import BOOL, Borrowed, DeviceArray, on_gpu
from graformer_deploy.runtime.cuda.call import DeviceCall
from graformer_deploy.runtime.cuda.session import GpuRunner
from graformer_deploy.runtime.fused import FusedLauncher, LiftArguments, PrePostKernels, gpu_entry_point, table_bytes

_FLOAT_BYTES = 4
_CAMERA_NUMBERS = 9
_SIDES_A_LAUNCH = 64
_PROBES = 12
_NO_SCORES = Borrowed(0, (), (0, 0), "", None)


class _People(NamedTuple):
    """A call's arguments, once checked. Addresses are on the device, and 0 is none."""

    pixels: Borrowed
    scores: Borrowed
    table: int
    cameras: int
    lenses: np.ndarray
    """From the host, as (1, 12) or with a row for each person."""
    left_flags: int
    left: np.ndarray
    """From the host, as (1,) or with a value for each person."""
    min_score: float
    max_misfit: float

    def launches(self, most: int) -> Iterator[tuple[int, int]]:
        """The start and size of each launch. One has room for a single lens, and for the sides of 64 hands."""
        count = self.pixels.shape[0]
        cuts = [0, count]
        if len(self.lenses) > 1:
            cuts[1:1] = (1 + np.flatnonzero((self.lenses[1:] != self.lenses[:-1]).any(axis=1))).tolist()
        if len(self.left) > 1 and (self.left != self.left[0]).any():
            most = min(most, _SIDES_A_LAUNCH)
        for first, end in pairwise(cuts):
            for start in range(first, end, most):
                yield start, min(most, end - start)

    def arguments(self, start: int) -> LiftArguments:
        """For a launch whose first person is `start`."""
        return LiftArguments(
            table=self.table,
            scores=_row_address(self.scores, start),
            strides=(*self.pixels.strides[:2], *self.scores.strides),
            cameras=self.cameras + start * _CAMERA_NUMBERS * _FLOAT_BYTES if self.cameras else 0,
            left_flags=self.left_flags + start if self.left_flags else 0,
            left_bits=self._left_bits(start),
            min_score=self.min_score,
            max_misfit=self.max_misfit,
            lens=self.lenses[start if len(self.lenses) > 1 else 0].tolist(),
        )

    def _left_bits(self, start: int) -> int:
        if len(self.left) == 1:
            return 2**_SIDES_A_LAUNCH - 1 if self.left[0] else 0
        return int.from_bytes(np.packbits(self.left[start : start + _SIDES_A_LAUNCH], bitorder="little"), "little")


class GpuLift:
    def __init__(self, bundle: Bundle, runner: GpuRunner) -> None:
        self._frontend, self._runner = bundle.frontend, runner
        self._joints = self._frontend.skeleton.joints
        self._fused = runner.launcher if isinstance(runner.launcher, FusedLauncher) else None
        self._pre_post: PrePostKernels | None = None
        self._why_not = None
        if max(self._joints, self._frontend.table_rows) > WARP:
            self._why_not = f"lift on GPU arrays holds up to {WARP} joints; give it arrays on the host"
        elif self._fused is None and PRE_POST_PTX not in bundle.files:
            self._why_not = "this bundle cannot lift GPU arrays; compile it again with --target fused or tensorrt"
        else:
            self._table_addresses = self._upload_tables()
            if self._fused is None:
                self._pre_post = PrePostKernels(bundle.files[PRE_POST_PTX], gpu_entry_point(bundle))

    def lift(
        self,
        pixels: Any,
        layout: str | None = None,
        scores: Any = None,
        camera: Any = None,
        side: Any = None,
        min_score: float | None = None,
        max_misfit: float = MAX_MISFIT,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """`Lifter.lift`, for float32 pixels and scores on the GPU. They may be one (B, K, 3) array, or slices.

        Args:
            camera: A `Camera`, or a GPU array (B, 9) of `Camera.vector()` rows.
            side: As on the host, or a bool GPU array (B,) that is true for left hands.
            out: A contiguous GPU array (B, J, 3) for the poses.
            stream: A CUDA stream to queue the work on. With None, the result is complete on return.
        """
        if self._why_not:
            raise UnavailableError(self._why_not)
        runner = self._runner
        with runner.gpu:
            call = DeviceCall(pixels, stream, runner.stream)
            people = self._people(call, pixels, layout, scores, camera, side, min_score, max_misfit)
            shape = (people.pixels.shape[0], self._joints, 3)
            out = call.new_result(shape) if out is None else out
            first_pose = call.take_contiguous(out, "out", shape)
            for start, batch in people.launches(runner.launcher.max_batch):
                poses = first_pose + start * self._joints * 3 * _FLOAT_BYTES
                self._enqueue(_row_address(people.pixels, start), poses, batch, call.stream, people.arguments(start))
            call.finish()
        return out

    def check(self, inputs: np.ndarray, lift_on_host: Callable[[LiftBatch], Lifts], limit_mm: float) -> None:
        """Raise CheckError unless awkward people, made from these network inputs, get the poses of the host's path."""
        if self._why_not:
            return
        layout = widest_layout(self._frontend)
        batch = lift_probes(self._frontend, inputs[:_PROBES], layout)
        assert batch.scores is not None
        arrays = np.dstack([batch.pixels, batch.scores]), batch.lens[:, :_CAMERA_NUMBERS], batch.left
        points, cameras, left = map(DeviceArray.from_numpy, arrays)
        poses = self.lift(points, layout, camera=cameras, side=left).numpy()
        drift_mm = lift_errors_mm(poses, ~np.isnan(poses[:, 0, 0]), lift_on_host(batch)).mean()
        if not drift_mm <= limit_mm:
            raise CheckError(f"lift on GPU arrays drifts {drift_mm:.3g} mm from lift on the host; compile it again")

    def _upload_tables(self) -> dict[int, int]:
        """The address of each layout's table, by the identity of the one object that the front end keeps for it."""
        tables = [self._frontend.table(name) for name in self._frontend.layouts]
        first = self._runner.gpu.upload(self, b"".join(map(table_bytes, tables)))
        return {id(table): first + n * TABLE.itemsize for n, table in enumerate(tables)}

    def _people(
        self,
        call: DeviceCall,
        pixels: Any,
        layout: str | None,
        scores: Any,
        camera: Any,
        side: Any,
        min_score: float | None,
        max_misfit: float,
    ) -> _People:
        frontend, points = self._frontend, _take_rows(call, pixels, "pixels")
        table = frontend.table(layout, side, points.shape[1] if len(points.shape) == 3 else self._joints)
        check_points_shape(points.shape, table.count, layout or frontend.skeleton.name, scores is not None)
        count = points.shape[0]
        if count and points.strides[2] != 1:
            raise InputError("on the GPU, each point's y must follow its x in memory; copy pixels first")
        confidence = _NO_SCORES if scores is None else _take_rows(call, scores, "scores")
        if scores is not None and confidence.shape != points.shape[:2]:
            raise InputError(f"scores has shape {confidence.shape}; expected {points.shape[:2]}")
        if points.shape[2] == 3:
            confidence = points._replace(pointer=points.pointer + 2 * _FLOAT_BYTES, strides=points.strides[:2])
        cameras = left_flags = 0
        if on_gpu(camera):
            cameras, camera = call.take_contiguous(camera, "camera", (count, _CAMERA_NUMBERS)), None
        if on_gpu(side) and frontend.skeleton.is_hand:
            left_flags, side = call.take_contiguous(side, "side", (count,), BOOL), "right"
        return _People(
            pixels=points,
            scores=confidence,
            table=self._table_addresses[id(table)],
            cameras=cameras,
            lenses=frontend.lens(camera, count),
            left_flags=left_flags,
            left=frontend.left(side if count else "right", count),
            min_score=frontend.thresholds(min_score).min_score,
            max_misfit=max_misfit,
        )

    def _enqueue(self, pixels: int, poses: int, batch: int, stream: int, arguments: LiftArguments) -> None:
        if self._fused is not None:
            self._fused.enqueue(pixels, poses, batch, stream, arguments)
            return
        assert self._pre_post is not None
        with self._runner.buffers(batch, stream) as staging:
            self._pre_post.before(pixels, staging.inputs.device, batch, stream, arguments)
            staging.enqueue(batch, False, stream)
            self._pre_post.after(pixels, staging.outputs.device, poses, batch, stream, arguments)


def _take_rows(call: DeviceCall, array: Any, name: str) -> Borrowed:
    """An array that may have gaps. The kernel takes its strides as unsigned 32-bit numbers."""
    borrowed = call.take(array, name)
    if any(not 0 <= stride < 2**32 for stride in borrowed.strides):
        raise InputError(f"{name} is on the GPU, so it cannot run backwards or have such wide gaps; copy it first")
    return borrowed


def _row_address(array: Borrowed, row: int) -> int:
    return array.pointer + row * array.strides[0] * _FLOAT_BYTES
