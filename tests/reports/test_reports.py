"""`gfdeploy check` and `gfdeploy bench`."""

import tracemalloc

import numpy as np
import pytest
from helpers import drift_mm, error_of, gfdeploy, need, needs_no_gpu, python, report

from graformer_deploy import InputError
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.pose.skeleton import BODY16
from graformer_deploy.pose.synthetic.scenes import synthetic_poses
from graformer_deploy.reports import check as checking
from graformer_deploy.reports import scoring
from graformer_deploy.reports.bench import Timing, _int8_notes

# Runs the command as on a device that has no torch, and says whether it imported ONNX Runtime.
WITHOUT_TORCH = """
import atexit, sys
sys.modules["torch"] = None
atexit.register(lambda: print("onnxruntime" in sys.modules))
from graformer_deploy.cli import main
main()
"""


def test_check_without_data(bundle):
    checked = report("check", bundle)
    assert checked["synthetic"]
    assert {"fused-cpu", "onnxruntime", "torchscript"} <= {result["backend"] for result in checked["results"]}
    assert {"fused.bin", "model.fp16.engine"} <= {result["artifact"] for result in checked["results"]}
    for result in checked["results"]:
        assert 0 < result["mean_drift_mm"] < result["worst_kind_drift_mm"] < result["max_drift_mm"]
        assert result["mean_drift_mm"] <= (0.05 if result["precision"] == "fp32" else 0.5)
        assert result["mpjpe_mm"] is result["mpjpe_delta_mm"] is None


def test_check_holds_the_worst_kind_to_the_budget_and_not_the_mean(tiny_bundle):
    arguments = "check", tiny_bundle, "--backend", "onnx"
    (result,) = report(*arguments)["results"]
    between_mm = (result["mean_drift_mm"] + result["worst_kind_drift_mm"]) / 2
    assert f"on {result['worst_kind']} poses, over" in error_of(*arguments, "--max-drift-mm", between_mm, status=1)


def test_check_and_eval_agree_on_labelled_data(bundle, tmp_path):
    poses, order = synthetic_poses(BODY16, 60), np.random.default_rng(0).permutation(16)
    arrays = {"keypoints_px": poses.keypoints_px[:, order], "positions_m": poses.positions_m[:, order]}
    arrays |= {"joint_names": np.array(BODY16.joint_names)[order], "action": ["sit"] * 20 + ["[bold]walk"] * 40}
    np.savez(tmp_path / "pairs.npz", **arrays, image_size=[1000, 1000], focal_px=1145)
    (checked,) = report("check", bundle, "--data", tmp_path / "pairs.npz", "--backend", "onnxruntime")["results"]
    scores = report("eval", bundle, "--data", tmp_path / "pairs.npz")["results"]
    assert [(score["group"], score["poses"]) for score in scores] == [("[bold]walk", 40), ("sit", 20), ("all", 60)]
    assert checked["mpjpe_mm"] == pytest.approx(scores[-1]["mpjpe_mm"], abs=0.01)
    assert checked["p_mpjpe_mm"] == pytest.approx(scores[-1]["p_mpjpe_mm"], abs=0.01)
    assert checked["p_mpjpe_mm"] < checked["mpjpe_mm"] < 60
    assert len(checked["worst_joints"]) == 3


@pytest.fixture
def labelled(tmp_path):
    path, poses = tmp_path / "labelled.npz", synthetic_poses(BODY16, 40)
    np.savez(path, keypoints_px=poses.keypoints_px, positions_m=poses.positions_m, image_size=[1000, 1000])
    return path


def test_check_gates_on_mpjpe(bundle, lifter, labelled):
    pairs = np.load(labelled)
    mpjpe_mm = drift_mm(lifter.lift(pairs["keypoints_px"], "body16", (1000, 1000)), pairs["positions_m"])
    arguments = "check", bundle, "--backend", "onnxruntime", "--threads", 1, "--max-mpjpe-mm"
    assert gfdeploy(*arguments, mpjpe_mm + 0.1, "--data", labelled).stdout.startswith(f"MPJPE {mpjpe_mm:.1f} mm")
    assert "the MPJPE of model" in error_of(*arguments, mpjpe_mm - 0.1, "--data", labelled, status=1)
    assert "needs --data with 3D labels" in error_of(*arguments, 50)


def test_bench_puts_size_speed_and_accuracy_in_one_table(bundle, lifter, labelled):
    pairs = np.load(labelled)
    mpjpe_mm = drift_mm(lifter.lift(pairs["keypoints_px"], "body16", (1000, 1000)), pairs["positions_m"])
    arguments = "bench", bundle, "--data", labelled, "--backend", "onnxruntime", "--batch", 64, "--seconds", 0.01
    timed = report(*arguments, "--lift")
    (row,) = timed["results"]
    assert timed["timed"] == "lift"
    assert row["mpjpe_mm"] == pytest.approx(mpjpe_mm, abs=0.01)
    assert row["size_mb"] == (bundle / "model.fp32.onnx").stat().st_size / 1e6
    assert row["memory_mb"] > row["size_mb"] > row["mean_drift_mm"] > 0
    assert row["load_ms"] > 0

    table = [line for line in gfdeploy(*arguments, "--markdown").stdout.splitlines() if line.startswith("|")]
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table]
    assert [line[0] for line in cells[2:]] == ["onnxruntime fp32", "eager fp32", "the paper"]
    assert (cells[0][-1], cells[2][-1], cells[-1][1]) == ("MPJPE mm", f"{mpjpe_mm:.2f}", "15.000")


def test_tables_fit_80_columns(bundle, labelled):
    quick = "--backend", "fused-cpu", "--data", labelled
    for arguments in (("inspect", bundle), ("check", bundle, *quick), ("bench", bundle, *quick, "--seconds", 0.01)):
        rules = [line for line in gfdeploy(*arguments).stdout.splitlines() if line.startswith("\u2500")]
        assert 0 < max(map(len, rules)) <= 80, arguments


def test_check_gives_the_same_figures_in_pieces(tiny_bundle, monkeypatch):
    opened, people = read_bundle(tiny_bundle), synthetic_poses(BODY16, 100)
    people.keypoints_px[25:70] = np.nan  # a whole piece, and parts of two others
    whole = checking.check(opened, people, "onnxruntime")
    monkeypatch.setattr(scoring, "_PIECE_POSES", 30)
    pieces = checking.check(opened, people, "onnxruntime")
    assert (pieces.poses, pieces.unusable_poses) == (whole.poses, whole.unusable_poses) == (55, 45)
    assert pieces.results[0].mpjpe_mm == pytest.approx(whole.results[0].mpjpe_mm)
    assert pieces.results[0].p_mpjpe_mm == pytest.approx(whole.results[0].p_mpjpe_mm)
    with pytest.raises(InputError, match="enough"):
        checking.check(opened, people[25:70], "onnxruntime")


def test_check_takes_no_more_memory_for_more_poses(tiny_bundle, monkeypatch):
    def peak_bytes(people):
        tracemalloc.start()
        try:
            checking.check(opened, people, "onnxruntime")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(scoring, "_PIECE_POSES", 256)
    opened, people = read_bundle(tiny_bundle), synthetic_poses(BODY16, 4096)
    few = peak_bytes(people[:512])
    assert peak_bytes(people) < 1.2 * few


def test_check_imports_onnx_runtime_only_when_it_needs_it(tiny_bundle):
    named = python(WITHOUT_TORCH, "check", tiny_bundle, "--backend", "fused-cpu").splitlines()
    assert "recorded poses" in named[0]
    assert named[-1] == "False"
    everything = python(WITHOUT_TORCH, "check", tiny_bundle)
    assert "onnxruntime " in everything
    assert "Error" not in everything


def test_bench(tiny_bundle):
    timed = report("bench", tiny_bundle, "--batch", 3, "--batch", 64, "--seconds", 0.02)
    rows = {(result["backend"], result["batch"]): result for result in timed["results"]}
    assert {(backend, batch) for backend in ("fused-cpu", "onnxruntime", "eager") for batch in (3, 64)} <= set(rows)
    assert timed["hardware"]["cpu"]
    assert "other hardware" in timed["paper"]["hardware"]
    for (_, batch), result in rows.items():
        median_ms = result["median_ms"]
        assert 0 < median_ms <= result["p90_ms"] <= result["p99_ms"]
        assert result["poses_per_s"] == pytest.approx(batch / (median_ms / 1000))
        assert result["times_faster_than_paper"] == (pytest.approx(15 / median_ms) if batch == 64 else None)
        assert result["times_faster_than_eager"] == pytest.approx(rows["eager", batch]["median_ms"] / median_ms)
        peer_ms = rows["onnxruntime", batch]["median_ms"]
        assert result["times_faster_than_onnxruntime"] == pytest.approx(peer_ms / median_ms)
    printed = gfdeploy("bench", tiny_bundle, "--batch", 1, "--seconds", 0.01).stdout
    assert f"fused-cpu fp16 computes with: {rows['fused-cpu', 3]['arithmetic']}" in printed


def test_bench_says_when_int8_is_slower():
    def timing(precision, batch, median_ms):
        return Timing("tensorrt", precision, "cuda", batch, 9, median_ms, 0, 0, 0, None, None, None)

    notes = _int8_notes([timing("int8", 1, 2), timing("fp16", 1, 1), timing("int8", 64, 3), timing("fp16", 64, 4)])
    assert notes == ["INT8 is slower than FP16 on tensorrt at batch 1: 2 ms against 1 ms."]


@needs_no_gpu
def test_a_missing_driver(bundle):
    need("cuda")
    assert "NVIDIA driver" in error_of("bench", bundle, "--backend", "tensorrt")
