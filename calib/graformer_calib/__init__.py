"""Choosing INT8 plans that keep every evaluation slice's drift inside a budget in millimetres."""

from graformer_calib.plans import Planned, Plans, search_plans

__all__ = ["Planned", "Plans", "search_plans"]
