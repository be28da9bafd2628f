"""doctor."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from graformer_deploy.cli import options as o
from graformer_deploy.cli.output import note, number, print_json, print_table, working
from graformer_deploy.errors import InputError

if TYPE_CHECKING:
    from graformer_deploy.reports.bug_report import Trial
    from graformer_deploy.reports.doctor import Finding

DEFAULT_REPORT = Path("gfdeploy-report.json")


def doctor(
    report: Annotated[
        bool, Option("--report", help="Also try and time every backend, and write a file for a bug report.")
    ] = False,
    model: Annotated[
        str | None, Option(help="What the report tries: a bundle, or a model. By default the built-in body.")
    ] = None,
    out: Annotated[Path | None, Option(help=f"The report's file. By default {DEFAULT_REPORT}.")] = None,
    json: o.Json = False,
) -> None:
    """Show what is installed, what works and what to install."""
    if report:
        return _report(model or "body", out or DEFAULT_REPORT, json)
    if model or out:
        raise InputError("--model and --out are for the report; add --report")
    with working("looking"):
        from graformer_deploy.reports.doctor import diagnose

        diagnosis = diagnose()
    if json:
        return print_json(diagnosis)
    print(f"gfdeploy {diagnosis.gfdeploy}, Python {diagnosis.python}, {diagnosis.machine}. Cache: {diagnosis.cache}")
    return _print_findings(diagnosis.findings)


def _report(model: str, path: Path, json: bool) -> None:
    with working("looking") as progress:
        from graformer_deploy.reports.bug_report import write_bug_report

        report = write_bug_report(model, path, progress)
    if json:
        print(path.read_text(encoding="utf-8"), end="")
    else:
        print(f"gfdeploy {report.gfdeploy}, Python {report.python}, {report.machine}.")
        _print_findings(report.findings)
        print()
        _print_trials(report.trials)
    note(f"Wrote {path}, to attach to a bug report. It holds no user name, host name or directory.")


def _print_findings(findings: "list[Finding]") -> None:
    rows = ([finding.ability, "yes" if finding.works else "no", finding.detail] for finding in findings)
    print_table(["can it", "", "detail"], rows)


def _print_trials(trials: "list[Trial]") -> None:
    from graformer_deploy.reports.bug_report import BATCHES

    rows = []
    for trial in trials:
        median_ms = {timing.batch: timing.median_ms for timing in trial.timings}
        times = [number(median_ms.get(batch), ".3f") for batch in BATCHES]
        verdict = "no" if trial.failure else "yes"
        rows.append([trial.backend, verdict, number(trial.mean_drift_mm, ".3f"), *times, trial.failure or trial.runs])
    print_table(["backend", "", "drift mm", *(f"ms for {batch}" for batch in BATCHES), "detail"], rows)
