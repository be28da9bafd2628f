"""A bundle's pre- and post-processing code under qemu, called from its manifest alone, with no byte to spare."""

import io
import json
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

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="its tools are for an x86-64 host")


@pytest.fixture(
    scope="module",
    params=[
        ("sse2", "g++", ["qemu-x86_64", "-cpu", "qemu64"]),
        ("armv8", "aarch64-linux-gnu-g++", ["qemu-aarch64", "-cpu", "cortex-a53"]),
    ],
    ids=["sse2", "armv8"],
)
def emulated_cpu(request, tmp_path_factory):
    instructions, compiler, emulator = request.param
    if missing := [name for name in (compiler, emulator[0]) if not shutil.which(name)]:
        unavailable(f"needs {missing[0]}")
    program = tmp_path_factory.mktemp("lift") / "run_lift"
    subprocess.run([compiler, "-std=c++17", "-static", ROOT / "tests/kernels/run_lift.cpp", "-o", program], check=True)
    return instructions, [*emulator, program]


def call(command, entry_point, arguments):
    """The arguments that are arrays, after one call."""
    names = [name for name, _ in entry_point["arguments"]]
    arrays = {name: arguments[name] for name in names if isinstance(arguments[name], np.ndarray)}
    letters = "".join("d" if kind == "f64" else "q" for _, kind in entry_point["arguments"])
    record = struct.pack(letters, *(0 if name in arrays else arguments[name] for name in names))
    given = struct.pack("q", len(record)) + record
    for name, array in arrays.items():
        given += struct.pack("qq", names.index(name), array.nbytes) + array.tobytes()
    after = io.BytesIO(subprocess.run(command, input=given, capture_output=True, check=True).stdout[len(record) :])
    return {name: np.frombuffer(after.read(a.nbytes), a.dtype).reshape(a.shape) for name, a in arrays.items()}


@pytest.mark.parametrize(("model", "fixture"), [("body", "bundle"), ("hand", "hand_bundle")])
def test_the_shared_vectors_people(request, emulated_cpu, model, fixture):
    (instructions, command), path = emulated_cpu, request.getfixturevalue(fixture)
    manifest, batch = json.loads((path / "manifest.json").read_text()), vectors(model).batch
    (artifact,) = (each for each in manifest["lift_artifacts"] if each["file"] == f"lift.{instructions}.bin")
    (count, points, _), joints = batch.pixels.shape, len(manifest["skeleton"]["joint_names"])
    sections = manifest["entry_points"]["prepare"]["workspace"]
    workspace = np.dtype([(name, {"f32": "f4", "u8": "u1"}[kind], (count, length)) for name, kind, length in sections])
    arguments = {
        "count": count,
        **{"pixels": batch.pixels, "pixels_itemsize": 4, "pixels_person_stride": 8 * points, "pixels_point_stride": 8},
        **{"scores": batch.scores.astype(float), "scores_itemsize": 8},
        **{"scores_person_stride": 8 * points, "scores_point_stride": 8},
        **{"table_rows": points, "table_points": batch.table.points, "table_weights": batch.table.weights},
        **{"lens": batch.lens, "lens_stride": 48, "left": batch.left, "left_stride": 1},
        **{"min_score": np.nan, "max_misfit": 0.15},
        **{"inputs": np.zeros((count, joints, 2), np.float32), "workspace": np.zeros((), workspace)},
    }

    def run(name):
        entry = [path / artifact["file"], str(artifact["code"]["entries"][name])]
        arguments.update(call([*command, *entry], manifest["entry_points"][name], arguments))
        return arguments["workspace"]

    run("prepare")
    arguments["poses"] = flat_network(arguments["inputs"])
    after = run("finish")
    lifts = Lifts(
        arguments["poses"], after["roots"], after["valid"][:, 0] > 0, after["seen"] > 0, after["misfit"][:, 0]
    )
    assert lifts.valid.sum() > count / 2
    assert_same_lifts(lifts, read_bundle(path).frontend.lift(batch, flat_network))
    np.testing.assert_allclose(run("locate")["roots"], lifts.roots, atol=1e-4)
