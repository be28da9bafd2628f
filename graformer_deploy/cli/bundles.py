"""compile, inspect and export-repository."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from graformer_deploy.cli import options as o
from graformer_deploy.cli.output import print_json, print_table, working
from graformer_deploy.model.options import ImportOptions
from graformer_deploy.runtime.backends import TARGETS
from graformer_deploy.system.builtin import DEFAULT_BUNDLE, model_path

if TYPE_CHECKING:
    from graformer_deploy.bundle.int8_plan import Int8Plan
    from graformer_deploy.bundle.manifest import Artifact, Manifest


def compile(
    model: o.Model = "body",
    precision: Annotated[str, Option(help="fp32, fp16 or int8.")] = "fp16",
    target: Annotated[
        list[str] | None, Option(help=f"One of {', '.join(TARGETS)}; repeat it for more. By default, all that can.")
    ] = None,
    arch: Annotated[
        list[str] | None, Option(help="Fail unless the fused kernel serves this GPU, such as sm_87 (Jetson Orin).")
    ] = None,
    out: Annotated[Path, Option(help="The bundle's directory.")] = DEFAULT_BUNDLE,
    max_batch: Annotated[int, Option(help="The engine's largest batch; larger ones run in pieces.")] = 1024,
    max_drift_mm: Annotated[float | None, Option(help="The mean drift allowed (fp32 0.05, fp16 1, int8 3).")] = None,
    calib: Annotated[Path | None, Option(help="INT8: your 2D poses, in any file that lift reads.")] = None,
    ranges: Annotated[str, Option(help="INT8: mse, minmax, percentile or entropy.")] = "mse",
    layout: Annotated[
        str | None, Option(help="The points that the lift graph takes, and that --calib holds (coco17 or hand21).")
    ] = None,
    image_size: o.ImageSize = None,
    focal_px: o.Focal = None,
    camera: o.CameraFile = None,
    axes: o.Axes = None,
    side: o.Side = None,
    heads: o.Heads = None,
    skeleton: o.SkeletonName = None,
    units: o.Units = None,
    normalisation: o.Normalisation = None,
    pose_radius: o.PoseRadius = None,
    json: o.Json = False,
) -> None:
    """Build a verified bundle from a checkpoint."""
    with working("loading") as progress:
        from graformer_deploy import compiler
        from graformer_deploy.bundle.directory import read_bundle

        compiler.compile(
            model,
            precision.lower(),  # type: ignore[arg-type]
            out=out,
            targets=target or None,
            progress=progress,
            archs=arch or (),
            max_batch=max_batch,
            max_drift_mm=max_drift_mm,
            layout=layout and layout.lower(),
            calib=calib,
            calib_hints=o.hints(layout, image_size, focal_px, side, camera, axes),
            ranges=ranges,
            official=ImportOptions(heads, skeleton, units, normalisation, pose_radius),
        )
    _show_bundle(read_bundle(out).manifest, out, json)


def inspect(
    path: Annotated[str, Argument(help="A bundle, a checkpoint or a built-in model.")] = str(DEFAULT_BUNDLE),
    heads: o.Heads = None,
    skeleton: o.SkeletonName = None,
    units: o.Units = None,
    normalisation: o.Normalisation = None,
    pose_radius: o.PoseRadius = None,
    json: o.Json = False,
) -> None:
    """Describe a checkpoint or a bundle."""
    if model_path(path).is_dir():
        from graformer_deploy.bundle.directory import read_bundle

        return _show_bundle(read_bundle(path).manifest, Path(path), json)
    from graformer_deploy.model.load import load_model
    from graformer_deploy.system.files import printable

    checkpoint = load_model(path, ImportOptions(heads, skeleton, units, normalisation, pose_radius), describing=True)
    network = checkpoint.network
    facts = {
        "model": printable(path),
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "config": network.config,
        "skeleton": network.skeleton,
        "normalisation": checkpoint.normalisation,
        "units": "m",
        "assumed": checkpoint.assumed,
    }
    if json:
        return print_json(facts)
    _print_model(printable(path), network.config, network.skeleton, checkpoint.normalisation, checkpoint.assumed)
    return print(f"{facts['parameters']:,} parameters. Joints: {', '.join(network.skeleton.joint_names)}")


def export_repository(
    bundle: o.BundlePath = DEFAULT_BUNDLE,
    out: Annotated[Path, Option(help="The repository's directory.")] = Path("model-repository"),
    name: Annotated[str, Option(help="The model's name on the server.")] = "graformer",
    backend: Annotated[
        str, Option(help="onnxruntime or tensorrt for the lift graph, or python for the fused kernels.")
    ] = "onnxruntime",
    layout: Annotated[str | None, Option(help="The points that clients send. By default, the lift graph's.")] = None,
    bare: Annotated[bool, Option("--bare", help="Serve the network alone, which takes normalised joints.")] = False,
    queue_delay_us: Annotated[int, Option(help="How long a request may wait for others to batch with.")] = 100,
    json: o.Json = False,
) -> None:
    """Write a model repository for NVIDIA Triton Inference Server: pixels in, 3D poses out."""
    from graformer_deploy.bundle.directory import read_bundle
    from graformer_deploy.export import repository
    from graformer_deploy.system.files import printable

    server_backend = TARGETS[backend].name if backend in TARGETS else backend
    model = repository.export_repository(
        read_bundle(bundle), out, name, server_backend, queue_delay_us, layout=layout and layout.lower(), bare=bare
    )
    if json:
        print_json({"repository": printable(out), "model": printable(model)})
    else:
        command = shlex.join(["tritonserver", "--model-repository", printable(out.resolve())])
        print(f"Wrote {printable(model)}. Serve it with: {command}")


def _print_model(name: str, config: Any, skeleton: Any, normalisation: Any, assumed: list[str]) -> None:
    graph = f"Chebyshev order {config.order}" if config.convolution == "chebyshev" else "semantic convolution"
    ablation = "" if config.ablation == "none" else f", ablation {config.ablation}"
    inputs = "whole-image" if normalisation.kind == "image" else "per-person"
    print(
        f"{name}: {skeleton.name} ({skeleton.joints} joints), {config.blocks} blocks of width {config.width}, "
        f"{config.heads} heads, {graph}{ablation}, {inputs} normalisation, metres"
    )
    if assumed:
        print(f"Assumed: {'; '.join(assumed)}")


def _print_plans(plans: dict[str, "Int8Plan"]) -> None:
    """Side by side, under their titles."""
    layers_by_name = zip(*(plan.layers for plan in plans.values()), strict=True)
    print_table(
        ["layer", *(f"{title} (mm if alone in INT8)" for title in plans)],
        (
            [layers[0].name, *(f"{layer.precision} ({layer.sensitivity_mm:.2f})" for layer in layers)]
            for layers in layers_by_name
        ),
    )
    for title, plan in plans.items():
        print(
            f"INT8 for {title}: {len(plan.int8_layers)} of {len(plan.layers)} layers, "
            f"{plan.int8_share:.1%} of the weight products. "
            f"Calibrated on {plan.calibration}, judged on {plan.held_out_poses} held-out poses."
        )
        if plan.drift_by_kind_mm:
            print("  Drift in mm:", ", ".join(f"{kind} {mm:.2f}" for kind, mm in plan.drift_by_kind_mm.items()))
    for warning in dict.fromkeys(warning for plan in plans.values() for warning in plan.warnings):
        print(f"Warning: {warning}")


def _artifact_row(manifest: "Manifest", artifact: "Artifact") -> list[object]:
    from graformer_deploy.bundle.withdrawn import why_withdrawn

    if reason := why_withdrawn(manifest, artifact):
        return [artifact.target, artifact.file, f"not served: {reason}", None, None]
    status = "verified" if artifact.verified else f"built, not run here (for {artifact.built_for})"
    drift_mm = artifact.mean_drift_mm if artifact.worst_kind_drift_mm is None else artifact.worst_kind_drift_mm
    drift = f"{drift_mm:.3f} mm of {artifact.budget_mm:g}{'' if artifact.verified else ', simulated'}"
    detail = artifact.code.arithmetic if artifact.code else artifact.layout and f"takes {artifact.layout}"
    return [artifact.target, artifact.file, status, drift, detail]


def _show_bundle(manifest: "Manifest", path: Path, json: bool) -> None:
    import msgspec

    from graformer_deploy.system.files import printable

    if json:
        facts = msgspec.to_builtins(manifest) | {"bundle": printable(path), "layouts": list(manifest.layouts)}
        print_json(facts | ({"int8_share": manifest.int8.int8_share} if manifest.int8 else {}))
        return
    _print_model(manifest.model, manifest.config, manifest.skeleton, manifest.normalisation, manifest.assumed)
    titled = {"ONNX and TensorRT": manifest.int8, "fused-cpu": manifest.int8_fused_cpu}
    if plans := {title: plan for title, plan in titled.items() if plan}:
        _print_plans(plans)
    rows = [_artifact_row(manifest, artifact) for artifact in manifest.artifacts + manifest.lift_artifacts]
    print_table(["target", "file", "status", "drift", ""], rows)
    for target, reason in manifest.skipped.items():
        print(f"Skipped: {target}: {reason}")
    people = "synthetic poses" if manifest.format_version == 1 else "the worst kind of person"
    print(f"The {manifest.precision} bundle is in {printable(path)}. Drift is the mean for {people}.")
