"""Pre-processing, post-processing and smoothing as machine code, in a file for each instruction set."""

from dataclasses import replace

import llvmlite
import numpy as np

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.machine_code import MachineCode
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import UnavailableError
from graformer_deploy.export.job import Job
from graformer_deploy.export.lift_probes import stored_probes
from graformer_deploy.kernels.cpu.link import machine_code
from graformer_deploy.kernels.cpu.processors import PROCESSORS
from graformer_deploy.kernels.lift.cpu import lift_module
from graformer_deploy.pose.lift_probes import frontend_errors_mm
from graformer_deploy.runtime.frontends import open_frontend
from graformer_deploy.system.processor import INSTRUCTION_NAMES, Instructions, runnable_instructions

# Every 64-bit processor runs one of these. The code takes under a microsecond a person, so more would gain nothing.
_INSTRUCTIONS: list[Instructions] = ["avx2", "sse2", "armv8"]


def write(job: Job) -> list[Artifact]:
    module, entry_points = lift_module(job.frontend)
    job.entry_points.update(entry_points)
    probes, content = stored_probes(job.frontend, job.example)
    job.lift_probes.append(probes)
    job.files[probes.file] = content
    wanted = [name for name in _INSTRUCTIONS if name in runnable_instructions()][:1] if job.only_here else _INSTRUCTIONS
    artifacts = []
    for instructions in wanted:
        name = f"lift.{instructions}.bin"
        job.files[name], entries = machine_code(module, PROCESSORS[instructions])
        code = MachineCode(instructions, len(job.files[name]), entries)
        built_with, built_for = f"llvmlite {llvmlite.__version__}", INSTRUCTION_NAMES[instructions]
        artifacts.append(Artifact("fused-cpu", "fused-cpu", "fp32", name, built_with, built_for, code=code))
    return artifacts


def measure(bundle: Bundle, artifact: Artifact) -> tuple[np.ndarray, bool]:
    """Code that cannot run here is simulated by the same functions in float32."""
    frontend, (inputs, _) = bundle.frontend, bundle.probes
    try:
        return frontend_errors_mm(open_frontend(bundle, artifact).lift, frontend, inputs), True
    except UnavailableError:
        return frontend_errors_mm(replace(frontend, dtype=np.float32).lift, frontend, inputs), False
