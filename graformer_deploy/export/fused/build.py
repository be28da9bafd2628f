"""Choosing the kernel's tilings for each GPU, and packing their constants into one file."""

import statistics
from collections.abc import Iterator

import numpy as np
import triton

from graformer_deploy.bundle.manifest import Kernel
from graformer_deploy.errors import UnavailableError
from graformer_deploy.export.fused.cubin import Tiling, compile_cubin
from graformer_deploy.export.fused.program import Shape, pack, shape_of
from graformer_deploy.model.folded import FoldedGraFormer
from graformer_deploy.runtime.cuda.driver import current_gpu
from graformer_deploy.runtime.cuda.session import GpuRunner
from graformer_deploy.runtime.fused import FusedLauncher

VERSION = f"Triton {triton.__version__}"
# The most shared memory that a thread block may have, in KiB.
SHARED_KIB = {80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 110: 227, 120: 99, 121: 99}
_ALIGNMENT = 256


def widths(shape: Shape, arch: int) -> list[int]:
    """A narrow kernel is the quickest for one pose, and a wide one reads the weights once for several.

    64 columns fit in registers only where the tensor cores read their operands from shared memory.
    """
    return [columns for columns in (16, 32, 64) if shape.joints <= columns <= (64 if arch == 90 else 32)]


def tilings(shape: Shape, arch: int, columns: int) -> list[Tiling]:
    """Best guess first. Four warps need the fewest barriers, and eight share out a wide tile's registers."""
    crowded = shape.heads * shape.head_rows * columns > (4096 if arch == 90 else 2048)
    orders = (8, 4) if crowded else (4, 8)
    return [Tiling(columns, warps, stages) for stages in (3, 2, 4) for warps in orders]


class Builder:
    def __init__(self, model: FoldedGraFormer) -> None:
        self.shape = shape_of(model)
        self._model, self._offsets = model, dict[bytes, int]()
        self.cubins: dict[str, bytes] = {}

    @property
    def constants(self) -> bytes:
        return b"".join(self._offsets)

    def kernels(self, arch: int, example: np.ndarray | None = None) -> list[Kernel]:
        """One for each width. Given example inputs, this GPU times them all; otherwise the first guesses stand."""
        if arch not in SHARED_KIB:
            known = ", ".join(f"sm_{number}" for number in SHARED_KIB)
            raise UnavailableError(f"the fused kernel is for {known}, not sm_{arch}; TensorRT serves older GPUs")
        kernels: list[Kernel] = []
        for columns in widths(self.shape, arch):
            if example is None:
                best = next(self.candidates(arch, columns, tries=2 if kernels else None), None)
            else:
                best = self._fastest(list(self.candidates(arch, columns)), kernels[-1:], example)
            if best and (not kernels or best.poses > kernels[-1].poses):
                kernels.append(best)
        if not kernels:
            raise UnavailableError(f"the model does not fit in an sm_{arch} multiprocessor; use TensorRT")
        return kernels

    def candidates(self, arch: int, columns: int, tries: int | None = None) -> Iterator[Kernel]:
        """The tilings that fit in shared memory and spill no register."""
        constants = pack(self._model, columns)
        for tiling in tilings(self.shape, arch, columns)[:tries]:
            cubin = compile_cubin(self.shape, constants, tiling, arch)
            if cubin.spilled_bytes or cubin.shared_bytes > 1024 * SHARED_KIB[arch]:
                continue
            name = f"fused.sm_{arch}.c{columns}w{tiling.warps}s{tiling.stages}.cubin"
            self.cubins[name] = cubin.code
            yield Kernel(
                file=name,
                arch=arch,
                entry=cubin.entry,
                poses=self.shape.poses(columns),
                threads=cubin.threads,
                shared_bytes=cubin.shared_bytes,
                offsets=[self._place(array) for array in constants.values()],
                null_pointers=cubin.null_pointers,
                registers=cubin.registers,
                stages=tiling.stages,
            )

    def runner(self, kernel: Kernel) -> GpuRunner:
        return GpuRunner(FusedLauncher([kernel], self.constants, self.cubins), self.shape.joints)

    def _place(self, array: np.ndarray) -> int:
        """The array's offset in the constants. Kernels share the arrays that are equal, the weights above all."""
        content = array.tobytes() + bytes(-array.nbytes % _ALIGNMENT)
        return self._offsets.setdefault(content, sum(map(len, self._offsets)))

    def _fastest(self, candidates: list[Kernel], narrower: list[Kernel], example: np.ndarray) -> Kernel | None:
        """At the batches where this width would serve. The narrower kernel competes too, and may win."""

        def cost(kernel: Kernel) -> float:
            wave = candidates[0].poses * current_gpu().multiprocessors
            runner, total = self.runner(kernel), 0.0
            for waves in (1, 8) if narrower else (1,):
                inputs = np.resize(example, (waves * wave, *example.shape[1:]))
                total += statistics.median(runner.device_ms(inputs) for _ in range(30)) / waves
            return total

        return min(candidates + narrower, key=cost) if candidates else None
