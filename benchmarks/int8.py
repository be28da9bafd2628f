"""The table in docs/int8.md: how much of each model is INT8, and how far generated and real people then drift.

python benchmarks/int8.py ../shared [MODEL:BUDGET_MM or INT8_BUNDLE ...]
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from graformer_deploy import InputError, Lifter, compile
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.formats.pose_files import read_poses
from graformer_deploy.model.load import load_model
from graformer_deploy.model.network import GraFormer
from graformer_deploy.pose.examples import Examples, make_examples
from graformer_deploy.pose.metrics import joint_errors_mm, root_relative
from graformer_deploy.pose.synthetic.slices import sample_slices
from graformer_deploy.system.builtin import BUILTIN_MODELS

_HEADINGS = [
    "Model",
    "Budget",
    "Backend",
    "GEMMs in INT8",
    "Share",
    "Worst slice",
    "Worst clip",
    "`body_val.npz`",
    "Change in MPJPE",
]
_FRESH_POSES, _FRESH_SEED = 2000, 9
_MOST_OF_A_FILE = 1000


def fp32_poses(network: GraFormer, inputs: np.ndarray) -> np.ndarray:
    return root_relative(network.run(inputs))


def examples_in(path: Path, lifter: Lifter) -> Examples:
    people = read_poses(path, lifter.frontend.skeleton)
    return make_examples(people[:: -(-len(people) // _MOST_OF_A_FILE)], lifter.frontend, as_lifted=True)


def real_cells(lifter: Lifter, network: GraFormer, shared: Path) -> list[str]:
    def drift_mm(examples: Examples) -> float:
        return joint_errors_mm(lifter.run(examples.inputs), fp32_poses(network, examples.inputs)).mean()

    clips_mm = {}
    for path in (shared / "data/clips").glob("*.npz"):
        with suppress(InputError):  # a model that was trained on whole people lifts nobody in some
            clips_mm[path.stem] = drift_mm(examples_in(path, lifter))
    worst_clip = max(clips_mm, key=clips_mm.__getitem__)
    cells = [f"{clips_mm[worst_clip]:.2f} ({worst_clip})"]
    if network.skeleton.joints > 17:  # the validation set has no feet
        return [*cells, "", ""]
    validation = examples_in(shared / "data/body_val.npz", lifter)
    targets = validation.targets(network.skeleton)
    int8_mm = joint_errors_mm(lifter.run(validation.inputs), targets).mean()
    fp32_mm = joint_errors_mm(fp32_poses(network, validation.inputs), targets).mean()
    return [*cells, f"{drift_mm(validation):.2f}", f"{int8_mm - fp32_mm:+.2f}"]


def print_rows(path: Path, shared: Path) -> None:
    manifest, network = read_bundle(path).manifest, load_model(path).network
    name = f"`{manifest.model}`" if manifest.model in BUILTIN_MODELS else "Official"
    budget_mm = max(artifact.budget_mm for artifact in manifest.artifacts)
    for backend, plan in (("fused-cpu", manifest.int8_fused_cpu), ("onnxruntime", manifest.int8)):
        if plan is None:
            continue
        lifter = Lifter.load(path, backend, threads=1)
        fresh = sample_slices(lifter.frontend, _FRESH_POSES, _FRESH_SEED)
        errors_mm = joint_errors_mm(lifter.run(fresh.inputs), fp32_poses(network, fresh.inputs))
        worst_kind, worst_mm = fresh.worst(errors_mm)
        cells = [name, f"{budget_mm:g}", backend, f"{len(plan.int8_layers)} of {len(plan.layers)}"]
        cells += [f"{plan.int8_share:.0%}", f"{worst_mm:.2f} ({worst_kind})"]
        cells += real_cells(lifter, network, shared) if manifest.skeleton.is_body else [""] * 3
        print("|", " | ".join(cells), "|", flush=True)


def main(shared: Path, rows: list[str]) -> None:
    official = shared / "reference/base_trained.pth.tar"
    print("|", " | ".join(_HEADINGS), "|")
    print("|" + "---|" * len(_HEADINGS))
    for row in rows or [f"{model}:3" for model in (*BUILTIN_MODELS, official)]:
        if Path(row).is_dir():
            print_rows(Path(row), shared)
            continue
        model, _, budget_mm = row.rpartition(":")
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch) / "bundle"
            print_rows(compile(model, "int8", out=out, targets=["fused-cpu"], max_drift_mm=float(budget_mm)), shared)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
