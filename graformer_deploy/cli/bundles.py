"""compile, inspect and export-repository."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from graformer_deploy.cli import options as o
from graformer_deploy.cli.describe import print_bundle, print_model
from graformer_deploy.cli.output import print_json, print_text, working
from graformer_deploy.model.options import ImportOptions
from graformer_deploy.runtime.backends import TARGETS
from graformer_deploy.system.builtin import DEFAULT_BUNDLE, model_path

if TYPE_CHECKING:
    from graformer_deploy.formats.hints import Hints


@o.with_hints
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
    heads: o.Heads = None,
    skeleton: o.SkeletonName = None,
    units: o.Units = None,
    normalisation: o.Normalisation = None,
    pose_radius: o.PoseRadius = None,
    verbose: Annotated[bool, Option("--verbose", help="List every file and INT8 layer, as inspect does.")] = False,
    json: o.Json = False,
    *,
    hints: "Hints",
) -> None:
    """Build a verified bundle from a checkpoint.

    --layout names the points that the lift graph takes (coco17 or hand21 by default), and those in --calib.
    """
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
            layout=hints.layout,
            calib=calib,
            calib_hints=hints,
            ranges=ranges,
            official=ImportOptions(heads, skeleton, units, normalisation, pose_radius),
        )
    print_bundle(read_bundle(out).manifest, out, json, verbose)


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

        return print_bundle(read_bundle(path).manifest, Path(path), json, verbose=True)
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
    print_model(printable(path), network.config, network.skeleton, checkpoint.normalisation, checkpoint.assumed)
    return print_text(f"{facts['parameters']:,} parameters. Joints: {', '.join(network.skeleton.joint_names)}")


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
