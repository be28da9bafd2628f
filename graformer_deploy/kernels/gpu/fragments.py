"""Matrices in a warp's registers, as the tensor cores want them.

A matrix is a grid of 8x8 blocks. In each block, lane `4 * g + t` holds columns `2 * t` and `2 * t + 1` of row `g`.
In that form `mma` computes `A @ B.T`, with A, B and the result all laid out alike, so one GEMM's result is the
next one's operand and nothing moves between lanes. The grids are NumPy arrays of LLVM values.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import product
from typing import Literal

import numpy as np
from llvmlite import ir

from graformer_deploy.bundle.gpu_kernel import WARP
from graformer_deploy.kernels.emit import FLOAT, INT32
from graformer_deploy.kernels.gpu.warp import Warp
from graformer_deploy.kernels.gpu.weight_pipeline import WeightPipeline

BLOCK, TILE = 8, 16
"""A tile is two blocks each way: what one load brings."""
ROW_LANES = 4
"""The lanes that share a row."""

Accumulators = np.ndarray
"""An FP32 matrix: (block rows, block columns, the lane's two columns)."""
Halves = np.ndarray
"""An FP16 matrix: (parts, block rows, block columns). A second part, if any, holds what the first rounded away."""

_HALF_PRECISION_BITS = INT32(-1 << 13)  # of a float: its sign, its exponent and FP16's ten bits of fraction


def blocks_in(count: int) -> int:
    return -(-count // BLOCK)


def elementwise(function: Callable[..., ir.Value], *grids: np.ndarray | ir.Value) -> np.ndarray:
    """`function` of each register, with NumPy's broadcasting."""
    return np.frompyfunc(function, len(grids), 1)(*grids)


def column_tiles(x: Halves) -> list[Halves]:
    """The matrix in pieces of 16 columns."""
    return [x[..., first : first + 2] for first in range(0, x.shape[2], 2)]


def padded(array: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """A stack of matrices, filled out with zeros to whole multiples of this shape."""
    return np.pad(array, [(0, 0), (0, -array.shape[1] % rows), (0, -array.shape[2] % columns)])


class Fragments:
    """Arithmetic on such matrices. Constants are stacks, with a matrix for each repeat of the pipeline's section."""

    def __init__(self, warp: Warp, pipeline: WeightPipeline) -> None:
        self._warp, self._pipeline = warp, pipeline
        self._row_in_block = warp.udiv(warp.lane, INT32(ROW_LANES))
        first_column = warp.mul(warp.urem(warp.lane, INT32(ROW_LANES)), INT32(2))
        self._lane_columns = [first_column, warp.add(first_column, INT32(1))]
        on_diagonal = [warp.icmp_unsigned("==", column, self._row_in_block) for column in self._lane_columns]
        self._diagonal = warp.pack_halves(*(warp.select(on, FLOAT(1), FLOAT(0)) for on in on_diagonal))

    def zeros(self, block_rows: int, block_columns: int) -> Accumulators:
        return np.full((block_rows, block_columns, 2), FLOAT(0), object)

    def matmul(self, start: Accumulators, factors: Iterable[tuple[Halves, Halves]]) -> Accumulators:
        """`start` plus `a @ b.T` for each pair of factors."""
        # A tensor core takes two block rows, so an odd one is paired with zeros, whose results are dropped.
        spare_rows = len(start) % 2
        total = np.concatenate([start, self.zeros(spare_rows, start.shape[1])])
        for a, b in factors:
            even = np.concatenate([a, np.full((len(a), spare_rows, a.shape[2]), INT32(0), object)], axis=1)
            for a_part, b_part in product(range(len(a)), range(len(b))):
                if a_part == 0 or b_part == 0:  # the two remainders' product is too small to matter
                    self._accumulate(total, even[a_part], b[b_part])
        return total[: len(start)]

    def halves(self, x: Accumulators, parts: int = 1, relu: bool = False) -> Halves:
        warp = self._warp
        pieces = [x]
        if parts == 2:
            rough = elementwise(self._cut_to_half_precision, x)
            pieces = [rough, elementwise(warp.fsub, x, rough)]
        pairs = np.stack(pieces)
        return elementwise(lambda low, high: warp.pack_halves(low, high, relu), pairs[..., 0], pairs[..., 1])

    def transposed(self, x: Halves) -> Halves:
        """`identity @ x.T`, which is exact."""
        identity = np.array([[[self._diagonal, INT32(0)], [INT32(0), self._diagonal]]])
        pieces = []
        for tile in column_tiles(x):
            _, block_rows, depth = tile.shape
            pieces.append(self.matmul(self.zeros(depth, block_rows), [(identity[:, :depth, :depth], tile)]))
        return self.halves(np.concatenate(pieces))

    def along_row(self, combine: Callable[[ir.Value, ir.Value], ir.Value], row: np.ndarray) -> ir.Value:
        """All the values in this lane's row, combined. `row` is one block row of a matrix."""
        return self._warp.across(ROW_LANES, combine, reduce(combine, row.flat))

    def squares_along_row(self, row: np.ndarray) -> ir.Value:
        """The sum of the squares of all the values in this lane's row."""
        warp, total = self._warp, FLOAT(0)
        for value in row.flat:
            total = warp.multiply_add(value, value, total)
        return warp.across(ROW_LANES, warp.fadd, total)

    def column_mask(self, block_rows: int, columns: int) -> Accumulators:
        """Zero in the first `columns` columns, and minus infinity in the rest of their last block."""
        warp, mask = self._warp, self.zeros(block_rows, blocks_in(columns))
        if columns % BLOCK:
            real = [warp.icmp_unsigned("<", column, INT32(columns % BLOCK)) for column in self._lane_columns]
            mask[:, -1] = [warp.select(is_real, FLOAT(0), FLOAT(-np.inf)) for is_real in real]
        return mask

    def load(self, matrix: np.ndarray, side: Literal["a", "b"], parts: int) -> Halves:
        """A constant factor. Each side of a GEMM wants a tile's four blocks in its own order of registers."""
        return np.concatenate(list(self.load_in_turn(matrix, side, parts)), axis=2)

    def load_in_turn(self, matrix: np.ndarray, side: Literal["a", "b"], parts: int) -> Iterator[Halves]:
        """The same, 16 columns at a time and only when asked, so that few registers hold weights at once."""
        repeats, rows, columns = matrix.shape
        exact = padded(matrix, TILE, TILE)
        rough = exact.astype(np.float16)
        pieces = [rough, (exact - rough).astype(np.float16)][:parts]
        tile_rows = exact.shape[1] // TILE
        for first in range(0, columns, TILE):
            grid = np.empty((parts, tile_rows, 2, 2), object)
            for part, piece in enumerate(pieces):
                # Its axes: repeat, tile, block row, g, block column, t, pair.
                tiles = piece[:, :, first : first + TILE].reshape(repeats, tile_rows, 2, BLOCK, 2, ROW_LANES, 2)
                block_order = (4, 2) if side == "a" else (2, 4)
                by_lane = tiles.transpose(1, 0, 3, 5, *block_order, 6).reshape(tile_rows, repeats, WARP, -1)
                for tile, values in enumerate(by_lane):
                    registers = np.reshape(self._pipeline.load(values, INT32), (2, 2))
                    grid[part, tile] = registers.T if side == "a" else registers
            yield grid.reshape(parts, -1, 2)[:, : blocks_in(rows), : blocks_in(columns - first)]

    def load_rows(self, first: np.ndarray, second: np.ndarray) -> Accumulators:
        """Two constant row vectors, as a matrix of two block rows: the first eight times, then the second."""
        rows = padded(np.stack([first, second], axis=1), 1, BLOCK).astype(np.float32)
        by_lane = rows.reshape(len(rows), 2, -1, ROW_LANES, 2).transpose(2, 0, 3, 1, 4)
        return np.stack([np.reshape(self._pipeline.load(values, FLOAT), (2, 2)) for values in by_lane], axis=1)

    def load_bias(self, bias: np.ndarray, block_rows: int) -> Accumulators:
        """A GEMM's first accumulators, from a stack of row vectors or of whole matrices."""
        if not bias.any():
            return self.zeros(block_rows, blocks_in(bias.shape[-1]))
        if bias.ndim == 2:
            # Stored twice, so that one load fills the four neighbouring registers that `mma` wants.
            twice = self.load_rows(bias, bias)
            return np.concatenate([twice] * block_rows)[:block_rows]
        whole = padded(bias, TILE, BLOCK).astype(np.float32)
        tile_rows, block_columns = whole.shape[1] // TILE, whole.shape[2] // BLOCK
        grid = self.zeros(2 * tile_rows, block_columns)
        for tile, column in product(range(tile_rows), range(block_columns)):
            piece = whole[:, TILE * tile : TILE * (tile + 1), BLOCK * column : BLOCK * (column + 1)]
            by_lane = piece.reshape(-1, 2, WARP, 2).transpose(0, 2, 1, 3)
            grid[2 * tile : 2 * tile + 2, column] = np.reshape(self._pipeline.load(by_lane, FLOAT), (2, 2))
        return grid[:block_rows]

    def from_lanes(self, x: ir.Value, y: ir.Value, rows: int) -> Accumulators:
        """A matrix whose row `j` is lane `j`'s x and y four times over. The repeats will meet weights of zero."""
        warp, matrix = self._warp, self.zeros(blocks_in(rows), 1)
        for block_row in range(len(matrix)):
            row = warp.add(self._row_in_block, INT32(BLOCK * block_row))
            matrix[block_row, 0] = [warp.from_lane(x, row), warp.from_lane(y, row)]
        return matrix

    def to_lanes(self, matrix: Accumulators, column: int) -> ir.Value:
        """One of the first eight columns, with row `j` in lane `j`."""
        warp = self._warp
        row_start = warp.mul(warp.urem(warp.lane, INT32(BLOCK)), INT32(ROW_LANES))
        holder = warp.add(row_start, INT32(column // 2))
        value = FLOAT(0)
        for block_row in reversed(range(len(matrix))):
            candidate = warp.from_lane(matrix[block_row, 0, column % 2], holder)
            value = warp.select(warp.among_first(BLOCK * (block_row + 1)), candidate, value)
        return value

    def _accumulate(self, total: Accumulators, a: np.ndarray, b: np.ndarray) -> None:
        """Neighbouring `mma`s are independent, so that none waits for the one before."""
        for depth, row, column in product(range(0, a.shape[1], 2), range(0, len(a), 2), range(len(b))):
            rows, depths = slice(row, row + 2), slice(depth, depth + 2)
            result = self._warp.mma([*a[rows, depths].T.flat], [*b[column, depths]], [*total[rows, column].flat])
            total[rows, column] = np.reshape(result, (2, 2))

    def _cut_to_half_precision(self, value: ir.Value) -> ir.Value:
        warp = self._warp
        return warp.bitcast(warp.and_(warp.bitcast(value, INT32), _HALF_PRECISION_BITS), FLOAT)
