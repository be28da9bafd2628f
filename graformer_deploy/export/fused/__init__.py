"""The fused target: the whole network as one Triton kernel, compiled ahead of time."""

from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import UnavailableError, install_extra, require
from graformer_deploy.export.job import Job
from graformer_deploy.runtime.cuda.driver import find_gpu

CONSTANTS = "fused.bin"
_WITHOUT_A_GPU = [87, 86]  # Jetson Orin, and desktop Ampere and Ada


def write(job: Job) -> list[Artifact]:
    if job.precision == "fp32":
        raise UnavailableError("the fused kernel multiplies in FP16; compile with --precision fp16")
    require("triton", f"{install_extra('fused')} (Linux only)")
    from graformer_deploy.export.fused.build import VERSION, Builder

    gpu, builder = find_gpu(), Builder(job.model)
    archs = job.archs or ([gpu.arch] if gpu else _WITHOUT_A_GPU)
    kernels = [
        kernel for arch in archs for kernel in builder.kernels(arch, job.example if gpu and gpu.arch == arch else None)
    ]
    job.files |= {kernel.file: builder.cubins[kernel.file] for kernel in kernels} | {CONSTANTS: builder.constants}
    return [Artifact("fused", "fused", "fp16", CONSTANTS, VERSION, ", ".join(f"sm_{n}" for n in archs), kernels)]
