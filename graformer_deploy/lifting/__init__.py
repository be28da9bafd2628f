"""Lifting more than one batch."""
