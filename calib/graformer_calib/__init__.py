"""Choosing INT8 plans that keep every kind of person's drift inside a budget in millimetres."""

from graformer_calib.plans import Planned, Plans, search_plans

__all__ = ["Planned", "Plans", "search_plans"]


def calibrate(model, frontend, poses, budget_mm, ranges="mse"):  # type: ignore[no-untyped-def]
    """For callers that have not moved to `search_plans`."""
    plans = search_plans(model, frontend, poses, budget_mm, ranges, run_time=False)
    return plans.fixed.int8.model, plans.fixed.plan, plans.held_out.inputs
