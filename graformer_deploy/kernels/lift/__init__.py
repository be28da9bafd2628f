"""Pre-processing, post-processing and smoothing as generated code, traced from the lines that NumPy runs."""
