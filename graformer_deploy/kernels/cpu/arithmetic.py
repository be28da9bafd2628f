"""The number formats of a GEMM. Each says how its operands are held, and does one multiply-accumulate."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.cpu.processors import Processor
from graformer_deploy.kernels.cpu.vectors import ROUNDER, VectorEmitter
from graformer_deploy.kernels.emit import FLOAT, HALF, INT8, INT16, INT32

INT16_MAX = 2**15 - 1
SMALLEST_PEAK = 1e-20
"""The least that a row's largest magnitude is taken to be, so that a row of zeros is not divided by zero."""


@dataclass(frozen=True)
class Arithmetic:
    """By default, one floating-point multiplication in each lane."""

    name: ClassVar[str]
    dtype: ClassVar[np.dtype]
    """Of the stored operands."""
    group: ClassVar[int] = 1
    """How many neighbouring inputs one step multiplies, in each lane."""
    lane: ClassVar[ir.Type]
    """What holds a group of operands."""
    run: ClassVar[int | None] = None
    """How many steps are summed by themselves before they join the total; None for all."""

    side_by_side: int = 1
    """How many separate GEMMs share each vector, taking turns lane by lane."""

    @property
    def lane_bytes(self) -> int:
        return self.group * self.dtype.itemsize

    def lanes(self, processor: Processor) -> int:
        return processor.vector_bytes // self.lane_bytes

    def tile(self, processor: Processor) -> tuple[int, int]:
        return processor.tile

    def accumulator(self, processor: Processor) -> ir.Type:
        """The type of the accumulators for one vector of weights."""
        return ir.VectorType(self.lane, self.lanes(processor))

    def step(self, code: VectorEmitter, total: ir.Value, inputs: ir.Value, weights: ir.Value) -> ir.Value:
        return code.multiply_add(inputs, weights, total)

    def as_floats(self, code: VectorEmitter, total: ir.Value) -> list[ir.Value]:
        return [total]


@dataclass(frozen=True)
class Float32(Arithmetic):
    name = "FP32"
    dtype = np.dtype("<f4")
    lane = FLOAT


@dataclass(frozen=True)
class Scaled(Arithmetic):
    """Narrow operands. Each output's weights have a scale, and so does each joint's input, found at run time."""

    def tile(self, processor: Processor) -> tuple[int, int]:
        return processor.narrow_tile or processor.tile

    def input_levels(self, inputs: int) -> float:
        """What a row's largest magnitude becomes, in a GEMM with this many inputs."""
        raise NotImplementedError

    def zero_point(self, processor: Processor) -> int:
        """What is added to each input to suit the instruction. The accumulators start at minus its effect."""
        return 0

    def weight_scales(self, weights: np.ndarray) -> np.ndarray:
        """For each column of (inputs, outputs) weights, the value that 1 stands for."""
        raise NotImplementedError

    def round_weights(self, weights: np.ndarray, scales: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The weights as the kernel holds them, and their scales: those given, or else the finest that fit."""
        scales = self.weight_scales(weights) if scales is None else scales
        steps = weights / np.where(scales > 0, scales, 1)
        return (np.rint(steps) if self.dtype.kind == "i" else steps).astype(self.dtype), scales

    def narrow(self, code: VectorEmitter, values: list[ir.Value], factor: ir.Value) -> ir.Value:
        """One, two or four vectors times `factor`, as one vector of operands."""
        rounder = code.number(ROUNDER + self.zero_point(code.processor))
        rounded = [code.bitcast(code.multiply_add(x, factor, rounder), code.integers) for x in values]
        bits = 8 * self.dtype.itemsize
        return code.trunc(_interleaved(code, rounded, bits), ir.VectorType(ir.IntType(len(values) * bits), code.lanes))

    def narrowed_order(self, vectors: int, lanes: int) -> np.ndarray:
        """Which of its values each operand from `narrow` is. Integers stay in their lanes, which is the cheapest."""
        return np.arange(vectors * lanes).reshape(vectors, lanes).T.ravel()

    def as_floats(self, code: VectorEmitter, total: ir.Value) -> list[ir.Value]:
        return [code.sitofp(total, code.floats)]


@dataclass(frozen=True)
class Int16(Scaled):
    """For x86, where it has twice FP32's rate. The operands are as fine as a 32-bit sum allows: about 13 bits."""

    name = "16-bit integer"
    dtype = np.dtype("<i2")
    group = 2
    lane = INT32

    def input_levels(self, inputs: int) -> float:
        typical_peak = 4  # a column's largest weight over its mean one, so that both operands get like precision
        return min(INT16_MAX, int((2**31 * typical_peak / inputs) ** 0.5))

    def weight_scales(self, weights: np.ndarray) -> np.ndarray:
        """No sum can overflow, even if every input is at its largest and every weight was rounded up."""
        room = (2**31 - 1) // self.input_levels(len(weights)) - len(weights)
        return np.maximum(np.abs(weights).sum(axis=0) / room, np.abs(weights).max(axis=0) / INT16_MAX)

    def step(self, code: VectorEmitter, total: ir.Value, inputs: ir.Value, weights: ir.Value) -> ir.Value:
        pairs = [code.bitcast(operand, ir.VectorType(INT16, 2 * code.lanes)) for operand in (inputs, weights)]
        if code.processor.dot_products:
            return code.intrinsic(f"llvm.x86.avx512.vpdpwssd.{32 * code.lanes}", total.type, total, *pairs)
        extension = "avx2" if code.processor.vector_bytes == 32 else "sse2"
        return code.add(total, code.intrinsic(f"llvm.x86.{extension}.pmadd.wd", total.type, *pairs))


@dataclass(frozen=True)
class WideningInt16(Int16):
    """For Arm without FP16. Its multiply-accumulate has FP32's rate on those cores, with half the weights to read."""

    group = 1
    lane = INT16

    def tile(self, processor: Processor) -> tuple[int, int]:
        rows, vectors = processor.tile
        return rows, vectors // 2  # each accumulator takes two registers

    def accumulator(self, processor: Processor) -> ir.Type:
        return ir.VectorType(INT32, self.lanes(processor))

    def step(self, code: VectorEmitter, total: ir.Value, inputs: ir.Value, weights: ir.Value) -> ir.Value:
        return code.add(total, code.mul(code.sext(inputs, total.type), code.sext(weights, total.type)))

    def as_floats(self, code: VectorEmitter, total: ir.Value) -> list[ir.Value]:
        return [code.sitofp(half, code.floats) for half in code.split(total)]


@dataclass(frozen=True)
class Int8(Scaled):
    """For dot-product instructions. x86's takes unsigned inputs, and Arm's signed ones."""

    name = "8-bit integer"
    dtype = np.dtype("i1")
    group = 4
    lane = INT32

    never_negative: bool = False
    """Whether the input is a ReLU's result, which can then use the sign's bit."""

    def input_levels(self, inputs: int) -> float:
        return 255 if self.never_negative else 127

    def zero_point(self, processor: Processor) -> int:
        to_unsigned = 0 if self.never_negative else 128
        return to_unsigned - 128 if processor.is_arm else to_unsigned

    def weight_scales(self, weights: np.ndarray) -> np.ndarray:
        return np.abs(weights).max(axis=0) / 127

    def step(self, code: VectorEmitter, total: ir.Value, inputs: ir.Value, weights: ir.Value) -> ir.Value:
        inputs, weights = (code.bitcast(x, ir.VectorType(INT8, 4 * code.lanes)) for x in (inputs, weights))
        if code.processor.is_arm:
            return code.intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, weights, inputs)
        return code.intrinsic(f"llvm.x86.avx512.vpdpbusd.{32 * code.lanes}", total.type, total, inputs, weights)


@dataclass(frozen=True)
class Float16(Scaled):
    """For Arm, where it has twice FP32's rate. Its accumulators are FP16 too, so it sums in short runs.

    Operands are scaled to at most 1, which keeps every sum far inside FP16's range.
    """

    name = "FP16"
    dtype = np.dtype("<f2")
    lane = HALF
    run = 16

    def tile(self, processor: Processor) -> tuple[int, int]:
        rows, vectors = processor.tile
        return rows, vectors // 2  # each sum takes two registers: its run's and its total

    def input_levels(self, inputs: int) -> float:
        return 1

    def weight_scales(self, weights: np.ndarray) -> np.ndarray:
        return np.abs(weights).max(axis=0)

    def narrow(self, code: VectorEmitter, values: list[ir.Value], factor: ir.Value) -> ir.Value:
        scaled = code.join([code.fmul(x, factor) for x in values])
        return code.fptrunc(scaled, ir.VectorType(HALF, scaled.type.count))

    def narrowed_order(self, vectors: int, lanes: int) -> np.ndarray:
        return np.arange(vectors * lanes)

    def as_floats(self, code: VectorEmitter, total: ir.Value) -> list[ir.Value]:
        return [code.fpext(half, code.floats) for half in code.split(total)]


def fastest_narrow(processor: Processor) -> Scaled:
    """The processor's fastest arithmetic with 16-bit operands."""
    if processor.half_floats:
        return Float16()
    return WideningInt16() if processor.is_arm else Int16()


def _interleaved(code: VectorEmitter, vectors: list[ir.Value], bits: int) -> ir.Value:
    """In each 32-bit lane, the low `bits` of that lane of each vector in turn."""
    if len(vectors) == 1:
        return vectors[0]
    kind = ir.VectorType(ir.IntType(bits), 32 * code.lanes // bits)
    even, odd = (code.bitcast(_interleaved(code, vectors[first::2], 2 * bits), kind) for first in (0, 1))
    places = [source + place for place in range(0, kind.count, 2) for source in (0, kind.count)]
    return code.bitcast(code.shuffle(even, odd, places), code.integers)
