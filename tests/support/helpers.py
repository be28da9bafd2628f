import importlib.util
import io
import json
import logging
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from graformer_deploy.cli import main
from graformer_deploy.model.checkpoint import Checkpoint
from graformer_deploy.model.network import GraFormer
from graformer_deploy.model.options import ImportOptions
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.runtime.cuda.driver import find_gpu

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
SMALL = DATA / "small_random.pth.tar"
TINY = DATA / "format1" / "checkpoint.safetensors"  # random weights, and the quickest model to compile
HAND_OPTIONS = ImportOptions(units="m", normalisation="image")

needs_gpu = pytest.mark.skipif(find_gpu() is None, reason="needs an NVIDIA GPU")
needs_no_gpu = pytest.mark.skipif(find_gpu() is not None, reason="is about machines with no GPU")


def unavailable(reason):
    """CI installs everything, so there a missing tool is a failure and not a skip."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need(module):
    if not importlib.util.find_spec(module):
        unavailable(f"needs {module}")


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        unavailable(f"needs ../shared/{name}")
    return path


def gfdeploy(*arguments, status=0, cwd=None, **options):
    """Run the command in this process, which saves importing torch again. Any option for `subprocess.run`, such as
    `env=os.environ`, gives it a process of its own.
    """
    words = [str(argument) for argument in arguments]
    if options:
        command = [sys.executable, "-m", "graformer_deploy", *words]
        done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, **options)
    else:
        done = _run_here(words, cwd)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def _run_here(words, cwd):
    stdout, stderr = (
        io.TextIOWrapper(io.BytesIO(), "utf-8"),
        io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace"),
    )
    threads, root = torch.get_num_threads(), logging.getLogger()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exited:
        patch.chdir(cwd or Path.cwd())
        patch.setattr(sys, "stdout", stdout)
        patch.setattr(sys, "stderr", stderr)
        patch.setattr(root, "handlers", [])  # so that the command sets up its logging as in a new process
        main(words)
    torch.set_num_threads(threads)
    printed = [stream.detach().getvalue().decode() for stream in (stdout, stderr)]
    return subprocess.CompletedProcess(words, exited.value.code or 0, *printed)


def report(*arguments, **options):
    return json.loads(gfdeploy(*arguments, "--json", **options).stdout)


def error_of(*arguments, status=2, **options):
    done = gfdeploy(*arguments, status=status, **options)
    assert 1 <= len(done.stderr.splitlines()) <= 2, done.stderr
    return done.stderr


def python(code, *arguments, **options):
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def blocks(page, language):
    """The code that a page of the manual has in this language."""
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


def drift_mm(poses, expected):
    return joint_errors_mm(poses, expected).mean()


def random_checkpoint(config, skeleton, seed=0):
    """Every parameter is moved, so that no fold can hide behind an identity or a zero."""
    torch.manual_seed(seed)
    network = GraFormer(config, skeleton).eval()
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            noise = torch.rand_like(parameter) if "adjacency" in name else torch.randn_like(parameter)
            parameter += noise * (0.01 if name.endswith("weight") else 0.05)  # weights are random already
        network.output.weight /= 10
    return Checkpoint(network, Normalisation("person", 1.0))
