"""The fused kernel and the two kernels of pre- and post-processing, launched through the CUDA driver."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graformer_deploy.bundle import gpu_kernel
from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.entry_points import EntryPoint
from graformer_deploy.bundle.gpu_kernel import ARGUMENTS, BLOCK_POSES, BLOCK_THREADS, GPU_KERNEL, LENS, TABLE, Kernel
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import UnavailableError
from graformer_deploy.pose.frontend import LayoutTable
from graformer_deploy.pose.geometry import MAX_MISFIT
from graformer_deploy.runtime.cuda.driver import api, checked, current_gpu
from graformer_deploy.runtime.cuda.session import GpuRunner

_STRIDES = ("inputs_person_stride", "inputs_point_stride", "scores_person_stride", "scores_point_stride")


@dataclass(frozen=True)
class LiftArguments:
    """What a launch needs, beyond the pixels, to do all of `lift`. Addresses are on the device, and 0 is none."""

    table: int
    """The address of the layout's `table_bytes`."""
    scores: int = 0
    strides: Sequence[int] = (0, 0, 0, 0)
    """In floats: from one person to the next and from one point to the next, in the pixels and then in the scores."""
    cameras: int = 0
    """(B, 9) floats, as the lift graph takes them. They take the place of `lens`."""
    left_flags: int = 0
    """(B,) bytes, nonzero for a left hand. They take the place of `left_bits`."""
    left_bits: int = 0
    """Person `i` is a left hand if bit `i % 64` is set."""
    min_score: float = math.nan
    """NaN for the model's own."""
    max_misfit: float = MAX_MISFIT
    lens: Sequence[float] = (0.0,) * len(LENS)
    """The values that `LENS` names. A focal length of zero means no camera."""

    @cached_property
    def by_name(self) -> dict[str, Any]:
        return vars(self) | dict(zip((*_STRIDES, *LENS), (*self.strides, *self.lens), strict=True))


_BARE_NETWORK = LiftArguments(table=0)


def table_bytes(layout: LayoutTable) -> bytes:
    """A layout as the kernels read it."""
    rows, joints = layout.weights.shape
    table = np.zeros((), TABLE)
    table["points"][:rows] = layout.points
    table["weights"][:rows, :joints] = layout.weights
    return table.tobytes()


def kernel_for(kernels: list[Kernel], arch: int) -> Kernel:
    """The newest that a GPU of this architecture can run."""
    if fitting := [kernel for kernel in kernels if kernel.arch <= arch]:
        return max(fitting, key=lambda kernel: kernel.arch)
    oldest = min(kernel.arch for kernel in kernels)
    raise UnavailableError(f"the fused kernel is for sm_{oldest} and later, not sm_{arch}")


def block_count(batch: int, block_poses: int, multiprocessors: int) -> int:
    """Whole waves of a block for each multiprocessor. The kernel deals the poses out, so the blocks fill evenly."""
    waves = math.ceil(batch / (block_poses * multiprocessors))
    return min(batch, waves * multiprocessors)


class _Module:
    """PTX, assembled for this GPU. The driver keeps the result in its own cache."""

    def __init__(self, ptx: bytes, entry: EntryPoint) -> None:
        self.entry = entry
        cuda, gpu = api(), current_gpu()
        with gpu:
            self.handle = gpu.own(self, checked(cuda.cuModuleLoadData(ptx + b"\0")), cuda.cuModuleUnload)


class _Entry:
    """One of a module's kernels, and room for its arguments. The driver copies them at each launch."""

    def __init__(self, module: _Module, name: str, block_poses: int, threads: int) -> None:
        self._module, self._block_poses, self._block = module, block_poses, (threads, 1, 1)
        self._cuda, self._gpu, self._lock = api(), current_gpu(), threading.Lock()
        with self._gpu:
            self._function = checked(self._cuda.cuModuleGetFunction(module.handle, name.encode()))
        self._in_order, self._record = module.entry.ordering(known=ARGUMENTS), module.entry.record()
        self._values = np.zeros(self._record.size, np.uint8)
        self._addresses = np.array([self._values.ctypes.data + offset for offset in module.entry.offsets()], np.uint64)
        self._first_address = self._addresses.ctypes.data

    def launch(self, inputs: int, poses: int, constants: int, batch: int, stream: Any, lift: LiftArguments) -> None:
        grid = (block_count(batch, self._block_poses, self._gpu.multiprocessors), 1, 1)
        arguments = lift.by_name | {"inputs": inputs, "poses": poses, "constants": constants, "batch": batch}
        with self._lock:
            self._record.pack_into(self._values.data, 0, *self._in_order(arguments))
            checked(self._cuda.cuLaunchKernel(self._function, *grid, *self._block, 0, stream, self._first_address, 0))


class FusedLauncher:
    max_batch = 16_384
    any_address = True

    def __init__(
        self, kernels: list[Kernel], constants: bytes, files: Mapping[str, bytes], entry: EntryPoint = GPU_KERNEL
    ) -> None:
        gpu = current_gpu()
        kernel = kernel_for(kernels, gpu.arch)
        self._entry = _Entry(_Module(files[kernel.file], entry), kernel.entry, kernel.poses, kernel.threads)
        self._constants = gpu.upload(self, constants)

    def enqueue(self, inputs: int, outputs: int, batch: int, stream: Any, lift: LiftArguments | None = None) -> None:
        """One launch, from normalised joints or, with `lift`, from a detector's pixels."""
        self._entry.launch(inputs, outputs, self._constants, batch, stream, lift or _BARE_NETWORK)


class PrePostKernels:
    """`lift` round a network that another backend runs: one launch before it and one after."""

    def __init__(self, ptx: bytes, entry: EntryPoint = GPU_KERNEL) -> None:
        module = _Module(ptx, entry)
        self._before = _Entry(module, gpu_kernel.BEFORE_ENTRY, BLOCK_POSES, BLOCK_THREADS)
        self._after = _Entry(module, gpu_kernel.AFTER_ENTRY, BLOCK_POSES, BLOCK_THREADS)

    def before(self, pixels: int, network_inputs: int, batch: int, stream: Any, lift: LiftArguments) -> None:
        self._before.launch(pixels, network_inputs, 0, batch, stream, lift)

    def after(
        self, pixels: int, network_outputs: int, poses: int, batch: int, stream: Any, lift: LiftArguments
    ) -> None:
        """It works out each person's view again from the pixels, so nothing is kept between the two launches."""
        self._after.launch(pixels, poses, network_outputs, batch, stream, lift)


def gpu_entry_point(bundle: Bundle) -> EntryPoint:
    return bundle.manifest.entry_points.get("gpu_kernel", GPU_KERNEL)


def runnable(artifacts: list[Artifact]) -> list[Artifact]:
    for artifact in artifacts:
        kernel_for(artifact.kernels, current_gpu().arch)
    return artifacts


def open_runner(bundle: Bundle, artifact: Artifact, threads: int | None) -> GpuRunner:
    launcher = FusedLauncher(artifact.kernels, bundle.files[artifact.file], bundle.files, gpu_entry_point(bundle))
    return GpuRunner(launcher, bundle.manifest.skeleton.joints)
