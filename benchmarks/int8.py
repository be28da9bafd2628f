"""The table in docs/int8.md: how much of each model is INT8, and how far generated and real people then drift.

python benchmarks/int8.py ../shared [MODEL:BUDGET_MM ...]
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from graformer_deploy import compile
from graformer_deploy.bundle.directory import Bundle, read_bundle
from graformer_deploy.formats.pose_files import read_poses
from graformer_deploy.pose.people import People
from graformer_deploy.reports.check import Result, check

_HEADINGS = [
    "Model",
    "Budget",
    "Backend",
    "Layers in INT8",
    "Share",
    "Worst kind",
    "Worst clip",
    "`waist_up.csv`",
    "`body_val.npz`",
    "Change in MPJPE",
]


def int8_result(bundle: Bundle, backend: str, people: People | None = None) -> Result:
    """What `gfdeploy check` finds for the INT8 artifact that this backend prefers."""
    return next(result for result in check(bundle, people, backend).results if result.precision == "int8")


def real_cells(bundle: Bundle, backend: str, shared: Path) -> list[str]:
    def on(path: Path) -> Result:
        people = read_poses(path, bundle.manifest.skeleton)
        if people.positions_m is None and bundle.manifest.normalisation.kind == "image":
            people = replace(people, camera=None)  # or `check` would drop those with gaps, whom `lift` accepts
        return int8_result(bundle, backend, people)

    clips_mm = {path.stem: on(path).mean_drift_mm for path in (shared / "data/clips").glob("*.npz")}
    worst_clip = max(clips_mm, key=clips_mm.__getitem__)
    waist_up, validation = on(shared / "cases/waist_up.csv"), on(shared / "data/body_val.npz")
    return [
        f"{clips_mm[worst_clip]:.2f} ({worst_clip})",
        f"{waist_up.mean_drift_mm:.2f}",
        f"{validation.mean_drift_mm:.2f}",
        f"{validation.mpjpe_delta_mm:+.2f}",
    ]


def print_rows(model: str, budget_mm: float, shared: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        began = time.process_time()
        path = compile(model, "int8", out=Path(scratch) / "bundle", targets=["fused-cpu"], max_drift_mm=budget_mm)
        print(f"{model} compiled in {time.process_time() - began:.0f} s of CPU time", file=sys.stderr)
        bundle = read_bundle(path)
        manifest = bundle.manifest
        name = f"`{model}`" if manifest.normalisation.kind == "person" else "Official"
        for backend, plan in (("fused-cpu", manifest.int8_fused_cpu), ("onnxruntime", manifest.int8)):
            if plan is None:
                continue
            generated = int8_result(bundle, backend)
            cells = [name, f"{budget_mm:g}", backend, f"{len(plan.int8_layers)} of {len(plan.layers)}"]
            cells += [f"{plan.int8_share:.0%}", f"{generated.worst_kind_drift_mm:.2f} ({generated.worst_kind})"]
            cells += real_cells(bundle, backend, shared) if manifest.skeleton.is_body else [""] * 4
            print("|", " | ".join(cells), "|", flush=True)


def main(shared: Path, rows: list[str]) -> None:
    official = shared / "reference/base_trained.pth.tar"
    print("|", " | ".join(_HEADINGS), "|")
    print("|" + "---|" * len(_HEADINGS))
    for row in rows or ["body:3", "body:2", "body-small:3", "hand:3", f"{official}:3"]:
        model, _, budget_mm = row.rpartition(":")
        print_rows(model, float(budget_mm), shared)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
