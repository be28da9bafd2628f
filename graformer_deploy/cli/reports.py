"""check, bench and doctor."""

from pathlib import Path
from typing import Annotated

from typer import Option

from graformer_deploy.cli import options as o
from graformer_deploy.cli.output import number, print_json, print_table, working
from graformer_deploy.errors import CheckError
from graformer_deploy.system.builtin import DEFAULT_BUNDLE


def check(
    bundle: o.BundlePath = DEFAULT_BUNDLE,
    data: Annotated[Path | None, Option(help="Poses to check on; with 3D labels, MPJPE is added.")] = None,
    backend: o.Backend = None,
    max_drift_mm: Annotated[float | None, Option(min=0, help="A budget in place of the bundle's own.")] = None,
    layout: o.Layout = None,
    image_size: o.ImageSize = None,
    focal_px: o.Focal = None,
    side: o.Side = None,
    json: o.Json = False,
) -> None:
    """Measure each backend's drift from the FP32 network and, with labels, its MPJPE."""
    with working("checking"):
        from graformer_deploy.bundle.directory import read_bundle
        from graformer_deploy.formats.pose_files import read_poses
        from graformer_deploy.reports import check as drift

        opened = read_bundle(bundle)
        hints = o.hints(layout, image_size, focal_px, side)
        poses = read_poses(data, opened.manifest.skeleton, hints) if data else None
        report = drift.check(opened, poses, o.one_backend(backend), max_drift_mm)
    if json:
        print_json(report)
    else:
        unusable = f" ({report.unusable_poses:,} more lack joints)" if report.unusable_poses else ""
        print(f"{report.poses:,} poses{unusable} from {report.data}, against {report.reference}. Millimetres:")
        header = ["backend", "artifact", "drift", "max", "budget", "", "MPJPE", "change", "P-MPJPE", "change"]
        print_table(
            header,
            (
                [
                    *(r.backend, r.artifact, f"{r.mean_drift_mm:.3f}", f"{r.max_drift_mm:.2f}", f"{r.budget_mm:.3g}"),
                    "ok" if r.passed else "OVER",
                    *(number(r.mpjpe_mm, ".2f"), number(r.mpjpe_delta_mm, "+.2f")),
                    *(number(r.p_mpjpe_mm, ".2f"), number(r.p_mpjpe_delta_mm, "+.2f")),
                ]
                for r in report.results
            ),
        )
        first = report.results[0]
        for title, joints in (("error", first.worst_joints), ("drift", first.worst_drift_joints)):
            if joints:
                print(
                    f"Worst joints by {title} ({first.artifact}):",
                    ", ".join(f"{j} {mm:.3g}" for j, mm in joints.items()),
                )
        _print_not_run(report.not_run)
    if over := [result for result in report.results if not result.passed]:
        raise CheckError(f"{over[0].artifact} drifts {over[0].mean_drift_mm:.3g} mm, over {over[0].budget_mm:.3g} mm")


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
        return print_json(report)
    hardware = report.hardware
    print(f"CPU: {hardware['cpu']}, {hardware['threads']} threads. GPU: {hardware['gpu'] or 'none'}.")
    print("Milliseconds a batch, host to host, on synthetic poses; eager is the unfolded PyTorch model.")
    print_table(
        ["backend", "batch", "median", "p90", "p99", "device", "poses/s", "vs eager", "vs paper"],
        (
            [
                *(f"{r.backend} {r.precision} {r.device}", r.batch),
                *(number(ms, ".3f") for ms in (r.median_ms, r.p90_ms, r.p99_ms, r.device_median_ms)),
                f"{r.poses_per_s:,.0f}",
                *(times and f"{times:.2f}x" for times in (r.times_faster_than_eager, r.times_faster_than_paper)),
            ]
            for r in report.results
        ),
    )
    print(f"The paper: {timing.PAPER_MS / 1000} s at batch {timing.PAPER_BATCH} on an {report.paper['hardware']}.")
    print(*report.notes, sep="\n", end="\n" * bool(report.notes))
    return _print_not_run(report.not_run)


def doctor(json: o.Json = False) -> None:
    """Show what is installed, what works and what to install."""
    with working("looking"):
        from graformer_deploy.reports.doctor import diagnose

        report = diagnose()
    if json:
        return print_json(report)
    print(f"gfdeploy {report.gfdeploy}, Python {report.python}, {report.machine}. Cache: {report.cache}")
    rows = ([finding.ability, "yes" if finding.works else "no", finding.detail] for finding in report.findings)
    return print_table(["can it", "", "detail"], rows)


def _print_not_run(reasons: dict[str, str]) -> None:
    for backend, reason in reasons.items():
        print(f"Not run: {backend}: {reason}")
