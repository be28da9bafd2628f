import json
import os
import struct
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import DATA, HAND_OPTIONS, SMALL, shared

from graformer_deploy import ImportOptions, InputError
from graformer_deploy.model.checkpoint import save_checkpoint
from graformer_deploy.model.load import load_model

X = np.load(DATA / "small_random.npz")["inputs"]


@pytest.fixture
def state():
    return torch.load(SMALL)["state_dict"]


@pytest.fixture
def ours(tmp_path):
    save_checkpoint(load_model(SMALL), tmp_path / "ours.safetensors")
    return tmp_path / "ours.safetensors"


def test_round_trip(ours):
    original, loaded = load_model(SMALL), load_model(ours)
    assert (loaded.network.config, loaded.normalisation) == (original.network.config, original.normalisation)
    assert loaded.assumed == []
    assert "4 heads (--heads)" in original.assumed
    np.testing.assert_array_equal(loaded.network.run(X), original.network.run(X))


def test_a_stored_checkpoint_of_format_2_opens_whole():
    checkpoint = load_model(DATA / "checkpoint2" / "model.safetensors")
    recorded = np.load(DATA / "checkpoint2" / "run.npz")
    assert (checkpoint.network.skeleton.name, checkpoint.normalisation.two_conventions) == ("body20", True)
    np.testing.assert_allclose(checkpoint.network.run(recorded["inputs"]), recorded["outputs"], atol=1e-5)


@pytest.mark.parametrize("zipped", [True, False])
def test_official_files_as_forks_save_them(state, tmp_path, zipped):
    content = {"state_dict": {f"module.{name}": value for name, value in state.items()}, "error": np.float64(35.2)}
    torch.save(content, tmp_path / "ckpt", _use_new_zipfile_serialization=zipped)
    np.testing.assert_array_equal(load_model(tmp_path / "ckpt").network.run(X), load_model(SMALL).network.run(X))


def test_diffpose_saves_a_list_with_an_unused_time_embedding(state, tmp_path):
    torch.save([state | {"temb.dense.0.weight": torch.ones(256, 64)}, {}, 1, 1], tmp_path / "ckpt")
    np.testing.assert_array_equal(load_model(tmp_path / "ckpt").network.run(X), load_model(SMALL).network.run(X))
    assert load_model(shared("cases/diffpose_list.pth")).network.skeleton.name == "h36m17"


def test_own_edges_and_heads_change_the_network():
    chain = ",".join(f"{n}-{n + 1}" for n in range(15))
    usual = load_model(SMALL).network.run(X)
    for options in (ImportOptions(skeleton=chain), ImportOptions(heads=2)):
        assert np.abs(load_model(SMALL, options).network.run(X) - usual).max() > 1e-3
    with pytest.raises(InputError, match="has 16 joints"):
        load_model(SMALL, ImportOptions(skeleton="hand21"))
    with pytest.raises(InputError, match="connected"):
        load_model(SMALL, ImportOptions(skeleton="0-1,2-15"))


def test_a_hand_model_in_pixels_and_millimetres():
    path = DATA / "hand_random.pth.tar"
    with pytest.raises(InputError, match="--units"):
        load_model(path)
    pixels = np.random.default_rng(0).uniform(0, 6, (4, 21, 2))
    converted = load_model(path, ImportOptions(units="mm", normalisation="pixels:8x6")).network
    expected = load_model(path, HAND_OPTIONS).network.run(pixels) / 1000
    np.testing.assert_allclose(converted.run((2 * pixels - [8, 6]) / 8), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("gconv_output.bias", lambda tensor: tensor * np.nan, "NaN"),
        ("atten_layers.1.feed_forward.A_hat", lambda tensor: -tensor.abs(), "negative column sum"),
        ("gconv_output.weight", lambda tensor: tensor[..., :2], "has shape"),
        ("gconv_output.weight", lambda tensor: None, "has no weight"),
        ("gconv_layers.0.temb_proj.weight", lambda tensor: torch.ones(3), "does not have"),  # DiffPose's denoiser
        ("decoder.weight", lambda tensor: torch.ones(3), "does not have"),
        ("gconv_input.weight", lambda tensor: torch.zeros(1).expand(3, 10**5, 10**5, 64), "claims"),
    ],
)
def test_unusable_weights(state, tmp_path, name, change, cause):
    torch.save(state | {name: change(state.get(name))}, tmp_path / "ckpt")
    with pytest.raises(InputError, match=cause):
        load_model(tmp_path / "ckpt")


@pytest.mark.parametrize("keep", [0, 5, 100, 0.5, 0.999])
def test_truncated(ours, tmp_path, keep):
    for source in (SMALL, ours):
        content = source.read_bytes()
        (tmp_path / "cut").write_bytes(content[: keep if isinstance(keep, int) else int(keep * len(content))])
        with pytest.raises(InputError, match="not a checkpoint"):
            load_model(tmp_path / "cut")


def test_foreign(tmp_path):
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "linear")
    safetensors.torch.save_file({"w": torch.ones(2)}, tmp_path / "other")
    (tmp_path / "text").write_text("not a model at all")
    with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
        archive.writestr("a.txt", "a")
    for name in ("linear", "other", "text", "zip"):
        with pytest.raises(InputError, match="checkpoint"):
            load_model(tmp_path / name)


def test_pickled_code_is_not_run(state, tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": state, "extra": Hostile()}, tmp_path / "ckpt")
    with pytest.raises(InputError, match="pickled code"):
        load_model(tmp_path / "ckpt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('"format_version":2', '"format_version":3', "version 3"), ('"width":64', '"width":1024', "far fewer weights")],
)
def test_header_claims(ours, old, new, cause):
    with safetensors.safe_open(ours, "pt") as file:
        header = file.metadata()["graformer"]
    safetensors.torch.save_file(
        safetensors.torch.load(ours.read_bytes()), ours, {"graformer": header.replace(old, new)}
    )
    with pytest.raises(InputError, match=cause):
        load_model(ours)


def test_huge_tensor_in_the_header(tmp_path):
    header = json.dumps({"w": {"dtype": "F32", "shape": [10**6, 10**6], "data_offsets": [0, 4 * 10**12]}}).encode()
    (tmp_path / "huge").write_bytes(struct.pack("<Q", len(header)) + header)
    with pytest.raises(InputError, match="truncated"):
        load_model(tmp_path / "huge")
