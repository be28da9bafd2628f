"""The fused-cpu target: the whole network as machine code, in a file for each instruction set."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import llvmlite

from graformer_deploy.bundle.entry_points import NETWORK
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.export.job import Job
from graformer_deploy.kernels.cpu.arithmetic import Float32, fastest_narrow
from graformer_deploy.kernels.cpu.build import build_kernel
from graformer_deploy.kernels.cpu.plan import PrecisionPlan
from graformer_deploy.kernels.cpu.processors import PROCESSORS, Processor
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.pose.synthetic.kinds import sample_kinds
from graformer_deploy.system.processor import INSTRUCTION_NAMES, runnable_instructions

_TRIAL_POSES = 64
_MARGIN = 0.75  # the arithmetic is chosen on few poses, and then verified on more
_SHARE_BESIDE_INT8 = 0.25  # drifts add as squares, so this much of the INT8 budget adds 3% to a plan that fills it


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


def choose_plans(job: Job, processors: Iterable[Processor]) -> list[PrecisionPlan]:
    """Each processor's fastest arithmetic that keeps inside the bundle's budget."""
    if job.precision == "fp32":
        return [PrecisionPlan(job.model, Float32()) for _ in processors]
    sample = sample_kinds(job.frontend, _TRIAL_POSES)
    expected, budget_mm = job.model.run(sample.inputs), job.budgets_mm[job.precision]
    drifts_mm: dict[str, float] = {}  # of the kind of person that drifts most, by number format
    plans = []
    for processor in processors:
        narrow = fastest_narrow(processor)
        if narrow.name not in drifts_mm:
            poses = PrecisionPlan(job.model, narrow).simulate(sample.inputs)
            _, drifts_mm[narrow.name] = sample.worst(joint_errors_mm(poses, expected))
        share = drifts_mm[narrow.name] / budget_mm
        if (int8 := job.int8_fused_cpu) and processor.dot_products:
            beside = narrow if share <= _SHARE_BESIDE_INT8 else Float32()
            plans.append(PrecisionPlan(int8.model, beside, int8.weight_scales))
        else:
            plans.append(PrecisionPlan(job.model, narrow if share <= _MARGIN else Float32()))
    return plans
