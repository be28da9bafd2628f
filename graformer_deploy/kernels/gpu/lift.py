"""`lift` on a warp: its lanes are the points and the joints, and the geometry itself is traced from `pose.geometry`."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
from llvmlite import ir

from graformer_deploy.bundle.gpu_kernel import AFTER_ENTRY, BEFORE_ENTRY, LENS, TABLE, WARP
from graformer_deploy.kernels.emit import FLOAT, INT8, INT32, INT64
from graformer_deploy.kernels.gpu.warp import GLOBAL_SPACE, TURING, Warp, to_ptx
from graformer_deploy.kernels.lift.lanes import MAY_FUSE, TracedLift
from graformer_deploy.pose.frontend import Frontend

_CAMERA_NUMBERS = 9  # a row of `cameras` holds this many of the lens's numbers, and the rest are zero


def pre_post_ptx(frontend: Frontend) -> bytes:
    """The two kernels that go round a network which another backend runs."""
    joints, module = frontend.skeleton.joints, ir.Module()

    before = Warp(module, BEFORE_ENTRY, TURING)
    with before.if_then(before.has_pose):
        before.write_joints(before.arguments.poses, joints, trace_lift(before, frontend).inputs)
    before.ret_void()

    after = Warp(module, AFTER_ENTRY, TURING)
    with after.if_then(after.has_pose):
        x, y, z = after.read_joints(after.arguments.constants, joints, 3)
        finished = trace_lift(after, frontend).finish(x, y, z, after.arguments.max_misfit)
        after.write_joints(after.arguments.poses, joints, finished.pose)
    after.ret_void()
    return to_ptx(module, TURING)


def trace_lift(warp: Warp, frontend: Frontend) -> TracedLift:
    """Read this warp's person as the arguments describe them, and write the code that makes the network's input."""
    arguments = warp.arguments
    lane_entry = warp.element(arguments.table, warp.lane, 4)
    point = warp.read(lane_entry, INT32)
    first_row = TABLE["points"].itemsize
    weights = [warp.read(lane_entry, FLOAT, first_row + 4 * WARP * row) for row in range(frontend.table_rows)]

    def place(array: ir.Value, person_stride: ir.Value, point_stride: ir.Value) -> ir.Value:
        person = warp.element(array, warp.pose, warp.mul(person_stride, INT32(4)))
        return warp.element(person, point, warp.mul(point_stride, INT32(4)))

    pixel = place(arguments.inputs, arguments.inputs_person_stride, arguments.inputs_point_stride)
    x, y = warp.read(pixel, FLOAT), warp.read(pixel, FLOAT, 4)
    score_address = place(arguments.scores, arguments.scores_person_stride, arguments.scores_point_stride)
    (score,) = warp.choose(warp.is_given(arguments.scores), lambda: [warp.read(score_address, FLOAT)], [FLOAT(np.inf)])
    return TracedLift(_Lanes(warp), frontend, x, y, score, weights, _lens(warp), _is_left(warp), arguments.min_score)


def _lens(warp: Warp) -> list[ir.Value]:
    arguments = warp.arguments

    def own_camera() -> list[ir.Value]:
        row = warp.element(arguments.cameras, warp.pose, 4 * _CAMERA_NUMBERS)
        return [warp.read(row, FLOAT, 4 * n) if n < _CAMERA_NUMBERS else FLOAT(0) for n in range(len(LENS))]

    return warp.choose(warp.is_given(arguments.cameras), own_camera, [getattr(arguments, name) for name in LENS])


def _is_left(warp: Warp) -> ir.Value:
    arguments = warp.arguments

    def own_flag() -> list[ir.Value]:
        return [warp.zext(warp.read(warp.element(arguments.left_flags, warp.pose, 1), INT8), INT32)]

    shifted = warp.lshr(arguments.left_bits, warp.zext(warp.urem(warp.pose, INT32(64)), INT64))
    own_bit = warp.and_(warp.trunc(shifted, INT32), INT32(1))
    (left,) = warp.choose(warp.is_given(arguments.left_flags), own_flag, [own_bit])
    return warp.icmp_unsigned("!=", left, INT32(0))


class _Lanes:
    """`kernels.lift.lanes.Lanes`, where each thread holds one lane's value as a scalar."""

    def __init__(self, warp: Warp) -> None:
        self.builder = warp
        self._tables: list[ir.GlobalVariable] = []

    def constant(self, values: np.ndarray) -> ir.Value:
        return self._own_entry(FLOAT, values.tolist())

    def spread(self, scalar: ir.Value, count: int) -> ir.Value:
        return scalar

    def shuffle(self, x: ir.Value, sources: Sequence[int]) -> ir.Value:
        return self.builder.from_lane(x, self._own_entry(INT32, sources))

    def total(self, x: ir.Value, count: int) -> ir.Value:
        warp = self.builder
        return warp.across(WARP, warp.fadd, warp.select(warp.among_first(count), x, FLOAT(0)))

    def mix(self, x: ir.Value, weights: Sequence[ir.Value], squared: bool) -> ir.Value:
        warp = self.builder
        rows = [warp.fmul(row, row) for row in weights] if squared else weights
        terms = [warp.fmul(warp.from_lane(x, INT32(point)), row, flags=MAY_FUSE) for point, row in enumerate(rows)]
        return reduce(partial(warp.fadd, flags=MAY_FUSE), terms)

    def _own_entry(self, kind: ir.Type, values: Sequence[float]) -> ir.Value:
        """`values[lane]`, from a table in the module."""
        warp = self.builder
        content = ir.ArrayType(kind, WARP)([*values, *[0] * (WARP - len(values))])
        table = next((known for known in self._tables if known.initializer == content), None)
        if table is None:
            table = ir.GlobalVariable(warp.module, content.type, f"lanes_{len(warp.module.globals)}", GLOBAL_SPACE)
            table.linkage, table.global_constant, table.initializer = "internal", True, content
            self._tables.append(table)
        return warp.load(warp.gep(table, [INT32(0), warp.lane]))
