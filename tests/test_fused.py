"""The kernel's values in Triton's interpreter, and what the compiler makes of it."""

import os
import pickle

import msgspec
import numpy as np
import pytest
from helpers import drift_mm, need, python, random_checkpoint, shared

from graformer_deploy import UnavailableError
from graformer_deploy.bundle.config import PRESETS, ModelConfig
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.export.fused.program import pack, shape_of
from graformer_deploy.model.fold import fold
from graformer_deploy.model.load import load_model
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.skeleton import BODY16, H36M17, HAND21, parse_skeleton
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs
from graformer_deploy.runtime.fused import choose, kernels_for

# Triton chooses its interpreter as it is imported, so this runs in a process of its own.
INTERPRET = """
import pickle, sys, torch
from graformer_deploy.export.fused.cubin import Tiling, specialise
from graformer_deploy.export.fused.kernel import graformer
results = []
for shape, constants, columns, x in pickle.load(open(sys.argv[1], "rb")):
    poses = torch.full((len(x) + 1, shape.joints, 3), 7.0)
    grid = (-(-len(x) // shape.poses(columns)),)
    fixed = specialise(shape, constants, Tiling(columns, 4, 3))
    graformer[grid](torch.tensor(x), poses, *map(torch.tensor, constants.values()), len(x), **fixed)
    assert (poses[-1] == 7).all(), "it wrote past the batch"
    results.append(poses[:-1].numpy())
pickle.dump(results, open(sys.argv[1], "wb"))
"""


@pytest.fixture(autouse=True)
def triton():
    need("triton")


@pytest.fixture
def interpret(tmp_path):
    def run(cases):
        jobs = [(shape_of(model), pack(model, columns), columns, x) for model, columns, x in cases]
        (tmp_path / "jobs").write_bytes(pickle.dumps(jobs))
        python(INTERPRET, tmp_path / "jobs", env=os.environ | {"TRITON_INTERPRET": "1"})
        return pickle.loads((tmp_path / "jobs").read_bytes())

    return run


def case(config, skeleton, columns, batch):
    x = np.random.default_rng(0).normal(0, 0.5, (batch, skeleton.joints, 2)).astype(np.float32)
    return fold(random_checkpoint(config, skeleton).network), columns, x


def test_presets_skeletons_and_variants(interpret):
    tiny = ModelConfig(blocks=1, width=32, heads=2)
    variants = [{"ablation": name} for name in ("T", "C", "M", "AT", "AM")]
    variants += [{"order": 1}, {"order": 3, "laplacian": "symmetric"}, {"convolution": "semantic", "joint_bias": True}]
    cases = [
        case(config, skeleton, columns, batch)
        for config in PRESETS.values()
        for skeleton, columns, batch in ((BODY16, 16, 1), (BODY16, 32, 1), (H36M17, 32, 1), (HAND21, 64, 2))
    ]
    cases += [
        case(PRESETS["small"], skeleton, 64, 7) for skeleton in (BODY16, H36M17, parse_skeleton("0-1,1-2,0-3,3-4"))
    ]
    cases += [case(msgspec.structs.replace(tiny, **change), BODY16, 32, 3) for change in variants]
    # How much FP16 costs depends on the random weights, so the yardstick is torch's own FP16 on the same ones.
    ratios = [
        drift_mm(poses, model.run(x)) / drift_mm(model.in_half().run(x), model.run(x))
        for (model, _, x), poses in zip(cases, interpret(cases), strict=True)
    ]
    assert np.median(ratios) < 1
    assert np.max(ratios) < 3


@pytest.mark.parametrize("name", ["body", "base_trained"])
def test_trained_drift(interpret, name):
    checkpoint = load_model(name if name == "body" else shared("reference/base_trained.pth.tar"))
    x = synthetic_inputs(Frontend.of(BODY16, checkpoint.normalisation), 16)
    (poses,) = interpret([(fold(checkpoint.network), 64, x)])
    assert drift_mm(poses, checkpoint.network.run(x)) <= 0.5


def test_a_wild_pose_spoils_only_itself(interpret):
    model, columns, x = case(PRESETS["small"], HAND21, 64, 3)
    wild = x.copy()
    wild[1, 20, 1] = np.nan
    clean, spoiled = interpret([(model, columns, x), (model, columns, wild)])
    assert np.isnan(spoiled[1]).all()
    np.testing.assert_array_equal(spoiled[[0, 2]], clean[[0, 2]])


@pytest.mark.parametrize("arch", [87, 90])
@pytest.mark.parametrize(("preset", "skeleton"), [("small", H36M17), ("base", BODY16), ("large", HAND21)])
def test_compiles_for_tensor_cores_within_limits(preset, skeleton, arch):
    from benchmarks.kernel import barriers_a_block
    from graformer_deploy.export.fused.build import SHARED_KIB, tilings, widths
    from graformer_deploy.export.fused.cubin import compile_cubin

    model = fold(random_checkpoint(PRESETS[preset], skeleton).network)
    shape = shape_of(model)
    for columns in widths(shape, 87):
        cubin = compile_cubin(shape, pack(model, columns), tilings(shape, arch, columns)[0], arch)
        assert cubin.code.startswith(b"\x7fELF")
        assert ("wgmma.mma_async" if arch == 90 else "mma.sync") in cubin.ptx
        assert cubin.spilled_bytes == 0
        assert cubin.shared_bytes <= 1024 * SHARED_KIB[arch]
        assert 14 < barriers_a_block(cubin.ptx) <= 60
        assert cubin.null_pointers == 2


def test_the_manifest_leads_to_the_packed_constants(bundle):
    opened = read_bundle(bundle)
    (artifact,) = (artifact for artifact in opened.manifest.artifacts if artifact.target == "fused")
    model = fold(load_model(bundle).network)
    for kernel in artifact.kernels:
        for offset, array in zip(kernel.offsets, pack(model, 16 * kernel.poses).values(), strict=True):
            assert offset % 16 == 0
            assert opened.files[artifact.file][offset : offset + array.nbytes] == array.tobytes()


def test_choosing_a_kernel(jetson_bundle):
    bundle = read_bundle(jetson_bundle)
    kernels = bundle.manifest.artifacts[-1].kernels
    assert [choose(kernels_for(kernels, 87), batch, 8).poses for batch in (1, 8, 9, 1000)] == [1, 1, 2, 2]
    assert {kernel.arch for kernel in kernels_for(kernels, 89)} == {86}
    assert kernels_for(kernels, 90) == []


def test_declines_with_a_reason():
    from graformer_deploy.export.fused.build import Builder

    with pytest.raises(UnavailableError, match="4 heads of 64"):
        shape_of(fold(random_checkpoint(ModelConfig(1, 256), BODY16).network))
    with pytest.raises(UnavailableError, match="not sm_75"):
        Builder(fold(random_checkpoint(PRESETS["small"], BODY16).network)).kernels(75)
