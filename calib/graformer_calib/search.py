"""The fewest FP16 layers that keep drift inside the budget."""

import math

import numpy as np
import torch

from graformer_calib.data import calibration_inputs
from graformer_calib.observe import before_products
from graformer_calib.quantised import Quantised, fit, input_scales
from graformer_calib.ranges import METHODS
from graformer_calib.smoothing import smooth
from graformer_deploy.bundle.manifest import Int8Plan, LayerPlan
from graformer_deploy.errors import CheckError, InputError
from graformer_deploy.model.folded import FoldedGraFormer
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.pose.people import People

_MARGIN = 0.96  # the held-out poses also steer the search, so fresh ones drift a little more
_RANKING_POSES = 192


def calibrate(
    model: FoldedGraFormer, frontend: Frontend, poses: People | None, budget_mm: float, ranges: str = "mse"
) -> tuple[FoldedGraFormer, Int8Plan, np.ndarray]:
    """The model with its constants adjusted, the plan, and the held-out inputs on which the plan was judged."""
    if ranges not in METHODS:
        raise InputError(f"there is no range method {ranges!r}; expected one of: {', '.join(METHODS)}")
    data = calibration_inputs(frontend, poses)
    expected, few = model.run(data.held_out), data.held_out[:_RANKING_POSES]
    model = smooth(model, data.fit)
    scales = input_scales(model, data.fit, ranges)
    sensitivity = _sensitivity_mm(model, fit(model, data.fit[:512], scales, scales, alone=True), few)
    ranking = sorted(sensitivity, key=sensitivity.__getitem__, reverse=True)
    # Rounding errors are independent, so drifts add as squares: FP16's own, and each layer's.
    half_mm = float(joint_errors_mm(model.in_half().run(few[:64]), expected[:64]).mean())
    predicted = [math.hypot(*(sensitivity[name] for name in ranking[kept:])) for kept in range(len(ranking))]

    tried: dict[int, tuple[Quantised, float]] = {}
    too_few, enough, correction = -1, len(ranking), 1.0
    while enough - too_few > 1:
        untried = range(too_few + 1, enough)
        hopeful = (n for n in untried if math.hypot(correction * predicted[n], half_mm) <= _MARGIN * budget_mm)
        kept = next(hopeful, untried[-1])
        quantised = fit(model, data.fit, scales, ranking[kept:])
        int8_mm = float(joint_errors_mm(quantised.run(data.held_out), expected).mean())
        tried[kept], correction = (quantised, math.hypot(int8_mm, half_mm)), int8_mm / max(predicted[kept], 1e-9)
        too_few, enough = (too_few, kept) if tried[kept][1] <= _MARGIN * budget_mm else (kept, enough)
    if enough == len(ranking):
        raise CheckError(
            f"no layer can be INT8 within a budget of {budget_mm:g} mm: with only the least sensitive one the drift is "
            f"{tried[too_few][1]:.3g} mm; raise --max-drift-mm or use --precision fp16. Nothing was written"
        )
    quantised, drift_mm = tried[enough]
    layers = [
        LayerPlan(
            name,
            "int8" if name in quantised.weight_scales else "fp16",
            sensitivity[name],
            product.weight.numel(),
            scales[name],
            quantised.weight_scales.get(name, torch.empty(0)).tolist(),
        )
        for name, product in model.products().items()
    ]
    plan = Int8Plan(layers, ranges, data.name, len(data.fit), len(data.held_out), drift_mm, data.warnings)
    return quantised.model, plan, data.held_out


@torch.inference_mode()
def _sensitivity_mm(model: FoldedGraFormer, quantised: Quantised, inputs: np.ndarray) -> dict[str, float]:
    """The drift with each product alone in INT8. Layers before it are run once for all."""
    streams = [model.embed(torch.tensor(inputs))]
    for layer in model.layers:
        streams.append(streams[-1] + layer(streams[-1]))
    expected, drifts = model.read_out(streams[-1]).numpy(), {}
    rounded = quantised.model.products()
    for name, product in model.products().items():
        depth, (weight, bias) = int(name.split(".")[1]), (product.weight, product.bias)
        product.weight, product.bias = rounded[name].weight, rounded[name].bias
        alone = Quantised(model, quantised.input_scales, {name: quantised.weight_scales[name]})
        with before_products(model, alone.quantise_input):
            x = streams[depth]
            for layer in model.layers[depth:]:
                x = x + layer(x)
        product.weight, product.bias = weight, bias
        drifts[name] = float(joint_errors_mm(model.read_out(x).numpy(), expected).mean())
    return drifts
