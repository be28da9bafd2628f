"""check and bench."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from graformer_deploy.cli import options as o
from graformer_deploy.cli.output import number, print_json, print_table, working
from graformer_deploy.errors import CheckError
from graformer_deploy.system.builtin import DEFAULT_BUNDLE

if TYPE_CHECKING:
    from graformer_deploy.reports.bench import Report as BenchReport
    from graformer_deploy.reports.check import Report as CheckReport


def check(
    bundle: o.BundlePath = DEFAULT_BUNDLE,
    data: Annotated[Path | None, Option(help="Poses to check on; with 3D labels, MPJPE is added.")] = None,
    backend: o.Backend = None,
    max_drift_mm: Annotated[float | None, Option(min=0, help="A budget in place of the bundle's own.")] = None,
    layout: o.Layout = None,
    image_size: o.ImageSize = None,
    focal_px: o.Focal = None,
    camera: o.CameraFile = None,
    axes: o.Axes = None,
    side: o.Side = None,
    json: o.Json = False,
) -> None:
    """Measure each backend's drift from the FP32 network and, with labels, its MPJPE."""
    with working("checking"):
        from graformer_deploy.bundle.directory import read_bundle
        from graformer_deploy.formats.pose_files import read_poses
        from graformer_deploy.reports import check as drift

        opened = read_bundle(bundle)
        hints = o.hints(layout, image_size, focal_px, side, camera, axes)
        poses = read_poses(data, opened.manifest.skeleton, hints) if data else None
        report = drift.check(opened, poses, o.one_backend(backend), max_drift_mm)
    if json:
        print_json(report)
    else:
        _print_check(report)
    if report.failures:
        over = report.failures[0]
        people = f" on {over.worst_kind} poses" if over.worst_kind else ""
        raise CheckError(
            f"{over.artifact} drifts {over.worst_kind_drift_mm:.3g} mm{people}, over {over.budget_mm:.3g} mm"
        )


def _print_check(report: "CheckReport") -> None:
    unusable = f" ({report.unusable_poses:,} more lack joints)" if report.unusable_poses else ""
    print(f"{report.poses:,} poses{unusable} from {report.data}, against {report.reference}. Millimetres:")
    print_table(
        ["backend", "artifact", "drift", "worst kind", "max", "budget", "", "MPJPE", "change", "P-MPJPE", "change"],
        (
            [
                result.backend,
                result.artifact,
                f"{result.mean_drift_mm:.3f}",
                f"{result.worst_kind} {result.worst_kind_drift_mm:.3f}" if result.worst_kind else None,
                f"{result.max_drift_mm:.2f}",
                f"{result.budget_mm:.3g}",
                "ok" if result.passed else "OVER",
                number(result.mpjpe_mm, ".2f"),
                number(result.mpjpe_delta_mm, "+.2f"),
                number(result.p_mpjpe_mm, ".2f"),
                number(result.p_mpjpe_delta_mm, "+.2f"),
            ]
            for result in report.results + report.lift_results
        ),
    )
    first = report.results[0]
    for title, joints in (("error", first.worst_joints), ("drift", first.worst_drift_joints)):
        if joints:
            listed = ", ".join(f"{joint} {mm:.3g}" for joint, mm in joints.items())
            print(f"Worst joints by {title} ({first.artifact}): {listed}")
    _print_not_run(report.not_run)


def bench(
    bundle: o.BundlePath = DEFAULT_BUNDLE,
    batch: Annotated[list[int] | None, Option(help="A batch size; repeat it for more. By default 1 and 64.")] = None,
    backend: o.Backend = None,
    threads: o.Threads = None,
    seconds: Annotated[float, Option(help="Time spent on each backend at each batch.")] = 1.0,
    json: o.Json = False,
) -> None:
    """Time each backend, beside the unfolded model and the paper."""
    with working("timing"):
        from graformer_deploy.bundle.directory import read_bundle
        from graformer_deploy.reports import bench as timing

        report = timing.bench(read_bundle(bundle), batch or [1, 64], o.one_backend(backend), threads, seconds)
    if json:
        print_json(report)
    else:
        _print_bench(report)


def _print_bench(report: "BenchReport") -> None:
    hardware, paper = report.hardware, report.paper
    print(f"CPU: {hardware['cpu']}, {hardware['threads']} threads. GPU: {hardware['gpu'] or 'none'}.")
    print("Milliseconds a batch, host to host, on synthetic poses. ORT is ONNX Runtime; eager, the unfolded model.")
    print_table(
        ["backend", "batch", "median", "p90", "p99", "device", "poses/s", "vs ORT", "vs eager", "vs paper"],
        (
            [
                f"{result.backend} {result.precision} {result.device}",
                result.batch,
                number(result.median_ms, ".3f"),
                number(result.p90_ms, ".3f"),
                number(result.p99_ms, ".3f"),
                number(result.device_median_ms, ".3f"),
                number(result.poses_per_s, ",.0f"),
                number(result.times_faster_than_onnxruntime, ".2f", "x"),
                number(result.times_faster_than_eager, ".2f", "x"),
                number(result.times_faster_than_paper, ".2f", "x"),
            ]
            for result in report.results
        ),
    )
    arithmetics = [
        f"{result.backend} {result.precision} computes with: {result.arithmetic}."
        for result in report.results
        if result.arithmetic != result.precision.upper()
    ]
    for line in [*dict.fromkeys(arithmetics), *report.notes]:
        print(line)
    print(f"The paper: {paper['median_ms']:g} ms at batch {paper['batch']} on an {paper['hardware']}.")
    _print_not_run(report.not_run)


def _print_not_run(reasons: dict[str, str]) -> None:
    for backend, reason in reasons.items():
        print(f"Not run: {backend}: {reason}")
