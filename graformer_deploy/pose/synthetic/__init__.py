"""Poses that the project generates, for checks, calibration, benchmarks and training hands."""
