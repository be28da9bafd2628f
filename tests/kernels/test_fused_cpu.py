"""The fused CPU kernel's machine code: run natively, and under qemu for the processors that this machine is not."""

import platform
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import ROOT, drift_mm, random_checkpoint, unavailable

from graformer_deploy import Lifter, UnavailableError
from graformer_deploy.bundle.config import PRESETS, ModelConfig
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.export.cpu_precision import choose_plans
from graformer_deploy.export.job import Job
from graformer_deploy.kernels.cpu.arithmetic import Float32, Int16, fastest_narrow
from graformer_deploy.kernels.cpu.build import build_kernel
from graformer_deploy.kernels.cpu.plan import PrecisionPlan
from graformer_deploy.kernels.cpu.processors import PROCESSORS
from graformer_deploy.model.fold import fold
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.skeleton import BODY16, H36M17, HAND21, parse_skeleton
from graformer_deploy.runtime.fused_cpu import FusedCpuRunner
from graformer_deploy.runtime.threads import share_out
from graformer_deploy.system.processor import INSTRUCTION_NAMES, runnable_instructions

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="its tools are for an x86-64 host")
each_processor = pytest.mark.parametrize("instructions", PROCESSORS)
TOOLS = {
    "avx512": ("g++", []),
    "avxvnni": ("g++", []),
    "avx2": ("g++", ["qemu-x86_64", "-cpu", "Haswell"]),
    "sse2": ("g++", ["qemu-x86_64", "-cpu", "Opteron_G1"]),
    "neon": ("aarch64-linux-gnu-g++", ["qemu-aarch64", "-cpu", "cortex-a76"]),
    "armv8": ("aarch64-linux-gnu-g++", ["qemu-aarch64", "-cpu", "cortex-a53"]),
}


def need_programs(*names):
    if missing := [name for name in names if not shutil.which(name)]:
        unavailable(f"needs {missing[0]}")


@pytest.fixture(scope="module")
def execute(tmp_path_factory):
    """`execute(content, layout, inputs)` gives the poses, from a process of that code's own instruction set."""
    folder = tmp_path_factory.mktemp("kernel")

    def run(content, layout, inputs):
        compiler, emulator = TOOLS[layout.instructions]
        need_programs(compiler, *emulator[:1])
        if not emulator and layout.instructions not in runnable_instructions():
            pytest.skip(f"needs {INSTRUCTION_NAMES[layout.instructions]}, which qemu does not emulate")
        if not (program := folder / compiler).exists():
            subprocess.run([compiler, "-static", ROOT / "tests/kernels/run_kernel.cpp", "-o", program], check=True)
        (folder / "kernel").write_bytes(content)
        sizes = layout.entries["network"], layout.code_bytes, layout.scratch_bytes, inputs.shape[1]
        command = [*emulator, program, folder / "kernel", *map(str, sizes)]
        done = subprocess.run(command, input=inputs.tobytes(), capture_output=True, check=True)
        return np.frombuffer(done.stdout, np.float32).reshape(*inputs.shape[:2], 3)

    return run


def random_case(seed):
    """Any variant, on any tree of joints, with a width and heads that need not fill a vector."""
    rng = np.random.default_rng(seed)
    joints, heads = int(rng.choice([2, 5, 16, 17, 21, 37])), int(rng.choice([1, 2, 3, 4, 6, 8]))
    config = ModelConfig(
        blocks=int(rng.integers(1, 3)),
        width=heads * int(rng.integers(-(-8 // heads), 72 // heads)),
        heads=heads,
        convolution=str(rng.choice(["chebyshev", "chebyshev", "semantic"])),
        order=int(rng.integers(1, 4)),
        laplacian=str(rng.choice(["random-walk", "symmetric"])),
        ablation=["none", "T", "C", "M", "AT", "AM"][seed % 6],
        joint_bias=bool(rng.integers(2)),
    )
    skeleton = parse_skeleton(",".join(f"{rng.integers(joint)}-{joint}" for joint in range(1, joints)))
    return case(config, skeleton, seed)


def case(config, skeleton, seed=0, batch=6):
    inputs = np.random.default_rng(seed).normal(0, 0.5, (batch, skeleton.joints, 2)).astype(np.float32)
    return fold(random_checkpoint(config, skeleton, seed).network), inputs


def in_eight_bits(model, names):
    """Scales for these GEMMs, whose weights become whole multiples of them."""
    scales = {}
    for name in names:
        gemm = model.gemms()[name]
        scale = gemm.weight.abs().amax(dim=0) / 127
        gemm.weight, scales[name] = (gemm.weight / scale).round() * scale, scale.numpy()
    return scales


def share_off(poses, expected):
    """The error as a share of the poses' size, which random weights leave to chance."""
    return np.linalg.norm(poses - expected) / np.linalg.norm(expected)


@each_processor
@pytest.mark.parametrize("seed", range(2))
def test_random_models_match_the_folded_one(execute, instructions, seed):
    processor = PROCESSORS[instructions]
    model, inputs = random_case(seed + 2 * list(PROCESSORS).index(instructions))
    plans = [(PrecisionPlan(model, Float32()), 1e-5), (PrecisionPlan(model, fastest_narrow(processor)), 3e-3)]
    if processor.dot_products:
        names = [name for name in model.gemms() if not name.endswith(".out")]
        plans.append((PrecisionPlan(model, fastest_narrow(processor), in_eight_bits(model, names)), 3e-2))
    for plan, limit in plans:
        assert share_off(execute(*build_kernel(plan, processor), inputs), model.run(inputs)) < limit, plan.description


@pytest.mark.parametrize(("preset", "skeleton"), [("small", H36M17), ("base", HAND21), ("large", BODY16)])
def test_presets(execute, preset, skeleton):
    model, inputs = case(PRESETS[preset], skeleton)
    processor = PROCESSORS[runnable_instructions()[0]]
    assert share_off(execute(*build_kernel(PrecisionPlan(model, Int16()), processor), inputs), model.run(inputs)) < 1e-3


@each_processor
def test_the_bundles_own_code_and_its_recorded_drift(execute, bundle, instructions):
    """On Arm the recorded drift is a simulation's, which this holds to the real code's."""
    opened = read_bundle(bundle)
    (artifact,) = (a for a in opened.manifest.artifacts if a.code and a.code.instructions == instructions)
    is_emulated = bool(TOOLS[instructions][1])
    inputs, expected = (array[: 24 if is_emulated else None] for array in opened.probes)
    drift = drift_mm(execute(opened.files[artifact.file], artifact.code, inputs), expected)
    assert artifact.code.arithmetic.split(",")[0] == ("FP16" if instructions == "neon" else "16-bit integer")
    assert drift < (1 if instructions == "neon" else 0.3)
    assert drift == pytest.approx(artifact.mean_drift_mm, rel=0.3)


@pytest.mark.parametrize("instructions", ["avx512", "avxvnni", "neon"])
def test_eight_bits_are_simulated_as_they_run(execute, instructions):
    model, inputs = case(ModelConfig(blocks=1, width=32, ablation="AT"), BODY16, batch=32)
    plan = PrecisionPlan(model, Float32(), in_eight_bits(model, model.gemms()))
    poses = execute(*build_kernel(plan, PROCESSORS[instructions]), inputs)
    assert share_off(poses, plan.simulate(inputs)) < 0.2 * share_off(poses, model.run(inputs))


@pytest.mark.parametrize("inputs", [16, 288, 4096])
def test_a_16_bit_sum_cannot_overflow(inputs):
    weights = np.stack([np.ones(inputs), np.eye(inputs)[0], np.random.default_rng(0).normal(size=inputs)], axis=1)
    stored, scales = Int16().round_weights(weights)
    assert (np.abs(stored.astype(np.int64)).sum(axis=0) * Int16().input_levels(inputs)).max() < 2**31
    np.testing.assert_allclose(stored * scales, weights, atol=0.01)


def chosen_plans(model, precision, budget_mm, *instructions):
    frontend = Frontend.of(BODY16, Normalisation("person", 1.0))
    job = Job(model, precision, 1, [], None, None, frontend, budgets_mm={precision: budget_mm})
    return choose_plans(job, [PROCESSORS[name] for name in instructions])


def test_a_tight_budget_gets_finer_arithmetic():
    model, _ = case(ModelConfig(blocks=1, width=32), BODY16)

    def chosen(precision, budget_mm):
        return [plan.arithmetic.name for plan in chosen_plans(model, precision, budget_mm, "avx2", "neon")]

    assert chosen("fp16", 5) == ["16-bit integer", "FP16"]
    assert chosen("fp16", 1e-4) == chosen("fp32", 5) == ["FP32", "FP32"]


def test_an_fp16_bundle_gives_eight_bits_only_to_gemms_that_hardly_matter():
    model, _ = case(ModelConfig(blocks=1, width=32), BODY16)
    faint = model.gemms()["layers.1.down"]
    faint.weight = faint.weight / 1000  # so that neither it nor the GEMM that feeds it adds much to the stream
    with_dot_products, without = chosen_plans(model, "fp16", 0.03, "avxvnni", "avx2")
    assert set(with_dot_products.int8_scales) == {"layers.1.up", "layers.1.down"}
    assert with_dot_products.description == "16-bit integer, 8-bit in 2 of 6 GEMMs"
    assert not without.int8_scales


def test_an_fp16_bundle_spends_under_a_third_of_its_budget_on_x86(bundle):
    artifacts = [each for each in read_bundle(bundle).manifest.artifacts if each.code]
    assert max(each.worst_kind_drift_mm for each in artifacts if not PROCESSORS[each.code.instructions].is_arm) < 1 / 3


@pytest.fixture(scope="module")
def small():
    model, inputs = case(PRESETS["small"], HAND21, batch=700)
    return build_kernel(PrecisionPlan(model, Int16()), PROCESSORS[runnable_instructions()[0]]), inputs


def test_a_pose_does_not_depend_on_its_batch_or_its_thread(small):
    kernel, inputs = small
    runner = FusedCpuRunner(*kernel, threads=3)
    alone = np.concatenate([runner.run(pose[None]) for pose in inputs])
    with ThreadPoolExecutor(4) as pool:
        for poses in pool.map(runner.run, [inputs[:count] for count in (700, 699, 65, 7, 700, 300)]):
            np.testing.assert_array_equal(poses, alone[: len(poses)])


@pytest.mark.parametrize("wild", [np.nan, np.inf, 1e30])
def test_a_wild_pose_spoils_only_itself(small, wild):
    kernel, inputs = small
    runner, spoiled = FusedCpuRunner(*kernel), inputs[:3].copy()
    spoiled[1, 20, 1] = wild
    clean = runner.run(inputs[:3])
    np.testing.assert_array_equal(runner.run(spoiled)[[0, 2]], clean[[0, 2]])
    np.testing.assert_array_equal(runner.run(inputs[:3]), clean)


def test_a_layer_of_zeros_stays_finite(execute):
    model, inputs = case(ModelConfig(blocks=1, width=16), BODY16)
    model.layers[1].up.bias = torch.full((32,), -1e3)  # ReLU then gives only zeros
    plan = PrecisionPlan(model, Int16())
    assert share_off(execute(*build_kernel(plan, PROCESSORS["avx2"]), inputs), model.run(inputs)) < 1e-3


def test_a_norm_of_equal_values_stays_finite(execute):
    network = random_checkpoint(ModelConfig(blocks=1, width=16), BODY16).network
    network.input.bias.data.zero_()
    inputs = np.zeros((1, 16, 2), np.float32)  # so the first norm's rows have no variance
    poses = execute(*build_kernel(PrecisionPlan(fold(network), Float32()), PROCESSORS["avx2"]), inputs)
    expected = network.run(inputs)
    np.testing.assert_allclose(poses, expected - expected[:, :1], atol=1e-5)


def test_scores_too_large_for_exp_still_give_a_softmax(execute):
    model, inputs = case(ModelConfig(blocks=1, width=16), BODY16)
    qkv = model.layers[0].qkv
    qkv.bias[:16] += 30  # with the keys' below, this adds 3,600 or so to every score, and exp overflows at 89
    qkv.bias[16:32] += 30
    poses = execute(*build_kernel(PrecisionPlan(model, Float32()), PROCESSORS["avx2"]), inputs)
    assert share_off(poses, model.run(inputs)) < 1e-3


@pytest.mark.parametrize("bones", ["0-1,0-2,0-3,0-4", "0-1,1-2,2-3,3-4,4-5,5-6,6-7,7-8"], ids=["dense", "sparse"])
def test_a_chebyshev_basis_of_any_density(execute, bones):
    model, inputs = case(ModelConfig(blocks=1, width=24, ablation="AT"), parse_skeleton(bones))
    assert (
        share_off(execute(*build_kernel(PrecisionPlan(model, Int16()), PROCESSORS["avx2"]), inputs), model.run(inputs))
        < 1e-3
    )


def test_arm_code_leaves_the_platforms_register_alone(bundle):
    need_programs("aarch64-linux-gnu-objdump")
    manifest = read_bundle(bundle).manifest
    on_arm = [
        a for a in manifest.artifacts + manifest.lift_artifacts if a.code and PROCESSORS[a.code.instructions].is_arm
    ]
    assert len(on_arm) == 3
    for artifact in on_arm:
        command = ["aarch64-linux-gnu-objdump", "-D", "-bbinary", "-maarch64", bundle / artifact.file]
        listing = subprocess.check_output([*command, f"--stop-address={artifact.code.code_bytes}"], text=True)
        code = listing.rpartition("\tret\n")[0]  # literals follow the last function
        assert re.search(r"\bx1\b", code)
        assert not re.search(r"\b[xw]18\b", code)


def test_threads_share_the_chunks():
    meeting, done = threading.Barrier(2, timeout=30), []

    def work(start, stop):
        meeting.wait()  # which only two threads at once can pass
        done.append((start, stop))

    share_out(work, count=14, chunk=4, threads=2)
    assert sorted(done) == [(0, 4), (4, 8), (8, 12), (12, 14)]


@pytest.mark.parametrize(
    ("processor", "said"), [("Haswell", "(16-bit integer, AVX2)"), ("SandyBridge", "(16-bit integer, SSE2)")]
)
def test_an_older_processor_gets_code_that_it_can_run(bundle, processor, said):
    need_programs("qemu-x86_64")
    code = """
import sys
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.runtime.runner import describe, start, worth_running
bundle = read_bundle(sys.argv[1])
artifact = worth_running(bundle, "fused-cpu")[0]
runner = start(bundle, artifact)
assert abs(runner.run(bundle.probes[0][:1]) - bundle.probes[1][:1]).max() < 1e-3
print(describe(bundle, artifact, runner))
"""
    command = ["qemu-x86_64", "-cpu", processor, sys.executable, "-c", code, bundle]
    assert said in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_another_system_gets_onnx_runtime_and_a_reason(bundle, monkeypatch):
    monkeypatch.setattr("graformer_deploy.system.processor._processor_features", frozenset)
    assert Lifter.load(bundle).backend in ("onnxruntime", "fused", "tensorrt")
    with pytest.raises(UnavailableError, match="is for Linux on x86-64 or 64-bit Arm"):
        Lifter.load(bundle, "fused-cpu")
