"""Choosing an INT8 plan that keeps drift inside a budget in millimetres."""

from graformer_calib.search import calibrate

__all__ = ["calibrate"]
