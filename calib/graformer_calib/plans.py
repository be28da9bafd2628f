"""A bundle's two INT8 plans: static quantisation for the graphs, and dynamic quantisation for the CPU kernel."""

from dataclasses import dataclass

import numpy as np

from graformer_calib.data import Calibration, calibration_inputs
from graformer_calib.launches import worth_launching
from graformer_calib.ranges import METHODS, static_quantiser
from graformer_calib.rounding import quantise_all
from graformer_calib.search import Choice, Judge, choose, with_only
from graformer_calib.smoothquant import smooth
from graformer_deploy.bundle.int8_plan import DYNAMIC, Int8Plan, LayerPlan
from graformer_deploy.errors import CheckError, InputError
from graformer_deploy.export.int8 import DynamicQuantiser, Int8Model, StaticQuantiser
from graformer_deploy.model.folded import FoldedGraFormer
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.people import People
from graformer_deploy.pose.synthetic.slices import Sample

# A static range must hold the widest channel of any pose, a dynamic one only that of one joint.
_STATIC_STRENGTH, _DYNAMIC_STRENGTH = 0.9, 0.6
_WEIGHT_POSES = 768  # more gain nothing; only static ranges, which rare values decide, need them all


@dataclass(frozen=True)
class Planned:
    """A plan as a writer needs it, and as the manifest records it."""

    int8: Int8Model
    plan: Int8Plan
    for_tensorrt: Int8Model | None
    """Of a static plan: the part that is worth its kernel launches."""


@dataclass(frozen=True)
class Plans:
    """A plan is None where no layer fits the budget. At least one is there."""

    static: Planned | None
    dynamic: Planned | None
    held_out: Sample
    """The people on whom the plans were judged."""
    held_out_poses: np.ndarray
    """The FP32 model's, for those people."""


def search_plans(
    model: FoldedGraFormer,
    frontend: Frontend,
    poses: People | None,
    budget_mm: float,
    ranges: str = "mse",
    dynamic: bool = True,
) -> Plans:
    """Put as much of a model in INT8 as the budget allows.

    Args:
        model: The folded FP32 model, which is left as it is.
        frontend: The model's, which decides the evaluation slices that it accepts.
        poses: A user's own people, to calibrate and judge on beside generated ones.
        budget_mm: The mean drift that no evaluation slice may exceed.
        ranges: How static ranges are chosen: a key of `METHODS`.
        dynamic: Whether to make the fused CPU kernel's plan too.
    """
    if ranges not in METHODS:
        raise InputError(f"there is no range method {ranges!r}; expected one of: {', '.join(METHODS)}")
    data = calibration_inputs(frontend, poses)
    judge = Judge(model, data.held_out)

    def search(method: str) -> Choice:
        static = method != DYNAMIC
        smoothed = smooth(model, data.fit[:_WEIGHT_POSES], _STATIC_STRENGTH if static else _DYNAMIC_STRENGTH)
        quantiser = static_quantiser(smoothed, data.fit, method) if static else DynamicQuantiser()
        all_int8 = quantise_all(smoothed, data.fit[:_WEIGHT_POSES], quantiser)
        return choose(smoothed, all_int8, judge, budget_mm)

    choices = {method: search(method) for method in ([ranges, DYNAMIC] if dynamic else [ranges])}
    planned = {method: _planned(choice, method, data) for method, choice in choices.items() if choice.within_budget}
    if not planned:
        least_mm = min(max(choice.drift_by_kind_mm.values()) for choice in choices.values())
        raise CheckError(
            f"no layer can be INT8 within a budget of {budget_mm:g} mm: with only the least sensitive one the worst "
            f"evaluation slice drifts about {least_mm:.3g} mm; raise --max-drift-mm or use --precision fp16. "
            "Nothing was written"
        )
    if ranges not in planned:
        planned[DYNAMIC].plan.warnings.append(
            f"no layer fits {budget_mm:g} mm with static quantisation, so only fused-cpu runs INT8"
        )
    elif dynamic and DYNAMIC not in planned:
        planned[ranges].plan.warnings.append(
            f"no layer fits {budget_mm:g} mm with dynamic quantisation, so fused-cpu does not run INT8"
        )
    return Plans(planned.get(ranges), planned.get(DYNAMIC), data.held_out, judge.poses)


def _planned(choice: Choice, ranges: str, data: Calibration) -> Planned:
    int8 = choice.int8
    for_tensorrt = None if ranges == DYNAMIC else with_only(worth_launching(int8), int8, choice.floats)
    layers = [
        LayerPlan(
            name,
            precision="int8" if name in int8.weight_scales else "fp16",
            sensitivity_mm=choice.sensitivity_mm[name],
            multiplications=gemm.weight.numel(),
            input_scale=int8.quantiser.scales[name] if isinstance(int8.quantiser, StaticQuantiser) else 0.0,
            weight_scales=int8.weight_scales[name].tolist() if name in int8.weight_scales else [],
        )
        for name, gemm in int8.model.gemms().items()
    ]
    plan = Int8Plan(
        layers,
        ranges,
        calibration=data.name,
        calibration_poses=len(data.fit),
        held_out_poses=len(data.held_out),
        mean_drift_mm=max(choice.drift_by_kind_mm.values()),
        warnings=list(data.warnings),
        drift_by_kind_mm=choice.drift_by_kind_mm,
        tensorrt_layers=list(for_tensorrt.weight_scales) if for_tensorrt else [],
    )
    return Planned(int8, plan, for_tensorrt)
