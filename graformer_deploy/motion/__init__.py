"""People over time: tracks and smoothing."""
