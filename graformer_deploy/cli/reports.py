"""check and bench."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from graformer_deploy.cli import options as o
from graformer_deploy.cli.output import number, print_json, print_reasons, print_table, print_text, working
from graformer_deploy.errors import CheckError, InputError
from graformer_deploy.system.builtin import DEFAULT_BUNDLE

if TYPE_CHECKING:
    from graformer_deploy.formats.hints import Hints
    from graformer_deploy.reports.bench import Report as BenchReport
    from graformer_deploy.reports.bench import Timing
    from graformer_deploy.reports.check import Report as CheckReport


@o.with_hints
def check(
    bundle: o.BundlePath = DEFAULT_BUNDLE,
    data: Annotated[Path | None, Option(help="Poses to check on; with 3D labels, MPJPE is added.")] = None,
    backend: o.Backend = None,
    max_drift_mm: Annotated[float | None, Option(min=0, help="A budget in place of the bundle's own.")] = None,
    max_mpjpe_mm: Annotated[float | None, Option(min=0, help="Fail if any MPJPE on --data is over this.")] = None,
    threads: o.Threads = None,
    json: o.Json = False,
    *,
    hints: "Hints",
) -> None:
    """Measure each backend's drift from the FP32 network and, with labels, its MPJPE."""
    with working("checking"):
        from graformer_deploy.bundle.directory import read_bundle
        from graformer_deploy.formats.pose_files import read_poses
        from graformer_deploy.reports import check as drift

        opened = read_bundle(bundle)
        poses = read_poses(data, opened.manifest.skeleton, hints) if data else None
        if max_mpjpe_mm is not None and (poses is None or poses.positions_m is None):
            raise InputError("--max-mpjpe-mm needs --data with 3D labels (positions_m)")
        report = drift.check(opened, poses, o.one_backend(backend), max_drift_mm, threads)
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
    if max_mpjpe_mm is not None:
        for result in report.results:
            if result.mpjpe_mm is None or not result.mpjpe_mm <= max_mpjpe_mm:
                mpjpe = number(result.mpjpe_mm, ".2f", " mm") or "not finite"
                raise CheckError(f"the MPJPE of {result.artifact} is {mpjpe}, over {max_mpjpe_mm:g} mm")


def _print_check(report: "CheckReport") -> None:
    first = report.results[0]
    unusable = f" ({report.unusable_poses:,} more lack joints)" if report.unusable_poses else ""
    if first.mpjpe_mm is not None:
        deployed = f"as `lift` gives it on {first.backend} {first.precision}"
        print_text(f"MPJPE {first.mpjpe_mm:.1f} mm (P-MPJPE {first.p_mpjpe_mm:.1f}), {deployed}.")
    if report.paper_protocol_mpjpe_mm is not None:
        print_text(f"By the paper's protocol, on whole-image coordinates: {report.paper_protocol_mpjpe_mm:.1f} mm.")
    people = "synthetic poses" if report.synthetic else f"poses{unusable} from {report.data}"
    print_text(f"{report.poses:,} {people}, against {report.reference}. Millimetres:")
    print_table(
        ["backend", "artifact", "drift", "worst\nslice", "max", "budget", "", "MPJPE", "change"],
        (
            [
                result.backend,
                result.artifact,
                f"{result.mean_drift_mm:.3f}",
                f"{result.worst_kind_drift_mm:.3f}" if result.worst_kind else None,
                f"{result.max_drift_mm:.2f}",
                f"{result.budget_mm:.3g}",
                "ok" if result.passed else "OVER",
                number(result.mpjpe_mm, ".2f"),
                number(result.mpjpe_delta_mm, "+.2f"),
            ]
            for result in report.results + report.lift_results
        ),
    )
    if first.worst_kind:
        print_text(f"Worst slice of {first.artifact}: {first.worst_kind} poses")
    for title, joints in (("error", first.worst_joints), ("drift", first.worst_drift_joints)):
        if joints:
            print_text(f"Worst joints by {title}: {', '.join(f'{joint} {mm:.3g}' for joint, mm in joints.items())}")
    print_reasons("Not run", report.not_run)


@o.with_hints
def bench(
    bundle: o.BundlePath = DEFAULT_BUNDLE,
    batch: Annotated[list[int] | None, Option(help="A batch size; repeat it for more. By default 1 and 64.")] = None,
    data: Annotated[
        Path | None, Option(help="Poses to time on. Adds size, load time, memory, drift and, with 3D labels, MPJPE.")
    ] = None,
    lift: Annotated[bool, Option("--lift", help="Time all of lift, from pixels, and not the network alone.")] = False,
    backend: o.Backend = None,
    threads: o.Threads = None,
    seconds: Annotated[float, Option(help="Time spent on each backend at each batch.")] = 1.0,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False,
    json: o.Json = False,
    *,
    hints: "Hints",
) -> None:
    """Measure each backend's latency and throughput, beside the unfolded model and the paper."""
    with working("timing"):
        from graformer_deploy.bundle.directory import read_bundle
        from graformer_deploy.formats.pose_files import read_poses
        from graformer_deploy.reports import bench as timing

        poses = read_poses(data, read_bundle(bundle).manifest.skeleton, hints) if data else None
        report = timing.bench(bundle, batch or [1, 64], o.one_backend(backend), threads, seconds, poses, lift)
    if json:
        print_json(report)
    else:
        _print_bench(report, markdown)


def _print_bench(report: "BenchReport", markdown: bool) -> None:
    hardware, paper = report.hardware, report.paper
    timed = "All of lift" if report.timed == "lift" else "The network"
    print_text(f"CPU: {hardware['cpu']}, {hardware['threads']} threads. GPU: {hardware['gpu'] or 'none'}.")
    print_text(f"{timed}, host to host, on {report.data}.")
    for batch in dict.fromkeys(result.batch for result in report.results):
        rows = [_bench_row(result, batch) for result in report.results if result.batch == batch]
        if batch == paper["batch"]:
            rows.append(
                dict.fromkeys(rows[0]) | {f"batch {batch}": "the paper", "p50\nms": f"{paper['median_ms']:.3f}"}
            )
        print(end="" if markdown else "\n")
        print_table(list(rows[0]), [list(row.values()) for row in rows], markdown)
    print(end="" if markdown else "\n")
    arithmetics = [
        f"{result.backend} {result.precision} computes with: {result.arithmetic}."
        for result in report.results
        if result.arithmetic != result.precision.upper()
    ]
    for line in [*dict.fromkeys(arithmetics), *report.notes]:
        print_text(line)
    if any(result.backend == "eager" for result in report.results):
        print_text("ORT is ONNX Runtime, and eager is the unfolded model in torch.")
    print_text(f"The paper: {paper['median_ms']:g} ms at batch {paper['batch']} on an {paper['hardware']}.")
    print_reasons("Not run", report.not_run)


def _bench_row(result: "Timing", batch: int) -> dict[str, str | None]:
    """Cells by their columns' titles. With data there is no room for the ratios, which `--json` still has."""
    speed = {
        f"batch {batch}": f"{result.backend} {result.precision}",
        "p50\nms": number(result.median_ms, ".3f"),
        "p99\nms": number(result.p99_ms, ".3f"),
        "poses/s": number(result.poses_per_s, ",.0f"),
    }
    if result.mean_drift_mm is None:
        return speed | {
            "device\nms": number(result.device_median_ms, ".3f"),
            "vs\nORT": number(result.times_faster_than_onnxruntime, ".2f", "x"),
            "vs\neager": number(result.times_faster_than_eager, ".1f", "x"),
            "vs\npaper": number(result.times_faster_than_paper, ".1f", "x"),
        }
    return speed | {
        "size\nMB": number(result.size_mb, ".1f"),
        "load\nms": number(result.load_ms, ".0f"),
        "RAM\nMB": number(result.memory_mb, ".0f"),
        "drift\nmm": number(result.mean_drift_mm, ".3f"),
        "MPJPE\nmm": number(result.mpjpe_mm, ".2f"),
    }
