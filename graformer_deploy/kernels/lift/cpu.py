"""The CPU's code for the steps of `lift`. `runtime.lift_cpu` calls it, and describes the memory that they share."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.emit import DOUBLE, FLOAT, INT8, INT32, INT64, POINTER, Emitter
from graformer_deploy.kernels.lift.lanes import LaneOperations, Traced, TracedLift, map_leaves
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.geometry import Prepared
from graformer_deploy.pose.lens import Lens
from graformer_deploy.runtime.lift_cpu import CALL_FIELDS, Workspace


def lift_module(frontend: Frontend) -> ir.Module:
    """`prepare(call)` and `finish(call, poses)`, for every layout of this model."""
    module = ir.Module("lift")
    prepared = _write_prepare(_Vectors(module, "prepare", frontend))
    _write_finish(_Vectors(module, "finish", frontend, POINTER), prepared)
    return module


class _Vectors:
    """A function being written, whose lanes are those of vectors. LLVM cuts them to the processor's size."""

    def __init__(self, module: ir.Module, name: str, frontend: Frontend, *more_arguments: ir.Type) -> None:
        builder = self.builder = Emitter(module, name, [POINTER, *more_arguments])
        self.frontend, self.joints = frontend, frontend.skeleton.joints
        self.workspace = Workspace(self.joints)
        kinds = {"P": POINTER, "q": INT64, "d": DOUBLE}
        self.call = {
            field: self.load(builder.offset(builder.function.args[0], 8 * place), kinds[kind])
            for place, (field, kind) in enumerate(CALL_FIELDS.items())
        }

    def constant(self, values: np.ndarray) -> ir.Value:
        return ir.VectorType(FLOAT, len(values))(values.tolist())

    def spread(self, scalar: ir.Value, count: int) -> ir.Value:
        return self.builder.splat(scalar, count)

    def pick(self, x: ir.Value, lane: int) -> ir.Value:
        return self.builder.extract_element(x, INT32(lane))

    def shuffle(self, x: ir.Value, sources: Sequence[int]) -> ir.Value:
        return self.builder.shuffle(x, x, sources)

    def total(self, x: ir.Value, count: int) -> ir.Value:
        width = 1 << (count - 1).bit_length()
        x = self.builder.shuffle(x, x.type(None), [min(lane, count) for lane in range(width)])  # padded with zeros
        while (width := width // 2) >= 1:
            x = self.builder.fadd(self.shuffle(x, range(width)), self.shuffle(x, range(width, 2 * width)))
        return self.pick(x, 0)

    def load(self, address: ir.Value, kind: ir.Type) -> ir.Value:
        return self.builder.load(address, typ=kind, align=1)

    def store(self, value: ir.Value, address: ir.Value) -> None:
        self.builder.store(value, address, align=1)

    def row(self, section: str, person: ir.Value) -> ir.Value:
        """The address of a person's row in a section of the workspace."""
        start = self.builder.offset(self.call["workspace"], self.call["count"], self.workspace.starts[section])
        return self.builder.offset(start, person, self.workspace.row_bytes[section])

    def store_interleaved(self, axes: Sequence[ir.Value], address: ir.Value) -> None:
        """Two or three vectors, one for each axis, as (joints, axes)."""
        first_two = self.builder.shuffle(axes[0], axes[1], range(2 * self.joints))
        last = self.builder.shuffle(axes[-1], axes[-1], range(2 * self.joints))
        order = [axis * self.joints + joint for joint in range(self.joints) for axis in range(len(axes))]
        self.store(self.builder.shuffle(first_two, last, order), address)


def _write_prepare(code: _Vectors) -> Prepared:
    builder, call, rows = code.builder, code.call, code.frontend.table_rows
    buffers = [builder.alloca(FLOAT, rows) for _ in ("x", "y", "score")]
    for buffer in buffers:
        buffer.type = POINTER  # llvmlite still gives these the type of what they point to
    with builder.loop(call["count"]) as person:
        _copy_points(code, person, buffers)
        x, y, score = (code.load(buffer, ir.VectorType(FLOAT, rows)) for buffer in buffers)
        row_type = ir.VectorType(FLOAT, code.joints)
        weights = [code.load(builder.offset(call["weights"], row, 4 * code.joints), row_type) for row in range(rows)]
        lens_row = builder.offset(call["lens"], builder.mul(person, call["lens_stride"]))
        lens = [code.load(builder.offset(lens_row, place, 4), FLOAT) for place in range(len(Lens._fields))]
        left_byte = code.load(builder.offset(call["left"], builder.mul(person, call["left_stride"])), INT8)
        left = builder.icmp_unsigned("!=", left_byte, INT8(0))
        min_score = builder.fptrunc(call["min_score"], FLOAT)

        lift = TracedLift(code, code.frontend, x, y, score, weights, lens, left, min_score)
        code.store_interleaved(lift.inputs, code.row("inputs", person))
        map_leaves(_State(code, person, LaneOperations(code, code.joints)).save, lift.prepared)
    builder.ret_void()
    return lift.prepared


def _copy_points(code: _Vectors, person: ir.Value, buffers: Sequence[ir.Value]) -> None:
    """The x, y and score of the points that the layout uses, as floats."""
    builder, call = code.builder, code.call

    def copy(array: str, element: ir.Value, target: ir.Value) -> None:
        is_double = builder.icmp_unsigned("==", call[f"{array}_itemsize"], INT64(8))
        with builder.if_else(is_double) as (double, single):
            with double:
                code.store(builder.fptrunc(code.load(builder.offset(call[array], element, 8), DOUBLE), FLOAT), target)
            with single:
                code.store(code.load(builder.offset(call[array], element, 4), FLOAT), target)

    with builder.loop(code.frontend.table_rows) as row:
        x, y, score = (builder.offset(buffer, row, 4) for buffer in buffers)
        point = builder.zext(code.load(builder.offset(call["points"], row, 4), INT32), INT64)
        place = builder.add(builder.mul(person, call["point_count"]), point)
        x_place = builder.add(place, place)
        copy("pixels", x_place, x)
        copy("pixels", builder.add(x_place, INT64(1)), y)
        code.store(FLOAT(np.inf), score)
        with builder.if_then(builder.icmp_unsigned("!=", call["scores_itemsize"], INT64(0))):
            copy("scores", place, score)


def _write_finish(code: _Vectors, like: Prepared) -> None:
    builder, joints = code.builder, code.joints
    xp = LaneOperations(code, joints)
    with builder.loop(code.call["count"]) as person:
        prepared = map_leaves(_State(code, person, xp).restore, like)
        pose_address = builder.offset(builder.function.args[1], person, 12 * joints)
        pose = code.load(pose_address, ir.VectorType(FLOAT, 3 * joints))
        output = [code.shuffle(pose, range(axis, 3 * joints, 3)) for axis in range(3)]
        finished = xp.finish(prepared, output, builder.fptrunc(code.call["max_misfit"], FLOAT))

        code.store_interleaved(finished.pose, pose_address)
        for axis, place in enumerate(finished.root):
            code.store(place, builder.offset(code.row("roots", person), axis, 4))
        code.store(finished.misfit, code.row("misfit", person))
        code.store(builder.zext(finished.seen, ir.VectorType(INT8, joints)), code.row("seen", person))
        code.store(builder.zext(finished.valid, INT8), code.row("valid", person))
        with builder.if_then(builder.not_(finished.valid)):
            is_finite = abs(xp.total(Traced(xp, pose, 3 * joints))) < np.inf
            with builder.if_then(builder.not_(is_finite.value)):
                code.store(INT8(1), code.row("overflowed", INT64(0)))
    builder.ret_void()


class _State:
    """What `prepare` leaves for `finish`: one value after another, with masks as 0 or 1."""

    def __init__(self, code: _Vectors, person: ir.Value, xp: LaneOperations) -> None:
        self._code, self._xp = code, xp
        self._start, self._used = code.row("state", person), 0

    def save(self, traced: Traced) -> None:
        value = self._xp.number(traced).value if _is_mask(traced) else traced.value
        self._code.store(value, self._next(traced))

    def restore(self, like: Traced) -> Traced:
        kind = ir.VectorType(FLOAT, like.count) if like.count else FLOAT
        number = Traced(self._xp, self._code.load(self._next(like), kind), like.count)
        return number > 0 if _is_mask(like) else number

    def _next(self, traced: Traced) -> ir.Value:
        address = self._code.builder.offset(self._start, self._used)
        self._used += 4 * (traced.count or 1)
        assert self._used <= self._code.workspace.row_bytes["state"]
        return address


def _is_mask(traced: Traced) -> bool:
    return getattr(traced.value.type, "element", traced.value.type) != FLOAT
