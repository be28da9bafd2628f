"""Choosing an INT8 plan that keeps drift inside a budget in millimetres."""
