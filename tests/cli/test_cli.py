"""What all the commands share."""

import json
import os
import shutil

import pytest
from helpers import DATA, SMALL, TINY, error_of, gfdeploy, python, report


def test_help_imports_nothing_heavy():
    code = "import sys, graformer_deploy.cli; print([name for name in ('numpy', 'torch') if name in sys.modules])"
    assert python(code).strip() == "[]"
    assert "export-repository" in gfdeploy("--help", env=os.environ).stdout


def test_inspect(bundle):
    assert "Assumed: 4 heads" in gfdeploy("inspect", SMALL).stdout
    assert report("inspect", DATA / "hand_random.pth.tar")["skeleton"]["name"] == "hand21"
    assert report("inspect", bundle)["precision"] == "fp16"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check"], "gfdeploy compile"),
        (["compile", "nothing.pth.tar"], "no file nothing.pth.tar"),
        (["compile", "--precision", "fp8"], "fp32, fp16, int8"),
        (["compile", "--arch", "orin"], "sm_87"),
        (["compile", "--target", "fused-gpu"], "fused-cpu"),
        (["compile", "--layout", "hand21"], "coco17"),
        (["compile", "--out", TINY / "bundle"], "is a file, not a folder"),
        (["train", "--set", "model.widht=3"], "widht"),
        (["train"], "--data"),
    ],
)
def test_errors_are_short_and_write_nothing(arguments, cause, tmp_path):
    assert cause in error_of(*arguments, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_file_names_that_are_not_utf8(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    model = shutil.copy(TINY, folder / os.fsdecode(b"mod\xe8le.safetensors"))
    compiled = report("compile", model, "--precision", "fp32", "--target", "onnx", "--out", folder / "bundle")
    assert compiled["model"] == r"mod\xe8le.safetensors"
    assert r"caf\xe9" in gfdeploy("inspect", folder / "bundle").stdout
    assert r"caf\xe9" in report("inspect", model)["model"]
    served = gfdeploy("export-repository", folder / "bundle", "--backend", "python", "--out", folder / "m", "--json")
    assert r"caf\xe9" in json.loads(served.stdout)["model"]
    assert "not a bundle" in error_of("check", folder)
