"""A CPU function whose lanes are those of vectors, which LLVM cuts to the processor's size."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.emit import DOUBLE, FLOAT, INT8, INT32, INT64, POINTER, Emitter
from graformer_deploy.kernels.lift.lanes import LaneOperations, Traced, leaves, map_leaves
from graformer_deploy.pose.frontend import Frontend

_TYPES = {"pointer": POINTER, "i64": INT64, "f64": DOUBLE}

Weights = tuple[ir.Value, ir.Value]
"""The address of a layout's float32 (rows, J), and how many rows it has."""


class VectorFunction:
    """A function being written, and `lanes.Lanes` for it. It takes a record of 8-byte arguments, found in `call`."""

    def __init__(self, module: ir.Module, name: str, arguments: Mapping[str, str], frontend: Frontend) -> None:
        builder = self.builder = Emitter(module, name, [POINTER])
        self.joints = frontend.skeleton.joints
        self.xp = LaneOperations(self, self.joints, frontend.table_rows)
        self.call = {
            name: self.load(builder.offset(builder.function.args[0], 8 * place), _TYPES[kind])
            for place, (name, kind) in enumerate(arguments.items())
        }

    def constant(self, values: np.ndarray) -> ir.Value:
        return ir.VectorType(FLOAT, len(values))(values.tolist())

    def spread(self, scalar: ir.Value, count: int) -> ir.Value:
        return self.builder.splat(scalar, count)

    def shuffle(self, x: ir.Value, sources: Sequence[int]) -> ir.Value:
        return self.builder.shuffle(x, x, sources)

    def total(self, x: ir.Value, count: int) -> ir.Value:
        width = 1 << (count - 1).bit_length()
        x = self.builder.shuffle(x, x.type(None), [min(lane, count) for lane in range(width)])  # padded with zeros
        while (width := width // 2) >= 1:
            x = self.builder.fadd(self.shuffle(x, range(width)), self.shuffle(x, range(width, 2 * width)))
        return self.builder.extract_element(x, INT32(0))

    def mix(self, x: ir.Value, weights: Weights, squared: bool) -> ir.Value:
        """A loop, so that the code does not grow with joints times points."""
        builder, (address, rows), row_type = self.builder, weights, ir.VectorType(FLOAT, self.joints)
        self.store(x, points := self.stack_floats(x.type.count))

        def add_row(n: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            total = Traced(self.xp, carried[0], self.joints)
            row = Traced(self.xp, self.load(builder.offset(address, n, 4 * self.joints), row_type), self.joints)
            point = Traced(self.xp, self.load(builder.offset(points, n, 4), FLOAT))
            return [(total + point * (row * row if squared else row)).value]

        return builder.accumulate(rows, [row_type(None)], add_row)[0]

    @contextmanager
    def each_person(self) -> Iterator[ir.Value]:
        """The rest of the function."""
        with self.builder.loop(self.call["count"]) as person:
            yield person
        self.builder.ret_void()

    def as_float(self, argument: str) -> ir.Value:
        return self.builder.fptrunc(self.call[argument], FLOAT)

    def is_given(self, address: ir.Value) -> ir.Value:
        return self.builder.icmp_unsigned("!=", self.builder.ptrtoint(address, INT64), INT64(0))

    def element(self, array: ir.Value, index: ir.Value, stride: ir.Value) -> ir.Value:
        return self.builder.offset(array, self.builder.mul(index, stride))

    def zeros(self, count: int) -> Traced:
        """A per-person value if `count` is 1."""
        return Traced(self.xp, FLOAT(0)) if count == 1 else Traced(self.xp, self.constant(np.zeros(count)), count)

    def stack_floats(self, count: int) -> ir.Value:
        """Room on the stack, taken once for the whole call."""
        with self.builder.goto_entry_block():
            buffer = self.builder.alloca(FLOAT, count)
        buffer.type = POINTER  # llvmlite still gives it the type of what it points to
        return buffer

    def load(self, address: ir.Value, kind: ir.Type) -> ir.Value:
        return self.builder.load(address, typ=kind, align=1)

    def store(self, value: ir.Value, address: ir.Value) -> None:
        self.builder.store(value, address, align=1)

    def store_mask(self, mask: Traced, address: ir.Value) -> None:
        """As bytes of 0 or 1."""
        self.store(self.builder.zext(mask.value, ir.VectorType(INT8, mask.count) if mask.count else INT8), address)

    def store_joints(self, axes: Sequence[ir.Value], address: ir.Value) -> None:
        """Two or three vectors, one for each axis, as (joints, axes)."""
        first_two = self.builder.shuffle(axes[0], axes[1], range(2 * self.joints))
        last = self.builder.shuffle(axes[-1], axes[-1], range(2 * self.joints))
        order = [axis * self.joints + joint for joint in range(self.joints) for axis in range(len(axes))]
        self.store(self.builder.shuffle(first_two, last, order), address)

    def load_pose(self, person: ir.Value) -> tuple[Traced, ...]:
        """The x, y and z of a row of the argument `poses`."""
        floats = 3 * self.joints
        pose = self.load(self.builder.offset(self.call["poses"], person, 4 * floats), ir.VectorType(FLOAT, floats))
        return tuple(Traced(self.xp, self.shuffle(pose, range(axis, floats, 3)), self.joints) for axis in range(3))

    def store_pose(self, pose: Sequence[Traced], person: ir.Value) -> None:
        address = self.builder.offset(self.call["poses"], person, 12 * self.joints)
        self.store_joints([axis.value for axis in pose], address)


class Floats:
    """Traced values in memory, one after another, with masks as 0 or 1."""

    def __init__(self, code: VectorFunction, address: ir.Value) -> None:
        self._code, self._address = code, address

    def save(self, tree: Any) -> None:
        for leaf in leaves(tree):
            number = self._code.xp.number(leaf) if _is_mask(leaf) else leaf
            self._code.store(number.value, self._next(leaf))

    def restore(self, like: Any) -> Any:
        """What was saved from a nest of tuples like this one."""
        return map_leaves(self._restore, like)

    def _restore(self, like: Traced) -> Traced:
        kind = ir.VectorType(FLOAT, like.count) if like.count else FLOAT
        number = Traced(self._code.xp, self._code.load(self._next(like), kind), like.count)
        return number > 0 if _is_mask(like) else number

    def _next(self, leaf: Traced) -> ir.Value:
        address, self._address = self._address, self._code.builder.offset(self._address, leaf.count or 1, 4)
        return address


def _is_mask(traced: Traced) -> bool:
    return getattr(traced.value.type, "element", traced.value.type) != FLOAT
