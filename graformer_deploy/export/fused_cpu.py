"""The fused-cpu target: the whole network as machine code, in a file for each instruction set."""

import llvmlite

from graformer_deploy.bundle.entry_points import NETWORK
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.export.job import Job
from graformer_deploy.kernels.cpu.arithmetic import Arithmetic, Float32, fastest_narrow
from graformer_deploy.kernels.cpu.build import build_kernel
from graformer_deploy.kernels.cpu.plan import Plan
from graformer_deploy.kernels.cpu.processors import PROCESSORS, Processor
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.pose.synthetic.kinds import sample_kinds
from graformer_deploy.system.processor import INSTRUCTION_NAMES, runnable_instructions

_TRIAL_POSES = 64
_MARGIN = 0.75  # the arithmetic is chosen on few poses, and then verified on more
_SHARE_BESIDE_INT8 = 0.25  # drifts add as squares, so this much of the INT8 budget adds 3% to a plan that fills it


def write(job: Job) -> list[Artifact]:
    job.entry_points["network"] = NETWORK
    artifacts = []
    for instructions in runnable_instructions()[:1] if job.only_here else PROCESSORS:
        processor, name = PROCESSORS[instructions], f"fused-cpu.{instructions}.bin"
        plan = choose_plan(job, processor)
        job.files[name], code = build_kernel(plan, processor)
        job.simulators[name] = plan.simulate
        built_with, built_for = f"llvmlite {llvmlite.__version__}", INSTRUCTION_NAMES[instructions]
        artifacts.append(Artifact("fused-cpu", "fused-cpu", job.precision, name, built_with, built_for, code=code))
    return artifacts


def choose_plan(job: Job, processor: Processor) -> Plan:
    """The processor's fastest arithmetic that keeps inside the bundle's budget."""
    if job.precision == "fp32":
        return Plan(job.model, Float32())
    narrow, budget_mm = fastest_narrow(processor), job.budgets_mm[job.precision]
    drift_mm = _simulated_drift_mm(job, narrow)
    if (int8 := job.int8_fused_cpu) and processor.dot_products:
        beside = narrow if drift_mm <= _SHARE_BESIDE_INT8 * budget_mm else Float32()
        return Plan(int8.model, beside, int8.weight_scales)
    return Plan(job.model, narrow if drift_mm <= _MARGIN * budget_mm else Float32())


def _simulated_drift_mm(job: Job, arithmetic: Arithmetic) -> float:
    """For the kind of person that drifts most."""
    sample = sample_kinds(job.frontend, _TRIAL_POSES)
    errors_mm = joint_errors_mm(Plan(job.model, arithmetic).simulate(sample.inputs), job.model.run(sample.inputs))
    _, drift_mm = sample.worst(errors_mm)
    return drift_mm
