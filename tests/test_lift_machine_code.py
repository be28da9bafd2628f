"""A bundle's code for the steps of `lift`, under qemu, for the processors that this machine may not be."""

import platform
import shutil
import struct
import subprocess

import numpy as np
import pytest
from helpers import ROOT, unavailable
from lift_vectors import assert_same_lifts, vectors

from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.pose.frontend import Lifts
from graformer_deploy.pose.lift_probes import flat_network
from graformer_deploy.runtime.lift_cpu import CALL_FIELDS, Workspace

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="its tools are for an x86-64 host")


@pytest.fixture(
    scope="module",
    params=[
        ("avx2", "g++", ["qemu-x86_64", "-cpu", "Haswell"]),
        ("neon", "aarch64-linux-gnu-g++", ["qemu-aarch64", "-cpu", "cortex-a76"]),
    ],
    ids=["avx2", "neon"],
)
def emulated_cpu(request, tmp_path_factory):
    instructions, compiler, emulator = request.param
    if missing := [name for name in (compiler, emulator[0]) if not shutil.which(name)]:
        unavailable(f"needs {missing[0]}")
    program = tmp_path_factory.mktemp("lift") / "run_lift"
    subprocess.run([compiler, "-std=c++17", "-static", ROOT / "tests/run_lift.cpp", "-o", program], check=True)
    return instructions, [*emulator, program]


def call(command, numbers, arrays, poses):
    """The poses and the workspace, which is the last of the arrays, after one call."""
    record = struct.pack("".join(CALL_FIELDS.values()), *(numbers.get(field, 0) for field in CALL_FIELDS))
    given = struct.pack("q", len(record)) + record + struct.pack("q", poses.nbytes) + poses.tobytes()
    for field, array in arrays.items():
        given += struct.pack("qq", list(CALL_FIELDS).index(field), array.nbytes) + array.tobytes()
    after = subprocess.run(command, input=given, capture_output=True, check=True).stdout
    new_poses = np.frombuffer(after, np.float32, poses.size, len(record)).reshape(poses.shape)
    return new_poses, np.frombuffer(after[-arrays["workspace"].nbytes :], np.uint8)


@pytest.mark.parametrize(("model", "fixture"), [("body", "bundle"), ("hand", "hand_bundle")])
def test_the_shared_vectors_people(request, emulated_cpu, model, fixture):
    (instructions, command), path = emulated_cpu, request.getfixturevalue(fixture)
    bundle, batch = read_bundle(path), vectors(model).batch
    (artifact,) = (each for each in bundle.manifest.lift_artifacts if each.file == f"lift.{instructions}.bin")
    prepare, finish = (
        [*command, path / artifact.file, str(artifact.code.entries[name])] for name in ("prepare", "finish")
    )
    count, joints = len(batch.pixels), bundle.manifest.skeleton.joints
    workspace = Workspace(joints)
    numbers = {"count": count, "pixels_itemsize": 4, "scores_itemsize": 8, "point_count": batch.table.count}
    numbers |= {"lens_stride": 48, "left_stride": 1, "min_score": np.nan, "max_misfit": 0.15}
    arrays = {"pixels": batch.pixels, "scores": batch.scores.astype(np.float64), "lens": batch.lens, "left": batch.left}
    arrays |= {"points": batch.table.points, "weights": batch.table.weights}
    arrays["workspace"] = np.zeros(count * workspace.bytes_each, np.uint8)

    def section(name, dtype, *shape):
        return np.ndarray((count, *shape), dtype, arrays["workspace"], count * workspace.starts[name])

    _, arrays["workspace"] = call(prepare, numbers, arrays, np.zeros(0, np.float32))
    poses, arrays["workspace"] = call(finish, numbers, arrays, flat_network(section("inputs", np.float32, joints, 2)))
    roots, misfit = section("roots", np.float32, 3), section("misfit", np.float32)
    lifts = Lifts(poses, roots, section("valid", bool), section("seen", bool, joints), misfit)
    assert lifts.valid.sum() > count / 2
    assert_same_lifts(lifts, bundle.frontend.lift(batch, flat_network))
