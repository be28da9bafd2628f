"""A kernel's entry point, and the PTX instructions that it uses beyond ordinary arithmetic."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace

from llvmlite import ir

from graformer_deploy.bundle.gpu_kernel import ARGUMENTS, BLOCK_THREADS, WARP
from graformer_deploy.kernels.emit import FLOAT, HALF, INT32, INT64, VOID, Emitter, optimise, target_machine

TURING, AMPERE = 75, 80
"""Ampere added asynchronous copies, a deeper `mma` and a paired conversion. Its PTX serves every later GPU."""

BOOL = ir.IntType(1)
GLOBAL_SPACE, SHARED_SPACE = 1, 3

_PTX_VERSION = "+ptx70"  # CUDA 11.0's, so that any driver since then can assemble it
_ARGUMENT_TYPES = {"pointer": INT64, "u64": INT64, "u32": INT32, "f32": FLOAT}
_REGISTER_LETTERS = {BOOL: "b", INT32: "r", INT64: "l", FLOAT: "f"}


def to_ptx(module: ir.Module, arch: int) -> bytes:
    machine = target_machine("nvptx64-nvidia-cuda", f"sm_{arch}", _PTX_VERSION)
    return machine.emit_assembly(optimise(module, machine)).encode()


class Warp(Emitter):
    """Writes what each of a warp's 32 lanes does. Warp `w` of block `b` has pose `w * blocks + b`."""

    index_type = INT32

    def __init__(self, module: ir.Module, entry: str, arch: int) -> None:
        super().__init__(module, entry, [_ARGUMENT_TYPES[kind] for kind in ARGUMENTS.values()])
        self.function.calling_convention = "ptx_kernel"
        module.add_named_metadata("nvvm.annotations", [self.function, "reqntidx", INT32(BLOCK_THREADS)])
        self.arch = arch
        self.arguments = SimpleNamespace(**dict(zip(ARGUMENTS, self.function.args, strict=True)))
        thread = self._special_register("tid.x")
        self.lane = self.urem(thread, INT32(WARP))
        # Reading it from one lane tells NVIDIA's assembler that a branch on it never splits a warp.
        self.index_in_block = self.from_lane(self.udiv(thread, INT32(WARP)), INT32(0))
        blocks = self._special_register("nctaid.x")
        self.pose = self.add(self.mul(self.index_in_block, blocks), self._special_register("ctaid.x"))
        self.has_pose = self.icmp_unsigned("<", self.pose, self.arguments.batch)

    def instruction(self, text: str, result_types: Sequence[ir.Type], *operands: ir.Value) -> list[ir.Value]:
        """One PTX instruction, in which `$n` counts the results and then the operands.

        LLVM is told that it has side effects and needs the whole warp, so it is never moved or put under a branch.
        """
        registers = [f"={_REGISTER_LETTERS[kind]}" for kind in result_types]
        registers += [_REGISTER_LETTERS[operand.type] for operand in operands]
        several = len(result_types) > 1
        returned = ir.LiteralStructType(result_types) if several else next(iter(result_types), VOID)
        signature = ir.FunctionType(returned, [operand.type for operand in operands])
        assembly = ir.InlineAsm(signature, f"{text};", ",".join(registers), side_effect=True)
        result = self.call(assembly, operands, attrs=["convergent"])
        return [self.extract_value(result, n) if several else result for n in range(len(result_types))]

    # Where NVIDIA's assembler cannot prove that the lanes stay together, it guards every later shuffle and `mma`
    # with code that costs registers and time. The next three methods keep that proof easy.

    def cbranch(self, condition: ir.Value, if_true: ir.Block, if_false: ir.Block) -> ir.Instruction:
        """Every branch here is taken by a whole warp, and a vote shows it."""
        return super().cbranch(self.in_every_lane(condition), if_true, if_false)

    def fdiv(self, a: ir.Value, b: ir.Value, flags: Sequence[str] = ()) -> ir.Value:
        """Good to two units in the last place. The exact division branches on each lane's values."""
        return self.instruction("div.full.f32 $0, $1, $2", [FLOAT], a, b)[0]

    def intrinsic(self, name: str, result_type: ir.Type, *arguments: ir.Value) -> ir.Value:
        """So does the exact square root."""
        if name == "llvm.sqrt.f32":
            return self.approximate("sqrt", *arguments)
        return super().intrinsic(name, result_type, *arguments)

    def approximate(self, function: str, x: ir.Value) -> ir.Value:
        """`ex2`, `rcp`, `sqrt` or `rsqrt`, good to about 22 bits."""
        return self.instruction(f"{function}.approx.ftz.f32 $0, $1", [FLOAT], x)[0]

    def maximum(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.intrinsic("llvm.maxnum.f32", FLOAT, a, b)

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.intrinsic("llvm.fma.f32", FLOAT, a, b, c)

    def pack_halves(self, low: ir.Value, high: ir.Value, relu: bool = False) -> ir.Value:
        """Two floats rounded to FP16, in one register."""
        if self.arch >= AMPERE:
            return self.instruction(f"cvt.rn{'.relu' if relu else ''}.f16x2.f32 $0, $1, $2", [INT32], high, low)[0]
        pair = ir.VectorType(HALF, 2)(ir.Undefined)
        for place, value in enumerate((low, high)):
            kept = self.maximum(value, FLOAT(0)) if relu else value
            pair = self.insert_element(pair, self.fptrunc(kept, HALF), INT32(place))
        return self.bitcast(pair, INT32)

    def mma(self, a: Sequence[ir.Value], b: Sequence[ir.Value], total: Sequence[ir.Value]) -> list[ir.Value]:
        """`total + a @ b.T` on a tensor core. `a` has 16 rows and `b` 8; `b` has a register for each 8 columns."""
        if len(b) == 1:
            shape, operands = "m16n8k8", "{$4, $5}, {$6}, {$7, $8, $9, $10}"
        elif self.arch >= AMPERE:
            shape, operands = "m16n8k16", "{$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}"
        else:
            return self.mma(a[2:], b[1:], self.mma(a[:2], b[:1], total))
        text = f"mma.sync.aligned.{shape}.row.col.f32.f16.f16.f32 {{$0, $1, $2, $3}}, {operands}"
        return self.instruction(text, [FLOAT] * 4, *a, *b, *total)

    def from_lane(self, x: ir.Value, source: ir.Value) -> ir.Value:
        """The value that lane `source` holds."""
        return self.instruction("shfl.sync.idx.b32 $0, $1, $2, 31, -1", [x.type], x, source)[0]

    def across(self, lanes: int, combine: Callable[[ir.Value, ir.Value], ir.Value], x: ir.Value) -> ir.Value:
        """`x` combined over each run of `lanes` lanes, a power of two. Every lane of a run gets the result."""
        for bit in range(lanes.bit_length() - 1):
            (other,) = self.instruction(f"shfl.sync.bfly.b32 $0, $1, {1 << bit}, 31, -1", [x.type], x)
            x = combine(x, other)
        return x

    def in_every_lane(self, condition: ir.Value) -> ir.Value:
        return self.instruction("vote.sync.all.pred $0, $1, -1", [BOOL], condition)[0]

    def among_first(self, lanes: int) -> ir.Value:
        return self.icmp_unsigned("<", self.lane, INT32(lanes))

    def is_given(self, address: ir.Value) -> ir.Value:
        return self.icmp_unsigned("!=", address, INT64(0))

    def choose(
        self, condition: ir.Value, compute: Callable[[], Sequence[ir.Value]], otherwise: Sequence[ir.Value]
    ) -> list[ir.Value]:
        """`compute()` if the condition holds, and else `otherwise`. Its code runs only if it holds."""
        skipped_from = self.block
        with self.if_then(condition):
            computed = compute()
            computed_in = self.block
        pairs = zip(computed, otherwise, strict=True)
        return [self.merge({computed_in: value, skipped_from: default}) for value, default in pairs]

    def merge(self, by_block: dict[ir.Block, ir.Value]) -> ir.Value:
        """The value from whichever of these blocks led here."""
        merged = self.phi(next(iter(by_block.values())).type)
        for block, value in by_block.items():
            merged.add_incoming(value, block)
        return merged

    def element(self, address: ir.Value, index: ir.Value, bytes_each: int | ir.Value) -> ir.Value:
        """The 64-bit address of an array's element. Addresses are integers here, as they are in PTX."""
        size = self.zext(self.index(bytes_each), INT64)
        return self.add(address, self.mul(self.zext(index, INT64), size))

    def read(self, address: ir.Value, kind: ir.Type, offset_bytes: int = 0) -> ir.Value:
        """A value from global memory."""
        return self.load(
            self.offset(self.inttoptr(address, ir.PointerType(addrspace=GLOBAL_SPACE)), offset_bytes), typ=kind
        )

    def read_joints(self, array: ir.Value, joints: int, coordinates: int) -> list[ir.Value]:
        """This pose's coordinates from a (B, J, coordinates) array, a joint to a lane. Spare lanes repeat joint 0."""
        joint = self.select(self.among_first(joints), self.lane, INT32(0))
        address = self._joint_address(array, joint, joints, coordinates)
        return [self.read(address, FLOAT, 4 * axis) for axis in range(coordinates)]

    def write_joints(self, array: ir.Value, joints: int, coordinates: Sequence[ir.Value]) -> None:
        """The reverse of `read_joints`."""
        address = self._joint_address(array, self.lane, joints, len(coordinates))
        for axis, value in enumerate(coordinates):
            self.instruction(f"@$0 st.global.f32 [$1+{4 * axis}], $2", [], self.among_first(joints), address, value)

    def _joint_address(self, array: ir.Value, joint: ir.Value, joints: int, coordinates: int) -> ir.Value:
        pose_address = self.element(array, self.pose, 4 * joints * coordinates)
        return self.element(pose_address, joint, 4 * coordinates)

    def _special_register(self, name: str) -> ir.Value:
        return self.intrinsic(f"llvm.nvvm.read.ptx.sreg.{name}", INT32)
