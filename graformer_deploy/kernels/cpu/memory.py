"""Where a kernel's matrices lie: its working memory, and its constants."""

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.cpu.link import ALIGNMENT
from graformer_deploy.kernels.cpu.vectors import Matrix, VectorEmitter
from graformer_deploy.kernels.emit import Constants

PADDING = 16
"""Rows are padded to a multiple of this many channels, which fills whole vectors on every processor."""


class Memory:
    """Hands out places. Constants lie in the order they are read, so the processor fetches them ahead by itself."""

    def __init__(self, code: VectorEmitter, constants: ir.Value, scratch: ir.Value, joints: int) -> None:
        self.code, self.joints = code, joints
        self._constants_start, self._scratch_start = constants, scratch
        self._regions: dict[str, tuple[ir.Value, int]] = {}
        self.constants = Constants(ALIGNMENT)
        self.scratch_bytes = 0

    def buffer(self, name: str, columns: int, rows: int | None = None, column_bytes: int = 4) -> Matrix:
        """Working memory, by default with a row for each joint.

        It takes the place of the last buffer of this name if it fits there, since that memory is likely to be in cache.
        """
        rows, row_bytes = rows or self.joints, padded(columns) * column_bytes
        overrun = ALIGNMENT  # a vector that starts in the last row may end past it
        size = padded(rows * row_bytes + overrun, ALIGNMENT)
        if name not in self._regions or self._regions[name][1] < size:
            self._regions[name] = self.code.offset(self._scratch_start, self.scratch_bytes), size
            self.scratch_bytes += size
        return Matrix(self._regions[name][0], rows, columns, row_bytes, column_bytes)

    def constant(self, values: np.ndarray, dtype: str = "<f4") -> Matrix:
        """A constant whose rows are padded with zeros. A vector of values serves as every joint's row."""
        *rows, columns = values.shape
        start = self.stored(zero_padded(values, *rows, padded(columns)).astype(dtype)).start
        if not rows:
            return Matrix(start, self.joints, columns, row_bytes=0)
        return Matrix(start, rows[0], columns, row_bytes=4 * padded(columns))

    def stored(self, array: np.ndarray) -> Matrix:
        """A constant with a layout of its own, which the routine that reads it knows."""
        return Matrix(self.code.offset(self._constants_start, self.constants.add(array)), 0, 0, 0)


def padded(count: int, multiple: int = PADDING) -> int:
    return count + -count % multiple


def zero_padded(array: np.ndarray, *shape: int) -> np.ndarray:
    return np.pad(array, [(0, size - present) for size, present in zip(shape, array.shape, strict=True)])
