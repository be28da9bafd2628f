"""`export-repository`, and NVIDIA's real server answering a real client on loopback."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from google.protobuf import text_format
from helpers import DATA, ROOT, error_of, gfdeploy, python, unavailable
from tritonclient.grpc import InferenceServerClient, InferInput
from tritonclient.grpc import model_config_pb2 as schema

from benchmarks import local_server
from graformer_deploy import Camera, Lifter
from graformer_deploy.pose.skeleton import BODY16, HAND21
from graformer_deploy.pose.synthetic.scenes import synthetic_poses

pytestmark = pytest.mark.xdist_group("server")

WIDE = [700, 690, 900, 500, -0.2, 0.05, 0.001, -0.002, 0.01]
WIDE_CAMERA = Camera.from_opencv([[700, 0, 900], [0, 690, 500], [0, 0, 1]], [-0.2, 0.05, 0.001, -0.002, 0.01])
TYPES = {"tensor(float)": schema.TYPE_FP32, "tensor(bool)": schema.TYPE_BOOL}


def config_of(model):
    return text_format.Parse((model / "config.pbtxt").read_text(), schema.ModelConfig())


def seen_by_the_model(tensors):
    """Each tensor's type and its shape less the batch, once the server has reshaped it."""
    return {
        tensor.name: (tensor.data_type, list(tensor.reshape.shape if tensor.HasField("reshape") else tensor.dims))
        for tensor in tensors
    }


@pytest.mark.parametrize(
    ("source", "flags", "inputs", "outputs"),
    [
        ("bundle", [], {"points": [17, 3], "camera": [9]}, {"poses": [16, 3], "valid": [1]}),
        ("hand_bundle", [], {"points": [21, 3], "camera": [9], "left": [1]}, {"poses": [21, 3], "valid": [1]}),
        ("bundle", ["--bare"], {"keypoints": [16, 2]}, {"poses": [16, 3]}),
    ],
)
def test_the_config_fits_the_graph(request, tmp_path, source, flags, inputs, outputs):
    gfdeploy("export-repository", request.getfixturevalue(source), "--out", tmp_path, *flags)
    config = config_of(tmp_path / "graformer")
    assert (config.name, config.platform, config.max_batch_size) == ("graformer", "onnxruntime_onnx", 1024)
    assert config.dynamic_batching.max_queue_delay_microseconds == 100
    (accelerator,) = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (accelerator.name, dict(accelerator.parameters)) == ("cuda", {"use_tf32": "0"})
    assert {tensor.name: list(tensor.dims) for tensor in config.input} == inputs
    assert {tensor.name: list(tensor.dims) for tensor in config.output} == outputs
    session = onnxruntime.InferenceSession(tmp_path / "graformer" / "1" / "model.onnx")
    for configured, real in [(config.input, session.get_inputs()), (config.output, session.get_outputs())]:
        assert seen_by_the_model(configured) == {value.name: (TYPES[value.type], value.shape[1:]) for value in real}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--name", "../up"], "letters, digits"),
        (["--name", "taken"], "left alone"),
        (["--backend", "fused"], "onnxruntime, tensorrt, python"),
        (["--backend", "python", "--bare"], "--bare"),
        (["--backend", "python", "--layout", "hand21"], "coco17"),
        (["--layout", "body16"], "compile with --layout body16"),
        (["--queue-delay-us", -1], "0 or more"),
    ],
)
def test_a_refusal_writes_nothing(bundle, tmp_path, flags, cause):
    (tmp_path / "taken").mkdir()
    assert cause in error_of("export-repository", bundle, "--out", tmp_path, *flags)
    assert list(tmp_path.iterdir()) == [tmp_path / "taken"]


def test_format_1_has_no_lift_graph(tmp_path):
    arguments = "export-repository", DATA / "format1" / "bundle", "--out", tmp_path
    assert "gfdeploy compile OLD_BUNDLE" in error_of(*arguments)
    gfdeploy(*arguments, "--bare")
    assert config_of(tmp_path / "graformer").input[0].name == "keypoints"


@pytest.fixture(scope="module")
def address(bundle, hand_bundle, tmp_path_factory):
    """`batched` waits long enough for requests that are sent together to meet in one batch."""
    if not local_server.INSTALLED.is_dir():
        unavailable("needs the model server: make server")
    repository = tmp_path_factory.mktemp("repository")
    export = "export-repository", "--backend", "python", "--out", repository
    gfdeploy(*export, bundle)
    gfdeploy(*export, bundle, "--name", "batched", "--layout", "body16", "--queue-delay-us", 200_000)
    gfdeploy(*export, hand_bundle, "--name", "hand")
    with local_server.serving(repository) as served:
        yield served
    shutil.rmtree(repository)


def ask(address, model, pixels, cameras, scores=1.0, left=None):
    points = np.concatenate([pixels, np.broadcast_to(scores, pixels.shape[:2])[..., None]], axis=2)
    arrays = {"points": np.float32(points), "camera": np.float32(np.broadcast_to(cameras, (len(pixels), 9)))}
    if left is not None:
        arrays["left"] = np.array(left)[:, None]
    inputs = [
        InferInput(name, array.shape, "BOOL" if name == "left" else "FP32").set_data_from_numpy(array)
        for name, array in arrays.items()
    ]
    with InferenceServerClient(address) as client:
        reply = client.infer(model, inputs, client_timeout=60)
    return reply.as_numpy("poses"), reply.as_numpy("valid").ravel().tolist()


def test_requests_in_one_batch_each_get_their_own_answer(address, bundle):
    lifter, pixels = Lifter.load(bundle), WIDE_CAMERA.project(synthetic_poses(BODY16, 6).positions_m)
    scores = np.ones((6, 16))
    scores[1, 12], scores[2] = 0, 0.01
    plain = [1000, 1000, 960, 540, 0, 0, 0, 0, 0]
    expected = np.concatenate(
        [
            lifter.lift(pixels[:3], "body16", scores=scores[:3], camera=WIDE_CAMERA),
            lifter.lift(pixels[3:5], "body16"),
            lifter.lift(pixels[5:], "body16", (1920, 1080), focal_px=1000),
        ]
    )
    with ThreadPoolExecutor() as pool:
        first = pool.submit(ask, address, "batched", pixels[:3], WIDE, scores[:3])
        second = pool.submit(ask, address, "batched", pixels[3:], [[0] * 9, [0] * 9, plain])
    (poses, valid), (other_poses, other_valid) = first.result(), second.result()
    assert valid + other_valid == [True, True, False, True, True, True]
    np.testing.assert_allclose(np.concatenate([poses, other_poses]), expected, rtol=0, atol=3e-4)


def test_an_impossible_camera_spoils_only_its_own_request(address):
    pixels = WIDE_CAMERA.project(synthetic_poses(BODY16, 2).positions_m)
    with ThreadPoolExecutor() as pool:
        bad = pool.submit(ask, address, "batched", pixels, [-700, *WIDE[1:]])
        good = pool.submit(ask, address, "batched", pixels, WIDE)
    assert good.result()[1] == [True, True]
    poses, valid = bad.result()
    assert valid == [False, False]
    assert np.isnan(poses).all()


def test_left_and_right_hands(address, hand_lifter):
    pixels = synthetic_poses(HAND21, 2).keypoints_px
    pixels[0, :, 0] = 1000 - pixels[0, :, 0]
    poses, valid = ask(address, "hand", pixels, 0, left=[True, False])
    assert valid == [True, True]
    np.testing.assert_allclose(poses, hand_lifter.lift(pixels, "hand21", side=["left", "right"]), rtol=0, atol=1e-4)


def test_the_example_client(address):
    joints, height = python((ROOT / "examples" / "server_client.py").read_text(), address).split(" joints, ")
    assert joints == "16"
    assert 1.3 < float(height.split()[0]) < 1.9
