import numpy as np
import pytest
from google.protobuf import text_format
from helpers import DATA, SMALL, error_of, gfdeploy, need, needs_no_gpu, python, report

from graformer_deploy.pose.skeleton import BODY16
from graformer_deploy.pose.synthetic.scenes import synthetic_poses
from graformer_deploy.reports.bench import Timing, _int8_notes
from graformer_deploy.runtime.onnxruntime import OnnxRunner


def test_help_imports_nothing_heavy():
    code = "import sys, graformer_deploy.cli; print([name for name in ('numpy', 'torch') if name in sys.modules])"
    assert python(code).strip() == "[]"
    assert "export-repository" in gfdeploy("--help").stdout


def test_check_without_data(bundle):
    checked = report("check", bundle)
    assert checked["synthetic"]
    assert {result["precision"] for result in checked["results"]} == {"fp32", "fp16"}
    for result in checked["results"]:
        assert result["mean_drift_mm"] <= min(result["max_drift_mm"], 0.05 if result["precision"] == "fp32" else 0.5)
        assert result["mpjpe_mm"] is result["mpjpe_delta_mm"] is None
    assert "over" in error_of("check", bundle, "--backend", "onnx", "--max-drift-mm", 1e-9, status=1)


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


def test_bench(bundle):
    timed = report("bench", bundle, "--batch", 3, "--batch", 64, "--seconds", 0.05)
    assert {(backend, batch) for backend in ("onnxruntime", "eager") for batch in (3, 64)} <= {
        (result["backend"], result["batch"]) for result in timed["results"]
    }
    assert timed["hardware"]["cpu"]
    assert "other hardware" in timed["paper"]["hardware"]
    for result in timed["results"]:
        assert 0 < result["median_ms"] <= result["p90_ms"] <= result["p99_ms"]
        paper = pytest.approx(15 / result["median_ms"]) if result["batch"] == 64 else None
        assert result["times_faster_than_paper"] == paper


def test_bench_says_when_int8_is_slower():
    def timing(precision, batch, median_ms):
        return Timing("tensorrt", precision, "cuda", batch, 9, median_ms, 0, 0, 0, None, None, None)

    notes = _int8_notes([timing("int8", 1, 2), timing("fp16", 1, 1), timing("int8", 64, 3), timing("fp16", 64, 4)])
    assert notes == ["INT8 is slower than FP16 on tensorrt at batch 1: 2 ms against 1 ms."]


def test_inspect_and_doctor(bundle):
    assert "Assumed: 4 heads" in gfdeploy("inspect", SMALL).stdout
    assert report("inspect", DATA / "hand_random.pth.tar")["skeleton"]["name"] == "hand21"
    assert report("inspect", bundle)["precision"] == "fp16"
    findings = {finding["ability"]: finding["works"] for finding in report("doctor")["findings"]}
    assert findings["run on the CPU"]
    assert findings["compile and train"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check"], "gfdeploy compile"),
        (["compile", "nothing.pth.tar"], "no file nothing.pth.tar"),
        (["compile", "--precision", "fp8"], "fp32, fp16, int8"),
        (["compile", "--arch", "orin"], "sm_87"),
        (["train", "--set", "model.widht=3"], "widht"),
        (["train"], "--data"),
    ],
)
def test_errors_are_short_and_write_nothing(arguments, cause, tmp_path):
    assert cause in error_of(*arguments, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


@needs_no_gpu
def test_a_missing_driver(bundle):
    need("cuda")
    assert "no NVIDIA driver" in error_of("bench", bundle, "--backend", "tensorrt")


def test_export_repository(bundle, lifter, tmp_path):
    need("tritonclient")
    from tritonclient.grpc import model_config_pb2 as schema

    gfdeploy("export-repository", bundle, "--out", tmp_path)
    config = text_format.Parse((tmp_path / "graformer" / "config.pbtxt").read_text(), schema.ModelConfig())
    assert (config.name, config.platform, config.max_batch_size) == ("graformer", "onnxruntime_onnx", 1024)
    assert config.dynamic_batching.max_queue_delay_microseconds == 100
    tensors = [(tensor.name, list(tensor.dims), tensor.data_type) for tensor in (*config.input, *config.output)]
    assert tensors == [("keypoints", [16, 2], schema.TYPE_FP32), ("poses", [16, 3], schema.TYPE_FP32)]
    x = np.ones((2, 16, 2), np.float32)
    served = OnnxRunner((tmp_path / "graformer" / "1" / "model.onnx").read_bytes())
    np.testing.assert_array_equal(served.run(x), lifter.run(x))
    assert "left alone" in error_of("export-repository", bundle, "--out", tmp_path)
    assert "name" in error_of("export-repository", bundle, "--out", tmp_path, "--name", "../up")
