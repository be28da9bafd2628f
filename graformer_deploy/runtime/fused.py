"""The fused kernel, launched through the CUDA driver."""

from typing import Any

import numpy as np

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.manifest import Artifact, Kernel
from graformer_deploy.errors import UnavailableError
from graformer_deploy.runtime.cuda.driver import api, checked, current_gpu
from graformer_deploy.runtime.cuda.session import GpuRunner


def kernels_for(kernels: list[Kernel], arch: int) -> list[Kernel]:
    """Those that this GPU can run, fewest poses first. Ada (sm_89) also runs desktop Ampere's (sm_86)."""
    if arch == 89 and all(kernel.arch != arch for kernel in kernels):
        arch = 86
    return sorted((kernel for kernel in kernels if kernel.arch == arch), key=lambda kernel: kernel.poses)


def choose(kernels: list[Kernel], batch: int, multiprocessors: int) -> Kernel:
    """The narrowest kernel that covers the batch in one wave; past that the widest, which reads the weights least."""
    return next((kernel for kernel in kernels if batch <= kernel.poses * multiprocessors), kernels[-1])


class FusedLauncher:
    max_batch = 16_384
    any_address = True

    def __init__(self, kernels: list[Kernel], constants: bytes, files: dict[str, bytes]) -> None:
        cuda, self._gpu = api(), current_gpu()
        self._kernels = kernels_for(kernels, self._gpu.arch)
        if not self._kernels:
            built, here = ", ".join(sorted({f"sm_{kernel.arch}" for kernel in kernels})), f"sm_{self._gpu.arch}"
            raise UnavailableError(
                f"the fused kernel is for {built} and this GPU is {here}; compile with --arch {here}"
            )
        self._loaded = {}
        with self._gpu:
            base = self._gpu.allocate(self, len(constants))
            checked(cuda.cuMemcpyHtoD(base, constants, len(constants)))
            for kernel in self._kernels:
                module = self._gpu.own(self, checked(cuda.cuModuleLoadData(files[kernel.file])), cuda.cuModuleUnload)
                function = checked(cuda.cuModuleGetFunction(module, kernel.entry.encode()))
                shared = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                checked(cuda.cuFuncSetAttribute(function, shared, kernel.shared_bytes))
                # A 64-bit slot for each argument; the batch is the low half of its own.
                values = np.array([0, 0, *(base + at for at in kernel.offsets), 0, *[0] * kernel.null_pointers], "u8")
                addresses = np.array([values.ctypes.data + 8 * n for n in range(len(values))], "u8")
                self._loaded[kernel.file] = function, values, addresses

    def enqueue(self, inputs: int, outputs: int, batch: int, stream: Any) -> None:
        kernel = choose(self._kernels, batch, self._gpu.multiprocessors)
        function, values, addresses = self._loaded[kernel.file]
        values[0], values[1], values[2 + len(kernel.offsets)] = inputs, outputs, batch
        grid, block = (-(-batch // kernel.poses), 1, 1), (kernel.threads, 1, 1)
        checked(api().cuLaunchKernel(function, *grid, *block, kernel.shared_bytes, stream, addresses.ctypes.data, 0))

    def capturable(self, batch: int, stream: Any) -> bool:
        return True


def open_runner(bundle: Bundle, artifact: Artifact, threads: int | None) -> GpuRunner:
    launcher = FusedLauncher(artifact.kernels, bundle.files[artifact.file], bundle.files)
    return GpuRunner(launcher, bundle.manifest.skeleton.joints)
