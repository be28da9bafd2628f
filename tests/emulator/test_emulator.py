"""The emulated GPU gives a real one's values, and notices what a real one would get wrong only sometimes."""

import re
from pathlib import Path

import numpy as np
import pytest

from emulator.device import GpuArray, download, launch
from graformer_deploy import UnavailableError
from graformer_deploy.runtime.cuda.driver import api, checked, current_gpu

# Triton 3.9 made this for sm_80 from a kernel of ours: softmax(a @ b) for a (32, depth) and b (depth, 32), with four
# warps and three stages. That a compiler for real GPUs agrees with the interpreter is the evidence for its fragments.
TRITON_PTX = (Path(__file__).parent / "triton_softmax.ptx").read_text()


def softmax_of_product(ptx, shared_bytes=8192, rows=32):
    """The kernel's result, and NumPy's."""
    random = np.random.default_rng(0)
    a, b = (random.normal(0, 0.5, shape).astype("f2") for shape in ((32, 160), (160, 32)))
    arguments = [a, b, np.zeros((rows, 32), "f4"), np.int32(160), np.uint64(0), np.uint64(0)]
    *_, result = launch(ptx, "softmax_of_product", arguments, threads=128, shared_bytes=shared_bytes)
    weights = np.exp(a.astype("f8") @ b.astype("f8"))
    return result, weights / weights.sum(1, keepdims=True)


def run_on_lanes(body, *columns, target=75):
    """Run `body` with a thread for each row of the columns, which are in %r1, %r2... Returns the bits of %r0."""
    loads = "".join(f"ld.global.b32 %r{n + 1}, [%rd0+{4 * n}];" for n in range(len(columns)))
    ptx = f"""
        .version 7.0
        .target sm_{target}
        .address_size 64
        .visible .entry lanes(.param .u64 table) {{
            .reg .b32 %r<10>; .reg .b64 %rd<4>; .reg .b16 %h<4>; .reg .pred %p<4>;
            .shared .align 256 .b8 room[512];
            ld.param.u64 %rd0, [table];
            mov.u32 %r8, %tid.x;
            mov.u32 %r9, %ctaid.x;
            mad.lo.u32 %r9, %r9, 64, %r8;
            mad.wide.u32 %rd0, %r9, {4 * len(columns)}, %rd0;
            {loads}
            {body}
            st.global.b32 [%rd0], %r0;
        }}"""
    count = len(columns[0])
    blocks = -(-count // 64)
    table = np.stack([np.resize(column, 64 * blocks).view("u4") for column in columns], axis=1)
    return launch(ptx, "lanes", [table], blocks=blocks, threads=64)[0][:count, 0].copy()


def test_what_triton_compiled_gives_numpys_values(gpu):
    if gpu.arch < 80:
        pytest.skip("the kernel is for sm_80")
    np.testing.assert_allclose(*softmax_of_product(TRITON_PTX), rtol=1e-4)


@pytest.mark.parametrize(
    ("instruction", "complaint"),
    [(r"bar\.sync\s+0;", "with no barrier"), (r"cp\.async\.wait_group\s+\d;", "before its cp.async was waited for")],
)
def test_a_removed_barrier_is_noticed(emulated, instruction, complaint):
    with pytest.raises(UnavailableError):
        softmax_of_product(re.sub(instruction, "", TRITON_PTX))
    assert complaint in emulated.take_complaints()


@pytest.mark.parametrize(("too_small", "space"), [({"rows": 31}, "global"), ({"shared_bytes": 8176}, "shared")])
def test_bounds(emulated, too_small, space):
    with pytest.raises(UnavailableError):
        softmax_of_product(TRITON_PTX, **too_small)
    assert re.match(f"{space} memory .* out of bounds", emulated.take_complaints())


OWN_WORD = "mov.u32 %r5, room; mad.lo.u32 %r5, %r8, 4, %r5;"
WRITE = OWN_WORD + "st.shared.b32 [%r5], %r1;"
READ_NEXT_LANE = "xor.b32 %r6, %r5, 4; ld.shared.b32 %r0, [%r6];"
READ_OTHER_WARP = "xor.b32 %r6, %r5, 128; ld.shared.b32 %r0, [%r6];"
COPY = OWN_WORD + "cp.async.ca.shared.global [%r5], [%rd0], 4; cp.async.commit_group;"


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (OWN_WORD + "ld.shared.b32 %r0, [%r5];", "uninitialised"),
        (WRITE + READ_NEXT_LANE, "read with no barrier"),
        (WRITE + "bar.sync 0;" + WRITE + "bar.warp.sync -1;" + READ_OTHER_WARP, "no barrier"),
        (WRITE + "bar.sync 0;" + READ_OTHER_WARP + WRITE, "no barrier since another thread"),
        ("st.shared.b32 [room], %r1;", "another thread wrote it"),
        (COPY + "bar.sync 0; ld.shared.b32 %r0, [%r5];", "before its cp.async"),
        (COPY + "cp.async.wait_group 1; ld.shared.b32 %r0, [%r5];", "before its cp.async"),
        (COPY + "bar.sync 0; cp.async.wait_group 0;" + READ_NEXT_LANE, "read with no barrier"),
        (WRITE + "ld.shared.b32 %r0, [%r5+2];", "misaligned"),
        ("ld.global.v2.b32 {%r0, %r2}, [%rd0];", "misaligned"),
        ("setp.lt.u32 %p0, %r8, 5; @%p0 bra SKIP; shfl.sync.bfly.b32 %r0, %r1, 1, 31, -1; SKIP:", "only some"),
        ("add.rz.f32 %r0, %r1, %r1;", "does not know .rz"),
    ],
)
def test_a_broken_rule_is_named(emulated, body, complaint):
    with pytest.raises(UnavailableError):
        run_on_lanes(body, np.arange(64, dtype="u4"), target=80)
    assert complaint in emulated.take_complaints()


@pytest.mark.parametrize(
    ("body", "partner"),
    [
        (WRITE + "bar.warp.sync -1;" + READ_NEXT_LANE, 1),
        (WRITE + "bar.sync 0;" + READ_OTHER_WARP, 32),
        ("shfl.sync.bfly.b32 %r0, %r1, 5, 31, -1;", 5),
        # Odd lanes leave by a branch that lies after the shuffle, and must be waited for.
        (
            "and.b32 %r2, %r8, 1; setp.ne.u32 %p0, %r2, 0; @%p0 bra ODD;"
            "JOIN: shfl.sync.bfly.b32 %r0, %r1, 3, 31, -1; bra END; ODD: bra JOIN; END:",
            3,
        ),
    ],
)
def test_threads_exchange_values(gpu, body, partner):
    threads = np.arange(64, dtype="u4")
    assert run_on_lanes(body, threads).tolist() == (threads ^ partner).tolist()


@pytest.mark.parametrize("emulated", ["t4"], indirect=True)
def test_a_t4_has_its_own_limits(emulated):
    for run, complaint in (
        (lambda: softmax_of_product(TRITON_PTX), "for a newer GPU"),
        (lambda: softmax_of_product(TRITON_PTX.replace("sm_80", "sm_75")), "this needs sm_80"),
        (lambda: launch(".entry idle() {}", "idle", [], shared_bytes=65 * 1024), "more shared memory than this GPU"),
    ):
        with pytest.raises(UnavailableError):
            run()
        assert complaint in emulated.take_complaints()


def test_every_half_converts_as_numpy_does(gpu):
    halves = np.arange(1 << 16).astype("u2").view("f2")
    widened = run_on_lanes("cvt.u16.u32 %h0, %r1; cvt.f32.f16 %r0, %h0;", halves.view("u2").astype("u4"))
    np.testing.assert_array_equal(widened.view("f4"), halves.astype("f4"))
    finite = np.sort(halves[np.isfinite(halves)]).astype("f4")
    ties = (finite[1:] + finite[:-1]) / 2
    values = np.concatenate([finite, ties, np.nextafter(ties, 0), np.float32([65519, 65520, -1e9, np.inf, np.nan])])
    narrowed = run_on_lanes("cvt.rn.f16.f32 %h0, %r1; cvt.u32.u16 %r0, %h0;", values)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(narrowed.astype("u2").view("f2"), values.astype("f2"))


@pytest.mark.parametrize(
    ("body", "dtype", "formula"),
    [
        ("max.f32 %r0, %r1, %r2;", "f4", np.fmax),
        ("min.f32 %r0, %r1, %r2;", "f4", np.fmin),
        ("div.rn.f32 %r0, %r1, %r2;", "f4", np.divide),
        ("copysign.f32 %r0, %r1, %r2;", "f4", lambda a, b: np.copysign(b, a)),
        ("setp.ltu.f32 %p0, %r1, %r2; selp.f32 %r0, %r1, %r2, %p0;", "f4", lambda a, b: np.where(a >= b, b, a)),
        ("setp.ne.f32 %p0, %r1, %r2; selp.f32 %r0, %r1, %r2, %p0;", "f4", lambda a, b: np.where(abs(a - b) > 0, a, b)),
        ("cvt.rmi.f32.f32 %r0, %r1;", "f4", lambda a, b: np.floor(a)),
        ("min.s32 %r0, %r1, %r2;", "i4", np.minimum),
        ("min.u32 %r0, %r1, %r2;", "u4", np.minimum),
        ("shr.s32 %r0, %r1, 7;", "i4", lambda a, b: a >> 7),
        ("mul.hi.s32 %r0, %r1, %r2;", "i4", lambda a, b: a.astype("i8") * b >> 32),
        ("rem.u32 %r0, %r1, 13;", "u4", lambda a, b: a % 13),
        ("bfe.s32 %r0, %r1, 8, 8;", "i4", lambda a, b: (a >> 8).astype("i1")),
        ("prmt.b32 %r0, %r1, %r2, 0x0123;", "u4", lambda a, b: a.byteswap()),
    ],
)
def test_arithmetic(gpu, body, dtype, formula):
    random = np.random.default_rng(1)
    if dtype == "f4":
        a, b = random.choice(np.float32([0.5, -2.25, 3, 1e20, np.inf, -np.inf, np.nan]), (2, 256))
    else:
        a, b = random.integers(1 << 32, size=(2, 256)).astype(dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run_on_lanes(body, a, b).view(dtype), formula(a, b))


def test_queued_work_runs_as_late_as_it_may(emulated):
    cuda = api()
    with current_gpu():
        stream = checked(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING.value))
    array = GpuArray(np.ones(4, "f4"), stream)
    assert np.isnan(download(array)).all()
    assert download(array, stream).tolist() == [1, 1, 1, 1]


def test_allocating_spoils_a_capture(emulated):
    cuda = api()
    with current_gpu():
        stream = checked(cuda.cuStreamCreate(0))
        cuda.cuThreadExchangeStreamCaptureMode(cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
        checked(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
        assert cuda.cuMemAlloc(64)[0] == cuda.CUresult.CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
        assert cuda.cuStreamEndCapture(stream)[0] == cuda.CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
    assert "cuMemAlloc" in emulated.take_complaints()
