"""The GPU kernel's PTX, executed on this machine's GPU or an emulated one, and assembled by NVIDIA's assembler."""

import re
from functools import cache

import numpy as np
import pytest
from emulator.device import GpuArray, download
from helpers import DATA, HAND_OPTIONS, drift_mm, need, random_checkpoint, shared
from hypothesis import given
from hypothesis import strategies as st
from lift_vectors import vectors

from benchmarks.kernel import assemble, disassemble, instructions_a_pose
from graformer_deploy import UnavailableError, compile
from graformer_deploy.bundle.config import PRESETS, ModelConfig
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.bundle.gpu_kernel import Kernel
from graformer_deploy.export import fused
from graformer_deploy.export.job import Job
from graformer_deploy.kernels.gpu.lift import pre_post_ptx
from graformer_deploy.model.fold import fold
from graformer_deploy.model.load import load_model
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.lift_probes import lift_errors_mm
from graformer_deploy.pose.metrics import root_relative
from graformer_deploy.pose.skeleton import BODY16, H36M17, HAND21, parse_skeleton
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs
from graformer_deploy.runtime.cuda.driver import current_gpu
from graformer_deploy.runtime.fused import (
    FusedLauncher,
    LiftArguments,
    PrePostKernels,
    block_count,
    kernel_for,
    table_bytes,
)
from graformer_deploy.system.builtin import BUILTIN_MODELS

on_both_kernels = pytest.mark.parametrize("gpu", ["t4", "orin"], indirect=True)
TINY = {"blocks": 2, "width": 16, "heads": 2}


def chain(joints):
    return parse_skeleton(",".join(f"{n}-{n + 1}" for n in range(joints - 1)))


def frontend_of(checkpoint):
    return Frontend.of(checkpoint.network.skeleton, checkpoint.normalisation)


def written(checkpoint, only_here=True):
    """The kernels and the files that `compile` would put in a bundle."""
    network = checkpoint.network
    job = Job(fold(network), "fp16", 1, [], np.empty(0), network.config, frontend_of(checkpoint), only_here=only_here)
    (artifact,) = fused.write(job)
    return artifact.kernels, job.files


def run(kernels, files, inputs):
    """Between arrays of exactly the batch's size, so that the emulator sees any access past it."""
    launcher = FusedLauncher(kernels, files["fused.bin"], files)
    source, poses = GpuArray(inputs), GpuArray(np.full((*inputs.shape[:2], 3), 7, np.float32))
    with current_gpu():
        launcher.enqueue(source.pointer, poses.pointer, len(inputs), 0)
    return download(poses)


def random_inputs(count, joints):
    return np.random.default_rng(0).normal(0, 0.5, (count, joints, 2)).astype(np.float32)


def assert_as_exact_as_fp16(config, skeleton):
    """What FP16 costs depends on the random weights, so the yardstick is torch's own FP16 on the same ones."""
    checkpoint, inputs = random_checkpoint(config, skeleton), random_inputs(5, skeleton.joints)
    expected = root_relative(checkpoint.network.run(inputs))
    torch_mm = drift_mm(fold(checkpoint.network).in_half().run(inputs), expected)
    kernel_mm = drift_mm(run(*written(checkpoint), inputs), expected)
    assert kernel_mm < torch_mm


@cache
def built_in(name):
    return written(load_model(name), only_here=False)


@cache
def tiny():
    return written(random_checkpoint(ModelConfig(**TINY), H36M17), only_here=False)


@on_both_kernels
@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_built_in_models(gpu, name):
    checkpoint = load_model(name)
    inputs = synthetic_inputs(frontend_of(checkpoint), 37)
    assert drift_mm(run(*built_in(name), inputs), root_relative(checkpoint.network.run(inputs))) <= 0.3


@pytest.mark.parametrize("name", ["small_random", "hand_random", "large_random", "base_trained"])
def test_against_the_authors_outputs(gpu, name):
    """Random weights magnify rounding: FP16 operands alone cost those models 0.5 to 1 mm."""
    path = DATA / f"{name}.pth.tar"
    path = path if path.exists() else shared(f"reference/{name}.pth.tar")
    checkpoint, recorded = load_model(path, HAND_OPTIONS), np.load(path.with_name(f"{name}.npz"))
    inputs, expected = recorded["inputs"][:31], root_relative(recorded["outputs"][:31])
    kernel_mm = drift_mm(run(*written(checkpoint), inputs), expected)
    assert kernel_mm < drift_mm(fold(checkpoint.network).in_half().run(inputs), expected)
    if name == "base_trained":
        assert kernel_mm <= 0.5


@pytest.mark.parametrize(
    ("gpu", "preset", "skeleton"),
    [("t4", "small", H36M17), ("orin", "base", H36M17), ("t4", "large", HAND21)],
    indirect=["gpu"],
)
def test_other_presets_and_skeletons(gpu, preset, skeleton):
    assert_as_exact_as_fp16(PRESETS[preset], skeleton)


@pytest.mark.parametrize(
    ("gpu", "variant"),
    [
        ("orin", {"ablation": "T"}),
        ("t4", {"ablation": "C"}),
        ("orin", {"ablation": "M", "order": 1}),
        ("t4", {"ablation": "AT"}),
        ("orin", {"ablation": "AM"}),
        ("t4", {"order": 3, "laplacian": "symmetric"}),
        ("orin", {"convolution": "semantic", "joint_bias": True}),
    ],
    indirect=["gpu"],
    ids=str,
)
def test_variants_and_ablations(gpu, variant):
    assert_as_exact_as_fp16(ModelConfig(**TINY, **variant), BODY16)


@pytest.mark.parametrize(
    ("gpu", "joints", "width", "heads"),
    [
        ("orin", 2, 4, 4),
        ("t4", 5, 20, 2),
        ("orin", 9, 56, 8),
        ("t4", 25, 21, 3),
        ("orin", 32, 24, 1),
        ("orin", 8, 100, 1),
    ],
    indirect=["gpu"],
)
def test_odd_shapes(gpu, joints, width, heads):
    assert_as_exact_as_fp16(ModelConfig(1, width, heads, joint_bias=True), chain(joints))


@on_both_kernels
def test_a_pose_does_not_depend_on_its_batch(gpu):
    inputs = random_inputs(35, 17)
    together = run(*tiny(), inputs)
    for batch in (1, 2, 3, 16, 17):
        np.testing.assert_array_equal(run(*tiny(), inputs[-batch:]), together[-batch:])


@on_both_kernels
def test_sharp_attention_does_not_overflow(gpu):
    """These scores are in the hundreds, and FP32 holds the exponential of 88 at most."""
    checkpoint, inputs = random_checkpoint(ModelConfig(blocks=1, width=16, heads=2), BODY16), random_inputs(5, 16)
    checkpoint.network.layers[0].qkv.weight.data[:16] *= 500  # the queries
    expected = root_relative(checkpoint.network.run(inputs))
    assert drift_mm(run(*written(checkpoint), inputs), expected) < 1


def test_a_wild_pose_spoils_only_itself(gpu):
    inputs = random_inputs(12, 17)
    wild = inputs.copy()
    wild[1, 16, 1], wild[4, 0, 0], wild[5, 7, 1], wild[10, 3, 0] = np.nan, np.inf, -21, 640
    spoiled, expected = run(*tiny(), wild), run(*tiny(), inputs)
    assert np.isfinite(expected).all()
    expected[[1, 4, 5, 10]] = np.nan
    np.testing.assert_array_equal(spoiled, expected)


@pytest.mark.parametrize(
    ("emulated", "instruction"),
    [("t4", "barrier.sync 0;"), ("orin", "barrier.sync 0;"), ("orin", "cp.async.wait_group 1;")],
    indirect=["emulated"],
)
def test_every_barrier_and_wait_is_needed(emulated, instruction):
    (kernels, files), inputs = tiny(), random_inputs(3, 17)
    name, expected = kernel_for(kernels, current_gpu().arch).file, run(kernels, files, inputs)
    ptx = files[name].decode()
    places = list(re.finditer(re.escape(instruction), ptx))
    assert len(places) >= 4  # the two ends, a block, and the warps with no pose
    for place in places:
        without = ptx[: place.start()] + ptx[place.end() :]
        try:
            poses = run(kernels, files | {name: without.encode()}, inputs)
        except UnavailableError:
            assert "shared memory" in emulated.take_complaints()
        else:
            assert not np.array_equal(poses, expected)


def launches_of(batch):
    """For each run of people with one lens: their rows, their pixels on the GPU, and the rest of a launch."""
    table = GpuArray(np.frombuffer(table_bytes(batch.table), np.uint8))
    points = batch.table.count
    for lens in np.unique(batch.lens, axis=0):
        rows = np.flatnonzero((batch.lens == lens).all(axis=1))
        pixels, scores = GpuArray(batch.pixels[rows]), GpuArray(batch.scores[rows])
        left_bits = sum(1 << int(n) for n in np.flatnonzero(batch.left[rows]))
        strides = (2 * points, 2, points, 1)
        yield rows, pixels, LiftArguments(table.pointer, scores.pointer, strides, left_bits=left_bits, lens=lens)


@pytest.mark.parametrize("model", ["body", "hand"])
def test_the_two_steps_of_lift_on_the_shared_vectors(gpu, model):
    known = vectors(model)
    steps = PrePostKernels(pre_post_ptx(known.frontend))
    for rows, pixels, arguments in launches_of(known.batch):
        inputs, output = GpuArray(np.zeros_like(known.inputs[rows])), GpuArray(known.output[rows])
        poses = GpuArray(np.zeros_like(known.output[rows]))
        with gpu:
            steps.before(pixels.pointer, inputs.pointer, len(rows), 0, arguments)
            steps.after(pixels.pointer, output.pointer, poses.pointer, len(rows), 0, arguments)
        usable = ~np.isnan(known.expected.misfit[rows])
        assert np.abs(download(inputs)).max() < 20
        np.testing.assert_allclose(download(inputs)[usable], known.inputs[rows][usable], rtol=0, atol=5e-5)
        np.testing.assert_allclose(download(poses), known.expected.poses[rows], rtol=0, atol=5e-5)


@pytest.mark.parametrize(
    ("gpu", "name", "model"), [("t4", "body-small", "body"), ("orin", "hand", "hand")], indirect=["gpu"]
)
def test_lift_in_one_launch_on_the_shared_vectors(gpu, name, model):
    checkpoint, (kernels, files) = load_model(name), built_in(name)
    frontend = frontend_of(checkpoint)
    batch = vectors(model).batch._replace(thresholds=frontend.thresholds(None))
    expected = frontend.lift(batch, fold(checkpoint.network).run)
    launcher, poses = FusedLauncher(kernels, files["fused.bin"], files), np.zeros_like(expected.poses)
    for rows, pixels, arguments in launches_of(batch):
        lifted = GpuArray(poses[rows])
        with gpu:
            launcher.enqueue(pixels.pointer, lifted.pointer, len(rows), 0, arguments)
        poses[rows] = download(lifted)
    assert 10 < expected.valid.sum() < len(poses)
    assert lift_errors_mm(poses, np.isfinite(poses).all(axis=(1, 2)), expected).mean() <= 0.5


def test_the_recorded_drift_is_the_kernels(bundle, gpu):
    opened = read_bundle(bundle)
    (artifact,) = (artifact for artifact in opened.manifest.artifacts if artifact.target == "fused")
    inputs, expected = (array[::4] for array in opened.probes)
    executed_mm = drift_mm(run(artifact.kernels, opened.files, np.ascontiguousarray(inputs)), expected)
    assert drift_mm(fused.simulate(opened, artifact, inputs), expected) == pytest.approx(executed_mm, rel=0.25)


@pytest.mark.parametrize("arch", [75, 87, 90, 110, 120])
@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_what_the_assembler_makes(name, arch):
    need("nvidia")
    kernels, files = built_in(name)
    assembled = assemble(files[kernel_for(kernels, arch).file], arch)
    assert assembled.spilled_bytes == 0
    if name == "body" and arch in (87, 90):
        # Its 70 GEMMs of 16 x 96 x 96 take 72 instructions each.
        assert 70 * 72 < instructions_a_pose(disassemble(assembled.cubin), blocks=5) <= 20_000


@pytest.mark.parametrize("arch", [75, 87])
def test_the_steps_of_lift_assemble(arch):
    need("nvidia")
    _, files = built_in("hand")
    assert assemble(files["lift.sm_75.ptx"], arch).spilled_bytes == 0


def test_the_newest_kernel_that_fits_is_chosen():
    kernels = [Kernel(f"{arch}.ptx", arch, "entry", 8, 256) for arch in (75, 80)]
    assert [kernel_for(kernels, arch).arch for arch in (75, 80, 87, 90, 121)] == [75, 80, 80, 80, 80]


@given(st.integers(1, 100_000), st.integers(1, 200))
def test_blocks_hold_the_batch_and_use_every_multiprocessor(batch, multiprocessors):
    blocks = block_count(batch, 8, multiprocessors)
    assert min(batch, multiprocessors) <= blocks <= batch <= 8 * blocks
    assert 8 * (blocks - multiprocessors) < batch


@pytest.mark.parametrize(("width", "joints"), [(132, 16), (16, 33)])
def test_too_large_a_model_is_declined(width, joints):
    with pytest.raises(UnavailableError, match=f"not {joints} joints and a width of {width}"):
        written(random_checkpoint(ModelConfig(1, width), chain(joints)), only_here=False)


def test_arch_refuses_a_gpu_that_is_too_old(tmp_path):
    with pytest.raises(UnavailableError, match="sm_75 and later, not sm_72"):
        compile("body-small", out=tmp_path / "bundle", targets=["fused"], archs=["sm_87", "sm_72"])
    assert not (tmp_path / "bundle").exists()
