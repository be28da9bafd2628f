"""Torch-TensorRT lowers, converts and builds `body` with our writer's arguments. Loading the engine needs a GPU."""

import json
import subprocess

import pytest
from helpers import ROOT, needs_no_gpu, unavailable

pytestmark = [pytest.mark.torch_tensorrt, needs_no_gpu]
PYTHON = ROOT / ".venv" / "torch-tensorrt" / "bin" / "python"


@pytest.fixture(scope="module")
def built():
    if not PYTHON.exists():
        unavailable("needs Torch-TensorRT's environment: make test-torch-tensorrt")
    done = subprocess.run(
        [PYTHON, ROOT / "tests/export/torch_tensorrt_build.py", "body"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(("precision", "block_type", "bytes_a_weight"), [("fp16", "HALF", 2), ("fp32", "FLOAT", 4)])
def test_one_engine_holds_the_whole_network(built, precision, block_type, bytes_a_weight):
    engine = built[precision]
    assert engine["shapes"] == [[1, 16, 2], [64, 16, 2], [1024, 16, 2]]
    assert engine["output"] == [-1, 16, 3]
    assert not engine["tf32"]
    # Each end is a mix and a GEMM. Each of the five blocks has six GEMMs, four mixes and attention's two matmuls.
    assert engine["gemm_types"] == ["FLOAT"] * 2 + [block_type] * 60 + ["FLOAT"] * 2
    assert engine["engine_bytes"] > 640_000 * bytes_a_weight


def test_our_own_builder_still_finds_rtx_under_its_alias(built):
    assert built["our_builder"].startswith("TensorRT-RTX 1.")
