"""Writing code over vectors, and over matrices that lie in memory."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Concatenate, ParamSpec, TypeAlias

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.cpu.processors import Processor
from graformer_deploy.kernels.emit import FLOAT, INT16, INT32, POINTER, Emitter

Index: TypeAlias = int | ir.Value
Operation = Callable[[ir.Value, ir.Value], ir.Value]
_Arguments = ParamSpec("_Arguments")

_CACHE_LINE_BYTES = 64

ROUNDER = 1.5 * 2**23
"""Adding this to an FP32 value rounds it to a whole number, which then stands in the low bits of the sum."""


@dataclass(frozen=True)
class Matrix:
    """Two are equal if they have the same layout, wherever they lie."""

    start: ir.Value = field(compare=False)
    rows: int
    columns: int
    row_bytes: int
    column_bytes: int = 4


class VectorEmitter(Emitter):
    """Writes one function, whose arguments are addresses. Its vectors are as wide as the processor's registers."""

    def __init__(self, module: ir.Module, name: str, argument_types: Sequence[ir.Type], processor: Processor) -> None:
        super().__init__(module, name, argument_types)
        self.processor, self.lanes = processor, processor.lanes
        self.floats, self.integers = ir.VectorType(FLOAT, self.lanes), ir.VectorType(INT32, self.lanes)
        self.routines: dict[Any, ir.Function] = {}

    def part(self, matrix: Matrix, row: Index = 0, column: Index = 0, **shape: int) -> Matrix:
        """The matrix that starts at this element, with the same layout but for what `shape` changes."""
        return replace(matrix, start=self.address(matrix, row, column), **shape)

    def address(self, matrix: Matrix, row: Index, column: Index) -> ir.Value:
        start, known_bytes = matrix.start, 0
        for index, stride in ((row, matrix.row_bytes), (column, matrix.column_bytes)):
            if isinstance(index, ir.Value):
                start = self.offset(start, index, stride)
            else:
                known_bytes += index * stride
        return self.offset(start, known_bytes) if known_bytes else start

    def read(self, matrix: Matrix, row: Index, column: Index, kind: ir.Type | None = None) -> ir.Value:
        """The vector of floats, or the value of another kind, that starts at an element."""
        return self.load(self.address(matrix, row, column), typ=kind or self.floats, align=2)

    def write(self, value: ir.Value, matrix: Matrix, row: Index, column: Index) -> None:
        self.store(value, self.address(matrix, row, column), align=2)

    def prefetch_ahead(self, address: ir.Value, size: int) -> None:
        """While `size` bytes of a long run are read from here, ask for as many further on. It cannot fault."""
        if ahead := self.processor.prefetch_bytes:
            for_reading, into_every_cache, as_data = INT32(0), INT32(3), INT32(1)
            for line in range(ahead, ahead + size, _CACHE_LINE_BYTES):
                later = self.offset(address, line)
                self.intrinsic("llvm.prefetch.p0", ir.VoidType(), later, for_reading, into_every_cache, as_data)

    def broadcast(self, matrix: Matrix, row: Index, column: Index) -> ir.Value:
        """One float in every lane."""
        return self.splat(self.read(matrix, row, column, FLOAT), self.lanes)

    def number(self, value: float) -> ir.Value:
        return self.floats([float(np.float32(value))] * self.lanes)

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        """`a * b + c`, rounded once where the processor has FMA."""
        return self.intrinsic(f"llvm.fmuladd.v{a.type.count}{a.type.element.intrinsic_name}", a.type, a, b, c)

    def larger(self, a: ir.Value, b: ir.Value) -> ir.Value:
        """Of two floats, in one instruction. Where one is NaN, either may come back."""
        if self.processor.is_arm:
            return self.intrinsic("llvm.maximum.v4f32", a.type, a, b)
        return self.select(self.fcmp_ordered(">", a, b), a, b)

    def raise_peak(self, peak: ir.Value, value: ir.Value) -> ir.Value:
        """The larger of `peak`, which is not negative, and the magnitude of `value`."""
        if self.processor.instructions == "avx512":
            by_magnitude_without_sign, every_lane, usual_rounding = INT32(0b1011), INT16(-1), INT32(4)
            settings = by_magnitude_without_sign, peak, every_lane, usual_rounding
            return self.intrinsic("llvm.x86.avx512.mask.range.ps.512", self.floats, peak, value, *settings)
        return self.larger(peak, self.intrinsic(f"llvm.fabs.v{self.lanes}f32", self.floats, value))

    def along_rows(self, include: Operation, block: Matrix) -> list[ir.Value]:
        """For each row, a vector that starts at zero and takes in the row's vectors by `include(total, vector)`."""

        def advance(vector: ir.Value, totals: list[ir.Value]) -> list[ir.Value]:
            part = self.part(block, 0, self.mul(vector, self.index(self.lanes)))
            return [include(total, self.read(part, row, 0)) for row, total in enumerate(totals)]

        return self.accumulate(block.columns // self.lanes, [self.number(0)] * block.rows, advance)

    def across_lanes(self, combine: Operation, vectors: Sequence[ir.Value]) -> ir.Value:
        """One vector whose lane n combines the lanes of `vectors[n]`, in a third of the steps of doing each alone."""
        vectors, size = [*vectors, *[self.number(0)] * (self.lanes - len(vectors))], 1
        while len(vectors) > 1:
            vectors = [combine(*self.exchange(a, b, size)) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
            size *= 2
        return vectors[0]

    def join(self, vectors: Sequence[ir.Value]) -> ir.Value:
        """Vectors laid end to end as one. Their number is a power of two."""
        if len(vectors) == 1:
            return vectors[0]
        half = len(vectors) // 2
        first, second = self.join(vectors[:half]), self.join(vectors[half:])
        return self.shuffle(first, second, range(2 * first.type.count))

    def split(self, vector: ir.Value) -> list[ir.Value]:
        """A long vector as pieces with as many lanes as one of floats."""
        starts = range(0, vector.type.count, self.lanes)
        return [self.shuffle(vector, vector, range(start, start + self.lanes)) for start in starts]

    def exchange(self, a: ir.Value, b: ir.Value, size: int) -> tuple[ir.Value, ir.Value]:
        """Swap a's odd runs of `size` lanes with b's even ones: one step of a transposition."""
        even = [self.lanes + lane - size if lane & size else lane for lane in range(self.lanes)]
        return self.shuffle(a, b, even), self.shuffle(a, b, [lane + size for lane in even])

    def each_span(self, spans: Sequence[tuple[int, int]]) -> Iterator[tuple[ir.Value, int]]:
        """Yield a start and a size for each (size, count), inside a loop over that many spans."""
        first = 0
        for size, count in spans:
            if size and count:
                with self.loop(count) as n:
                    yield self.add(self.mul(n, self.index(size)), self.index(first)), size
            first += size * count

    def each_run(self, total: int, size: int) -> Iterator[tuple[ir.Value, int]]:
        """`each_span` over runs of this size, and then what is left."""
        return self.each_span([(size, total // size), (total % size, 1)])


def in_pairs(combine: Operation, values: Sequence[ir.Value]) -> ir.Value:
    """Reduce as a tree, whose branches the processor can work on at once."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return combine(in_pairs(combine, values[:half]), in_pairs(combine, values[half:]))


def routine(
    write: Callable[Concatenate[VectorEmitter, _Arguments], None],
) -> Callable[Concatenate[VectorEmitter, _Arguments], None]:
    """Make `write`'s code a function, which all calls share that differ only in where their matrices lie.

    This keeps the whole network inside the processor's instruction cache, and quick to compile.
    """

    @functools.wraps(write)
    def call(caller: VectorEmitter, *arguments: Any) -> None:
        starts = [matrix.start for argument in arguments for matrix in _matrices_in(argument)]
        if (write, arguments) not in caller.routines:
            name = f"{write.__name__}.{len(caller.routines)}"
            code = VectorEmitter(caller.module, name, [POINTER] * len(starts), caller.processor)
            code.function.linkage = "internal"
            code.function.attributes.add("noinline")
            code.routines = caller.routines
            code.routines[write, arguments] = code.function
            parameters = iter(code.function.args)
            inside = [_moved(argument, parameters) for argument in arguments]
            write(code, *inside)  # type: ignore[call-arg]
            code.ret_void()
        caller.call(caller.routines[write, arguments], starts)

    return call  # type: ignore[return-value]


def _matrices_in(argument: Any) -> Iterator[Matrix]:
    if isinstance(argument, Matrix):
        yield argument
    elif is_dataclass(argument):
        for member in fields(argument):
            yield from _matrices_in(getattr(argument, member.name))


def _moved(argument: Any, starts: Iterator[ir.Value]) -> Any:
    """The argument with each of its matrices at the next of `starts`."""
    if isinstance(argument, Matrix):
        return replace(argument, start=next(starts))
    if is_dataclass(argument) and not isinstance(argument, type):
        members = {member.name: _moved(getattr(argument, member.name), starts) for member in fields(argument)}
        return replace(argument, **members)
    return argument
