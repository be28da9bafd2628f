"""The fused-cpu target: the whole network as machine code, in a file for each instruction set."""

from functools import cache

import llvmlite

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
    chooser, artifacts = _Chooser(job), []
    for instructions in runnable_instructions()[:1] if job.only_here else PROCESSORS:
        processor, name = PROCESSORS[instructions], f"fused-cpu.{instructions}.bin"
        plan = chooser.plan(processor)
        job.files[name], code = build_kernel(plan, processor)
        job.simulators[name] = plan.simulate
        built_with, built_for = f"llvmlite {llvmlite.__version__}", INSTRUCTION_NAMES[instructions]
        artifacts.append(Artifact("fused-cpu", "fused-cpu", job.precision, name, built_with, built_for, code=code))
    return artifacts


class _Chooser:
    """Finds each processor's fastest arithmetic that keeps inside the bundle's budget."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._drift_mm = cache(self._simulated_drift_mm)

    def plan(self, processor: Processor) -> Plan:
        job, int8 = self._job, self._job.int8_fused_cpu
        if job.precision == "fp32":
            return Plan(job.model, Float32())
        if int8 is None or not processor.dot_products:
            return Plan(job.model, self._within(processor, _MARGIN * job.budgets_mm[job.precision]))
        return Plan(
            int8.model, self._within(processor, _SHARE_BESIDE_INT8 * job.budgets_mm["int8"]), int8.weight_scales
        )

    def _within(self, processor: Processor, limit_mm: float) -> Arithmetic:
        narrow = fastest_narrow(processor)
        return narrow if self._drift_mm(narrow) <= limit_mm else Float32()

    def _simulated_drift_mm(self, arithmetic: Arithmetic) -> float:
        """For the kind of person that drifts most."""
        model, sample = self._job.model, sample_kinds(self._job.frontend, _TRIAL_POSES)
        errors_mm = joint_errors_mm(Plan(model, arithmetic).simulate(sample.inputs), model.run(sample.inputs))
        _, drift_mm = sample.worst(errors_mm)
        return drift_mm
