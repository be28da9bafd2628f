"""What every generator needs on top of llvmlite: functions, loops, intrinsics, and the way to a processor's code."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

VOID, HALF, FLOAT, DOUBLE = ir.VoidType(), ir.HalfType(), ir.FloatType(), ir.DoubleType()
INT8, INT16, INT32, INT64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
POINTER = ir.PointerType()


class Emitter(ir.IRBuilder):
    """A builder that stands at the start of a new function, which returns nothing."""

    index_type = INT64
    """Of loop counters, and of the Python integers that are given as counts and offsets."""

    def __init__(self, module: ir.Module, name: str, argument_types: Sequence[ir.Type]) -> None:
        function = ir.Function(module, ir.FunctionType(VOID, argument_types), name)
        function.attributes.add("nounwind")
        super().__init__(function.append_basic_block())

    def intrinsic(self, name: str, result_type: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Call one of LLVM's own functions, such as `llvm.sqrt.f32`."""
        signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), arguments)

    def index(self, value: int | ir.Value) -> ir.Value:
        return value if isinstance(value, ir.Value) else self.index_type(int(value))

    def offset(self, pointer: ir.Value, count: int | ir.Value, bytes_each: int = 1) -> ir.Value:
        """The address `count * bytes_each` bytes after an opaque pointer."""
        distance = self.mul(count, count.type(bytes_each)) if isinstance(count, ir.Value) else count * bytes_each
        return self.gep(pointer, [self.index(distance)], source_etype=INT8)

    def splat(self, scalar: ir.Value, lanes: int) -> ir.Value:
        """A vector with this value in every lane."""
        vector = self.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, INT32(0))
        return self.shuffle(vector, vector, [0] * lanes)

    def shuffle(self, first: ir.Value, second: ir.Value, lanes: Sequence[int]) -> ir.Value:
        """The chosen lanes of two vectors laid end to end."""
        return self.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(list(lanes)))

    def accumulate(
        self,
        count: int | ir.Value,
        initial: Sequence[ir.Value],
        step: Callable[[ir.Value, list[ir.Value]], Sequence[ir.Value]],
    ) -> list[ir.Value]:
        """A loop that sets `values = step(n, values)` for each n below `count`, which is at least 1."""
        if count == 1:
            return list(step(self.index(0), list(initial)))
        before = self.block
        with self.loop(count) as n:
            carried = [self.phi(value.type) for value in initial]
            results = list(step(n, carried))
            for phi, first, later in zip(carried, initial, results, strict=True):
                phi.add_incoming(first, before)
                phi.add_incoming(later, self.block)
        return results

    @contextmanager
    def loop(self, count: int | ir.Value) -> Iterator[ir.Value]:
        """Repeat what is written inside, for each index below `count`, which is at least 1."""
        if count == 1:
            yield self.index(0)
            return
        limit = self.index(count)
        before, body = self.block, self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        n = self.phi(limit.type)
        n.add_incoming(limit.type(0), before)
        yield n
        following = self.add(n, limit.type(1))
        n.add_incoming(following, self.block)
        after = self.append_basic_block()
        self.cbranch(self.icmp_signed("<", following, limit), body, after)
        self.position_at_end(after)


class Constants:
    """The arrays that a kernel reads, laid end to end in the order they are added."""

    def __init__(self, alignment: int) -> None:
        self.content, self._alignment = bytearray(), alignment

    def add(self, array: np.ndarray) -> int:
        """Store an array, and return how many bytes come before it."""
        start = len(self.content)
        self.content += array.tobytes() + bytes(-array.nbytes % self._alignment)
        return start


def target_machine(triple: str, processor: str, features: str) -> llvm.TargetMachine:
    """LLVM's back end for a processor, which need not be this machine's."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(processor, features, 2, "pic", "small")


def optimise(module: ir.Module, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """The module, checked and tidied for `machine.emit_object` or `emit_assembly`. Its loops stay as written."""
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = llvm.parse_assembly(str(module), llvm.create_context())
    parsed.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(parsed, passes)
    return parsed
