"""Skeletons, layouts, cameras, the front end, metrics and sets of people."""
