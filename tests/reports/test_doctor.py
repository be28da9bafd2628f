"""`gfdeploy doctor`, and its report for a public bug tracker."""

import getpass
import json
import platform
from pathlib import Path

import pytest
from helpers import error_of, gfdeploy, needs_no_gpu, report

from graformer_deploy.reports import bug_report
from graformer_deploy.reports.anonymous import anonymous
from graformer_deploy.runtime import onnxruntime


@pytest.fixture
def jane(monkeypatch, tmp_path):
    """A user whose names must not get out. Returns her home."""
    home = tmp_path / "Jane Doe"
    home.mkdir()
    monkeypatch.setattr(Path, "home", lambda: home)
    monkeypatch.setattr(getpass, "getuser", lambda: "jdoe")
    monkeypatch.setattr(platform, "node", lambda: "gait-lab.example.org")
    return home


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(bug_report, "_SECONDS_A_BATCH", 0.001)


def findings():
    return {finding["ability"]: finding for finding in report("doctor")["findings"]}


def trials_in(path):
    return {trial["backend"]: trial for trial in json.loads(path.read_text())["trials"]}


@needs_no_gpu
def test_with_no_gpu():
    found = findings()
    assert found["run on the CPU"]["works"]
    assert found["run fused-cpu"]["detail"] in ("with AVX-512 VNNI", "with AVX2", "with Arm NEON")
    assert not found["run on a GPU"]["works"]
    assert "NVIDIA's driver" in found["run on a GPU"]["detail"]
    assert "run on a GPU" in gfdeploy("doctor").stdout


def test_with_a_gpu(gpu):
    found = findings()["run on a GPU"]
    assert found["works"]
    assert f"{gpu.name}, sm_{gpu.arch}," in found["detail"]


def test_the_report_tries_every_backend(gpu, fused_bundle, tmp_path):
    done = gfdeploy("doctor", "--report", "--model", fused_bundle, cwd=tmp_path)
    trials = trials_in(tmp_path / "gfdeploy-report.json")
    assert set(trials) == {"fused", "tensorrt", "fused-cpu", "onnxruntime", "torchscript", "torch-tensorrt"}
    for backend in ("fused", "onnxruntime"):
        assert trials[backend]["failure"] is None
        assert trials[backend]["mean_drift_mm"] <= trials[backend]["limit_mm"]
        assert [timing["batch"] for timing in trials[backend]["timings"]] == [1, 64]
    assert trials["fused"]["gpu_lift_drift_mm"] <= 0.5
    assert "--target torchscript" in trials["torchscript"]["failure"]
    assert "fused fp16 on cuda" in done.stdout
    assert "gfdeploy-report.json" in done.stderr


@needs_no_gpu
def test_a_failure_is_reported_with_no_name_or_path(jane, fused_bundle, monkeypatch):
    model = jane / "patient-0042"
    model.symlink_to(fused_bundle)

    def fail(*_):
        raise OSError(f"jdoe@gait-lab cannot open {jane}/venv/lib/libonnxruntime.so.1 for {model}")

    monkeypatch.setattr(onnxruntime, "open_runner", fail)
    printed = gfdeploy("doctor", "--report", "--model", model, "--out", jane / "report.json", "--json").stdout
    text = (jane / "report.json").read_text()
    assert printed == text
    assert (
        "<user>@<host> cannot open <path>/libonnxruntime.so.1"
        in trials_in(jane / "report.json")["onnxruntime"]["failure"]
    )
    for private in ("Jane", "Doe", "jdoe", "gait-lab", "patient", "venv", str(jane.parent), str(fused_bundle.parent)):
        assert private not in text


@needs_no_gpu
def test_the_report_outlives_a_crash(fused_bundle, tmp_path, monkeypatch):
    def end_the_process(*_):
        raise SystemExit

    monkeypatch.setattr(onnxruntime, "open_runner", end_the_process)
    with pytest.raises(SystemExit):
        bug_report.write_bug_report(str(fused_bundle), tmp_path / "report.json")
    assert "the process ended" in trials_in(tmp_path / "report.json")["onnxruntime"]["failure"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot read '/data/clinic a/x.pt': denied", "cannot read '<path>': denied"),
        (r"C:\Users\Sam Roe\env\nvinfer_10.dll is missing", "<path>/nvinfer_10.dll is missing"),
        (r"no 'C:\\Users\\sam\\cache'", "no '<path>'"),
        (r"at \\nas\team\sam", "at <path>"),
        ("in ~/secret/x or /srv/y", "in <path> or <path>"),
        ("on gait-lab.example.org as jdoe_2", "on <host> as <user>_2"),
        ("poses/s and/or https://pypi.org/simple: pip install '.[rtx]'", None),
    ],
)
def test_paths_and_names_in_other_libraries_words(jane, text, expected):
    assert anonymous({"errors": [text, 1.5, None]}) == {"errors": [expected or text, 1.5, None]}


def test_unusable_options(tmp_path):
    assert "add --report" in error_of("doctor", "--model", "hand")
    assert "no bundle or checkpoint" in error_of("doctor", "--report", "--model", "missing", cwd=tmp_path)
    assert not list(tmp_path.iterdir())
