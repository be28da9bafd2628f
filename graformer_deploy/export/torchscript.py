"""TorchScript, scripted and traced."""

import io
import warnings
import zipfile

import torch

from graformer_deploy.bundle.manifest import Artifact, Precision
from graformer_deploy.export.job import Job


def serialise(module: torch.jit.ScriptModule) -> bytes:
    """Without the debug records, which hold the paths of this machine and are not needed to load it."""
    torch.jit.save(module, saved := io.BytesIO())
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(kept := io.BytesIO(), "w") as target:
        for member in source.infolist():
            if not member.filename.endswith(".debug_pkl"):
                target.writestr(member, source.read(member))
    return kept.getvalue()


def write(job: Job) -> list[Artifact]:
    """FP32 is always there, for CPUs."""
    forms: list[tuple[Precision, str]] = [(job.float_precision, "scripted"), (job.float_precision, "traced")]
    artifacts = []
    for precision, form in dict.fromkeys([("fp32", "scripted"), *forms]):
        module, name = job.module(precision), f"model.{precision}.{form}.pt"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*torch.jit.*")  # deprecated, and still what LibTorch loads
            example = torch.tensor(job.example[:2])
            made = (
                torch.jit.script(module) if form == "scripted" else torch.jit.trace(module, example, check_trace=False)
            )
            job.files[name] = serialise(made)
        artifacts.append(Artifact("torchscript", "torchscript", precision, name, f"torch {torch.__version__}"))
    return artifacts
