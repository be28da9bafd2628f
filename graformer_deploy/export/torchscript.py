"""TorchScript, scripted and traced."""

import io
import json
import warnings
import zipfile

import torch

from graformer_deploy.bundle.manifest import Artifact, Precision
from graformer_deploy.export.job import Job
from graformer_deploy.export.metadata import bare_graph_metadata


def serialise(module: torch.jit.ScriptModule, metadata: dict[str, str] | None = None) -> bytes:
    """The module's file, less the debug records, which hold the paths of this machine and are not needed to load it.

    Args:
        module: Scripted or traced.
        metadata: Stored as the extra file `metadata.json`.
    """
    saved, kept = io.BytesIO(), io.BytesIO()
    torch.jit.save(module, saved, _extra_files={"metadata.json": json.dumps(metadata)} if metadata else None)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(kept, "w") as target:
        for member in source.infolist():
            if not member.filename.endswith(".debug_pkl"):
                target.writestr(member, source.read(member))
    return kept.getvalue()


def write(job: Job) -> list[Artifact]:
    """FP32 is always there, for CPUs."""
    forms: list[tuple[Precision, str]] = [("fp32", "scripted")]
    if job.float_precision != "fp32":
        forms.append((job.float_precision, "scripted"))
    if not job.only_here:
        forms.append((job.float_precision, "traced"))
    return [_write_form(job, precision, form) for precision, form in forms]


def _write_form(job: Job, precision: Precision, form: str) -> Artifact:
    module, name = job.module(precision), f"model.{precision}.{form}.pt"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.*")  # deprecated, and still what LibTorch loads
        if form == "scripted":
            made = torch.jit.script(module)
        else:
            made = torch.jit.trace(module, torch.tensor(job.example[:2]), check_trace=False)
        job.files[name] = serialise(made, bare_graph_metadata(job.frontend))
    return Artifact("torchscript", "torchscript", precision, name, f"torch {torch.__version__}")
