"""Choosing the CPU kernel's arithmetic for each processor: the fastest that keeps well inside the drift budget."""

import math
from collections.abc import Iterable
from functools import cache, cached_property

import numpy as np

from graformer_deploy.export.job import Job
from graformer_deploy.kernels.cpu.arithmetic import Float32, Int8, Scaled, fastest_narrow
from graformer_deploy.kernels.cpu.plan import PrecisionPlan
from graformer_deploy.kernels.cpu.processors import Processor
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.pose.synthetic.slices import sample_slices

_TRIAL_POSES, _QUICK_POSES, _RANKING_POSES = 256, 64, 32
_TRIAL_SEED = 7  # other people than the probes, on whom the result is verified

# Shares of the budget. Drifts from separate roundings add as squares.
_NARROW_SHARE = 0.75  # what 16 bits may take
_BESIDE_INT8_SHARE = 0.25  # the same beside a calibrated INT8 plan, to which it then adds 3%
_MIXED_SHARE = 0.25  # what an FP16 bundle may reach by giving some GEMMs 8 bits; on other people it stays below 0.3


def choose_plans(job: Job, processors: Iterable[Processor]) -> list[PrecisionPlan]:
    if job.precision == "fp32":
        return [PrecisionPlan(job.model, Float32()) for _ in processors]
    trials, budget_mm = _Trials(job), job.budgets_mm[job.precision]

    @cache
    def own_drift_mm(narrow: Scaled) -> float:
        return trials.drift_mm(PrecisionPlan(job.model, narrow), _QUICK_POSES)

    @cache
    def plan_for(narrow: Scaled, has_int8: bool) -> PrecisionPlan:
        drift_mm = own_drift_mm(narrow)
        if has_int8 and (calibrated := job.int8_fused_cpu):
            beside = narrow if drift_mm <= _BESIDE_INT8_SHARE * budget_mm else Float32()
            return PrecisionPlan(calibrated.model, beside, calibrated.weight_scales)
        if has_int8 and drift_mm < _MIXED_SHARE * budget_mm:
            spare_mm = math.sqrt((_MIXED_SHARE * budget_mm) ** 2 - drift_mm**2)
            return PrecisionPlan(job.model, narrow, trials.insensitive_gemms(spare_mm))
        return PrecisionPlan(job.model, narrow if drift_mm <= _NARROW_SHARE * budget_mm else Float32())

    return [plan_for(fastest_narrow(processor), processor.dot_products) for processor in processors]


class _Trials:
    """Simulates plans on generated people."""

    def __init__(self, job: Job) -> None:
        self._model, self._sample = job.model, sample_slices(job.frontend, _TRIAL_POSES, _TRIAL_SEED)
        self._expected = job.model.run(self._sample.inputs)

    def drift_mm(self, plan: PrecisionPlan, poses: int) -> float:
        """The mean for the worst evaluation slice."""
        _, drift_mm = self._sample[:poses].worst(self._errors_mm(plan, poses))
        return drift_mm

    def insensitive_gemms(self, allowed_mm: float) -> dict[str, np.ndarray]:
        """The weight scales of the GEMMs that can all be 8-bit, with no calibration, within this drift."""
        alone_mm, gemms = self._sensitivities_mm, self._model.gemms()
        cheapest_first = sorted(alone_mm, key=lambda name: alone_mm[name] ** 2 / gemms[name].weight.numel())
        estimates_mm = np.sqrt(np.cumsum([alone_mm[name] ** 2 for name in cheapest_first]))
        chosen = cheapest_first[: np.count_nonzero(estimates_mm <= allowed_mm)]
        while chosen and not self.drift_mm(self._in_eight_bits(chosen), _TRIAL_POSES) <= allowed_mm:
            chosen.pop()
        return self._in_eight_bits(chosen).int8_scales

    @cached_property
    def _sensitivities_mm(self) -> dict[str, float]:
        """The drift with each GEMM alone in 8 bits. It is a root mean square, since a few hard poses set the limit."""
        plans = {name: self._in_eight_bits([name]) for name in self._model.gemms()}
        return {
            name: math.sqrt(np.mean(self._errors_mm(plan, _RANKING_POSES).mean(axis=1) ** 2))
            for name, plan in plans.items()
            if isinstance(plan.arithmetic_of(name), Int8)
        }

    def _in_eight_bits(self, names: Iterable[str]) -> PrecisionPlan:
        gemms = self._model.gemms()
        scales = {name: Int8().weight_scales(gemms[name].weight.numpy()) for name in names}
        return PrecisionPlan(self._model, Float32(), scales)

    def _errors_mm(self, plan: PrecisionPlan, poses: int) -> np.ndarray:
        return joint_errors_mm(plan.simulate(self._sample.inputs[:poses]), self._expected[:poses])
