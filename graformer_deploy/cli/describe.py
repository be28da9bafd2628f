"""What `compile` and `inspect` print of a model and a bundle."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from graformer_deploy.cli.output import print_json, print_reasons, print_table, print_text
from graformer_deploy.system.files import printable

if TYPE_CHECKING:
    from graformer_deploy.bundle.int8_plan import Int8Plan
    from graformer_deploy.bundle.manifest import Artifact, Manifest


def print_model(name: str, config: Any, skeleton: Any, normalisation: Any, assumed: list[str]) -> None:
    graph = f"Chebyshev order {config.order}" if config.convolution == "chebyshev" else "semantic convolution"
    ablation = "" if config.ablation == "none" else f", ablation {config.ablation}"
    inputs = "whole-image" if normalisation.kind == "image" else "per-person"
    print_text(
        f"{name}: {skeleton.name} ({skeleton.joints} joints), {config.blocks} blocks of width {config.width}, "
        f"{config.heads} heads, {graph}{ablation}, {inputs} normalisation, metres"
    )
    if assumed:
        print_text(f"Assumed: {'; '.join(assumed)}")


def print_bundle(manifest: "Manifest", path: Path, json: bool, verbose: bool) -> None:
    """A row for each backend or, if `verbose`, for each file and each INT8 layer."""
    import msgspec

    if json:
        facts = msgspec.to_builtins(manifest) | {"bundle": printable(path), "layouts": list(manifest.layouts)}
        print_json(facts | ({"int8_share": manifest.int8.int8_share} if manifest.int8 else {}))
        return
    print_model(manifest.model, manifest.config, manifest.skeleton, manifest.normalisation, manifest.assumed)
    titled = {"ONNX and TensorRT": manifest.int8, "fused-cpu": manifest.int8_fused_cpu}
    plans = {title: plan for title, plan in titled.items() if plan}
    if verbose:
        _print_layers(plans)
        _print_files(manifest)
    else:
        _print_backends(manifest)
    for title, plan in plans.items():
        layers = f"{len(plan.int8_layers)} of {len(plan.layers)} layers"
        print_text(f"INT8 for {title}: {layers}, {plan.int8_share:.0%} of the GEMMs' work.")
    for warning in dict.fromkeys(warning for plan in plans.values() for warning in plan.warnings):
        print_text(f"Warning: {warning}")
    unasked = {target: "not asked for" for target, why in manifest.skipped.items() if why.startswith("not asked for")}
    print_reasons("Skipped", manifest.skipped | unasked)
    people = "synthetic poses" if manifest.format_version == 1 else "the worst evaluation slice"
    print_text(f"Drift is the mean for {people}, simulated for what did not run.")
    more = "" if verbose else " `gfdeploy inspect` lists its files."
    print_text(f"The {manifest.precision} bundle is in {printable(path)}.{more}")


def _print_backends(manifest: "Manifest") -> None:
    rows = []
    for backend in dict.fromkeys(artifact.backend for artifact in manifest.artifacts if artifact.backend):
        held = [artifact for artifact in manifest.artifacts if artifact.backend == backend]
        shown = min(held, key=lambda artifact: (not artifact.verified, artifact.precision != manifest.precision))
        others = dict.fromkeys(artifact.precision for artifact in held if artifact.precision != shown.precision)
        rows.append([backend, shown.precision, *_verdict(shown), ", ".join(others)])
    print_table(["backend", "precision", "status", "drift mm", "budget", "also in"], rows)


def _print_files(manifest: "Manifest") -> None:
    from graformer_deploy.bundle.withdrawn import why_withdrawn

    rows, reasons, built_for = [], {}, {}
    for artifact in manifest.artifacts + manifest.lift_artifacts:
        if reason := why_withdrawn(manifest, artifact):
            rows.append([artifact.file, "not served", None, None, None])
            reasons[artifact.file] = reason
            continue
        rows.append([artifact.file, *_verdict(artifact), artifact.layout])
        if artifact.code and artifact.backend:
            built_for[artifact.file] = artifact.code.arithmetic
        elif not artifact.verified and artifact.backend:
            built_for[artifact.file] = artifact.built_for
    print_table(["file", "status", "drift mm", "budget", "takes"], rows)
    print_reasons("Built", built_for)
    print_reasons("Withdrawn", reasons)


def _verdict(artifact: "Artifact") -> list[str]:
    drift_mm = artifact.mean_drift_mm if artifact.worst_kind_drift_mm is None else artifact.worst_kind_drift_mm
    return ["verified" if artifact.verified else "built, not run here", f"{drift_mm:.3f}", f"{artifact.budget_mm:g}"]


def _print_layers(plans: dict[str, "Int8Plan"]) -> None:
    """The plans side by side, under their titles."""
    if not plans:
        return
    layers_by_name = zip(*(plan.layers for plan in plans.values()), strict=True)
    print_table(
        ["layer", *(f"{title}\n(mm if alone in INT8)" for title in plans)],
        (
            [layers[0].name, *(f"{layer.precision} ({layer.sensitivity_mm:.2f})" for layer in layers)]
            for layers in layers_by_name
        ),
    )
    for title, plan in plans.items():
        print_text(f"{title}: calibrated on {plan.calibration}, judged on {plan.held_out_poses} held-out poses.")
        if plan.drift_by_kind_mm:
            print_text(f"  Drift in mm: {', '.join(f'{kind} {mm:.2f}' for kind, mm in plan.drift_by_kind_mm.items())}")
