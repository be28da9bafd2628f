"""The fused target: the whole network as one GPU kernel, in PTX that each GPU's driver assembles for itself."""

from collections.abc import Callable
from typing import Any

import llvmlite
import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.gpu_kernel import BLOCK_POSES, BLOCK_THREADS, GPU_KERNEL, PRE_POST_PTX, WARP, Kernel
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import UnavailableError
from graformer_deploy.export.job import Job
from graformer_deploy.kernels.gpu.kernel import ENTRY, generate
from graformer_deploy.kernels.gpu.lift import pre_post_ptx
from graformer_deploy.kernels.gpu.warp import AMPERE, TURING
from graformer_deploy.model.checkpoint import network_in
from graformer_deploy.model.fold import fold
from graformer_deploy.runtime.cuda.driver import current_gpu
from graformer_deploy.runtime.fused import kernel_for

CONSTANTS = "fused.bin"


def write(job: Job) -> list[Artifact]:
    if job.precision == "fp32":
        raise UnavailableError("the fused kernel multiplies in FP16; compile with --precision fp16")
    kernels = [Kernel(f"fused.sm_{arch}.ptx", arch, ENTRY, BLOCK_POSES, BLOCK_THREADS) for arch in (TURING, AMPERE)]
    for arch in job.archs:
        kernel_for(kernels, arch)  # the two files cover every supported GPU, so naming one only checks it
    if job.only_here:
        kernels = [kernel_for(kernels, current_gpu().arch)]
    for kernel in kernels:
        job.files[kernel.file], job.files[CONSTANTS] = generate(job.model, job.config.blocks, job.frontend, kernel.arch)
    job.entry_points["gpu_kernel"] = GPU_KERNEL
    if not job.only_here:
        write_pre_post_kernels(job)  # for an engine that is built from this bundle where it is loaded
    built_with, built_for = f"llvmlite {llvmlite.__version__}", f"sm_{kernels[0].arch} and later"
    return [Artifact("fused", "fused", "fp16", CONSTANTS, built_with, built_for, kernels)]


def write_pre_post_kernels(job: Job) -> None:
    """Add the kernels with which another GPU backend does `lift` on the device. They need a lane for each joint."""
    if PRE_POST_PTX not in job.files and job.model.joints <= WARP:
        job.files[PRE_POST_PTX] = pre_post_ptx(job.frontend)
        job.entry_points["gpu_kernel"] = GPU_KERNEL


@torch.inference_mode()
def simulate(bundle: Bundle, artifact: Artifact, inputs: np.ndarray) -> np.ndarray:
    """The folded model's poses when, as in the kernel, the GEMMs between its two end layers take FP16 operands."""
    model = fold(network_in(bundle))
    x = model.embed(torch.tensor(inputs))
    with _HalfOperands():
        x = model.layers(x)
    return model.read_out(x).numpy()


class _HalfOperands(TorchFunctionMode):
    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if function in (torch.addmm, torch.Tensor.matmul):
            *bias, left, right = args
            args = (*bias, left.half().float(), right.half().float())
        return function(*args, **(kwargs or {}))
