"""The CPU's code for pre-processing, post-processing and smoothing. docs/formats.md describes each function."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from graformer_deploy.bundle.entry_points import EntryPoint, Section, Workspace
from graformer_deploy.kernels.emit import DOUBLE, FLOAT, INT8, INT32, INT64, POINTER
from graformer_deploy.kernels.lift.lanes import Traced, TracedLift, leaves, map_leaves
from graformer_deploy.kernels.lift.vectors import Floats, VectorFunction
from graformer_deploy.motion import live_filter
from graformer_deploy.pose import geometry
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.lens import Lens


def _strided(name: str) -> dict[str, str]:
    """The arguments for an array of float32 or float64, with a row for each person and an element for each point."""
    return {name: "pointer"} | {f"{name}_{fact}": "i64" for fact in ("itemsize", "person_stride", "point_stride")}


_ARGUMENTS = {
    "prepare": {
        "count": "i64",
        **_strided("pixels"),
        **_strided("scores"),
        "table_rows": "i64",
        "table_points": "pointer",
        "table_weights": "pointer",
        "lens": "pointer",
        "lens_stride": "i64",
        "left": "pointer",
        "left_stride": "i64",
        "min_score": "f64",
        "inputs": "pointer",
        "workspace": "pointer",
    },
    "finish": {"count": "i64", "poses": "pointer", "max_misfit": "f64", "workspace": "pointer"},
    "locate": {"count": "i64", "poses": "pointer", "workspace": "pointer"},
    "smooth": {
        "count": "i64",
        "poses": "pointer",
        "roots": "pointer",
        "valid": "pointer",
        "states": "pointer",
        "time_s": "f64",
        "min_cutoff_hz": "f64",
        "beta": "f64",
        "height_m": "f64",
    },
}


def lift_module(frontend: Frontend) -> tuple[ir.Module, dict[str, EntryPoint]]:
    """The four functions, which take every layout of this model, and how they are called."""
    module = ir.Module("lift")
    code = {name: VectorFunction(module, name, types, frontend) for name, types in _ARGUMENTS.items()}
    prepared, sections = _write_prepare(code["prepare"], frontend)
    _write_finish(code["finish"], prepared, Workspace(sections))
    _write_locate(code["locate"], prepared, Workspace(sections))
    workspaces = {"prepare": sections, "smooth": _write_smooth(code["smooth"], frontend)}
    return module, {
        name: EntryPoint.of("record", types, workspaces.get(name, ())) for name, types in _ARGUMENTS.items()
    }


def _sections(prepared: geometry.Prepared, joints: int) -> list[Section]:
    return [
        Section("state", "f32", sum(leaf.count or 1 for leaf in leaves(prepared))),
        Section("extent", "f32", 3),
        Section("roots", "f32", 3),
        Section("misfit", "f32", 1),
        Section("fault", "u8", 1),
        Section("seen", "u8", joints),
        Section("valid", "u8", 1),
        Section("overflowed", "u8", 1),
    ]


def _write_prepare(code: VectorFunction, frontend: Frontend) -> tuple[geometry.Prepared, list[Section]]:
    builder, call, lanes = code.builder, code.call, frontend.table_rows
    rows = builder.intrinsic("llvm.umin.i64", INT64, call["table_rows"], INT64(lanes))
    with code.each_person() as person:
        x, y, score = _read_points(code, person, rows, lanes)
        lens_row = code.element(call["lens"], person, call["lens_stride"])
        lens = [code.load(builder.offset(lens_row, place, 4), FLOAT) for place in range(len(Lens._fields))]
        left_byte = code.load(code.element(call["left"], person, call["left_stride"]), INT8)
        left = builder.icmp_unsigned("!=", left_byte, INT8(0))
        weights = (call["table_weights"], rows)
        lift = TracedLift(code, frontend, x, y, score, weights, lens, left, code.as_float("min_score"))
        survey = geometry.survey(lift.points, lift.thresholds, code.xp)

        sections = _sections(lift.prepared, code.joints)
        workspace = Workspace(sections)
        code.store_joints(lift.inputs, builder.offset(call["inputs"], person, 8 * code.joints))
        Floats(code, _row(code, workspace, "state", person)).save(lift.prepared)
        Floats(code, _row(code, workspace, "extent", person)).save(survey.extent)
        code.store(builder.fptoui(survey.fault.value, INT8), _row(code, workspace, "fault", person))
    return lift.prepared, sections


def _read_points(code: VectorFunction, person: ir.Value, rows: ir.Value, lanes: int) -> list[ir.Value]:
    """The x, y and score of the points that the layout uses, as vectors. The lanes beyond them are missing points."""
    builder, call = code.builder, code.call
    buffers = [code.stack_floats(lanes) for _ in ("x", "y", "score")]
    for buffer, default in zip(buffers, (np.nan, np.nan, np.inf), strict=True):
        code.store(code.constant(np.full(lanes, default)), buffer)

    def place_in(array: str, point: ir.Value) -> ir.Value:
        row = code.element(call[array], person, call[f"{array}_person_stride"])
        return code.element(row, point, call[f"{array}_point_stride"])

    def copy(array: str, source: ir.Value, target: ir.Value) -> None:
        is_double = builder.icmp_unsigned("==", call[f"{array}_itemsize"], INT64(8))
        with builder.if_else(is_double) as (double, single):
            with double:
                code.store(builder.fptrunc(code.load(source, DOUBLE), FLOAT), target)
            with single:
                code.store(code.load(source, FLOAT), target)

    with builder.loop(rows) as row:
        x, y, score = (builder.offset(buffer, row, 4) for buffer in buffers)
        point = builder.zext(code.load(builder.offset(call["table_points"], row, 4), INT32), INT64)
        pixel = place_in("pixels", point)
        copy("pixels", pixel, x)
        copy("pixels", builder.offset(pixel, call["pixels_itemsize"]), y)
        with builder.if_then(builder.icmp_unsigned("!=", call["scores_itemsize"], INT64(0))):
            copy("scores", place_in("scores", point), score)
    return [code.load(buffer, ir.VectorType(FLOAT, lanes)) for buffer in buffers]


def _write_finish(code: VectorFunction, like: geometry.Prepared, workspace: Workspace) -> None:
    xp = code.xp
    with code.each_person() as person:
        prepared = Floats(code, _row(code, workspace, "state", person)).restore(like)
        output = code.load_pose(person)
        finished = geometry.finish(prepared, output, Traced(xp, code.as_float("max_misfit")), xp)
        overflowed = ~(abs(xp.total(output[0] + output[1] + output[2])) < np.inf)

        code.store_pose(finished.pose, person)
        Floats(code, _row(code, workspace, "roots", person)).save(finished.root)
        code.store(finished.misfit.value, _row(code, workspace, "misfit", person))
        for name, mask in (("seen", finished.seen), ("valid", finished.valid), ("overflowed", overflowed)):
            code.store_mask(mask, _row(code, workspace, name, person))


def _write_locate(code: VectorFunction, like: geometry.Prepared, workspace: Workspace) -> None:
    with code.each_person() as person:
        prepared = Floats(code, _row(code, workspace, "state", person)).restore(like)
        root = geometry.locate(prepared, code.load_pose(person), code.xp)
        Floats(code, _row(code, workspace, "roots", person)).save(root)


def _row(code: VectorFunction, workspace: Workspace, section: str, person: ir.Value) -> ir.Value:
    start = code.builder.offset(code.call["workspace"], code.call["count"], workspace.starts[section])
    return code.builder.offset(start, person, workspace.row_bytes[section])


def _write_smooth(code: VectorFunction, frontend: Frontend) -> list[Section]:
    """Gives the sections of a track's state."""
    builder, call, xp = code.builder, code.call, code.xp
    like = map_leaves(lambda array: code.zeros(array.shape[1]), live_filter.new_state(1, code.joints))
    settings = live_filter.Settings(*(Traced(xp, code.as_float(name)) for name in live_filter.Settings._fields))
    no_root = code.stack_floats(3)
    with code.each_person() as person:
        code.store(code.constant(np.full(3, np.nan)), no_root)
        root_address = builder.select(code.is_given(call["roots"]), builder.offset(call["roots"], person, 12), no_root)
        track = code.load(builder.offset(call["states"], person, 8), POINTER)
        with builder.if_then(code.is_given(track)):
            # Times are doubles, since a float32 cannot tell frames apart after a day.
            step_s = Traced(xp, builder.fptrunc(builder.fsub(call["time_s"], code.load(track, DOUBLE)), FLOAT))
            state = Floats(code, builder.offset(track, 8)).restore(like)
            root = Floats(code, root_address).restore((code.zeros(1),) * 3)
            smoothed = live_filter.step(state, code.load_pose(person), root, step_s, settings, frontend.skeleton, xp)

            code.store(call["time_s"], track)
            Floats(code, builder.offset(track, 8)).save(_shaped_like(like, smoothed.state, code))
            Floats(code, root_address).save(tuple(smoothed.root))
            code.store_pose(smoothed.pose, person)
        with builder.if_then(code.is_given(call["valid"])):
            x, y, z = code.load_pose(person)
            code.store_mask(abs(xp.total(x + y + z)) < np.inf, builder.offset(call["valid"], person))
    return [Section("time_s", "f64", 1), Section("state", "f32", sum(leaf.count or 1 for leaf in leaves(like)))]


def _shaped_like(like: tuple, state: tuple, code: VectorFunction) -> Sequence[Traced]:
    """The state's values, which NumPy would broadcast, each with the lanes that are stored for it."""
    pairs = zip(leaves(like), leaves(state), strict=True)
    return tuple(code.xp.elementwise(lambda _, value: value, *pair) for pair in pairs)
