"""The fused-cpu target: the whole network as machine code, in a file for each instruction set."""

from concurrent.futures import ThreadPoolExecutor

import llvmlite

from graformer_deploy.bundle.entry_points import NETWORK
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.export.cpu_precision import choose_plans
from graformer_deploy.export.job import Job
from graformer_deploy.kernels.cpu.build import build_kernel
from graformer_deploy.kernels.cpu.processors import PROCESSORS
from graformer_deploy.system.processor import INSTRUCTION_NAMES, runnable_instructions


def write(job: Job) -> list[Artifact]:
    job.entry_points["network"] = NETWORK
    wanted = runnable_instructions()[:1] if job.only_here else list(PROCESSORS)
    processors = [PROCESSORS[instructions] for instructions in wanted]
    plans, artifacts = choose_plans(job, processors), []
    with ThreadPoolExecutor(2) as pool:  # LLVM compiles one kernel while Python writes the next
        for instructions, plan, kernel in zip(wanted, plans, pool.map(build_kernel, plans, processors), strict=True):
            name = f"fused-cpu.{instructions}.bin"
            job.files[name], code = kernel
            job.simulators[name] = plan.simulate
            built_with, built_for = f"llvmlite {llvmlite.__version__}", INSTRUCTION_NAMES[instructions]
            artifacts.append(Artifact("fused-cpu", "fused-cpu", job.precision, name, built_with, built_for, code=code))
    return artifacts
